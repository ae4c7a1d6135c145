package wsbroker

import (
	"context"
	"errors"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// A Session is armed: the venue cancels its orders if the client goes away.
type Session struct {
	ID string
	// Fired is closed when the client learns that the session has fired. Requests
	// are then refused until Arm or Disarm, so that none is wrongly thought guarded.
	Fired <-chan struct{}
}

// A guard carries a session from one socket to the next. The client's lock guards it.
type guard struct {
	session string // empty unless armed
	timeout time.Duration
	firing  chan struct{}
	fired   bool
}

// Arm turns on cancel on disconnect. Again changes the timeout.
func (c *Client) Arm(ctx context.Context, timeout time.Duration) (session Session, err error) {
	_, err = c.call(ctx, armRequest("", timeout), func(armed *Frame) {
		if c.guard.session != armed.Session {
			c.guard = guard{session: armed.Session, firing: make(chan struct{})}
		}
		c.guard.timeout, session = timeout, Session{armed.Session, c.guard.firing}
	})
	return session, err
}

// Disarm turns it off.
func (c *Client) Disarm(ctx context.Context) error {
	_, err := c.call(ctx, frames.Request{Op: frames.OpDisarm}, func(*Frame) { c.guard = guard{} })
	return err
}

func (c *Client) takeOver(ctx context.Context, l *link) error {
	c.mu.Lock()
	held := c.guard
	c.mu.Unlock()
	if held.session == "" {
		return nil
	}
	_, err := l.call(ctx, armRequest(held.session, held.timeout), nil)
	if refusal, _ := errors.AsType[*Error](err); refusal == nil || refusal.Code != frames.SessionEnded {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.guard.fire()
	return nil
}

func (g *guard) fire() {
	if g.session != "" {
		close(g.firing)
		*g = guard{fired: true}
	}
}

func armRequest(session string, timeout time.Duration) frames.Request {
	return frames.Request{Op: frames.OpArm, Session: frames.TextOf(session), TimeoutMS: optional(max(1, timeout.Milliseconds()))}
}
