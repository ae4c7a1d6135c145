// Package wsbroker is a client for the broker's WebSocket protocol. It
// reconnects, resumes each subscription from its cursor, keeps books and
// tables, and carries an armed session from one socket to the next.
package wsbroker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 10 * time.Second
	// A connection that lasted steadyAfter starts the backoff again.
	steadyAfter = 5 * time.Second
	// One token may be lost to a restart of the broker. This many in a row are bad credentials.
	maxUnauthorized = 3
)

// Options need only the URL. With neither Token nor Key, the client is anonymous.
type Options struct {
	// URL is the socket's, such as wss://edge.example.com/ws.
	URL string
	// Token is called for each attempt, since a token opens one socket.
	Token func(context.Context) (string, error)
	Key   Key
	// HTTPClient dials and mints. Set it for a proxy or for TLS roots.
	HTTPClient *http.Client
	// FrameRate is the tier's frames a second: 10 by default.
	FrameRate float64
	// QueueLimit is the frames that a subscription may hold unread: 10,000 by default.
	QueueLimit int
	// A silent link is pinged within two heartbeats, and given up after one more: 5 s each by default.
	Heartbeat time.Duration
	// Timeout bounds an attempt to connect, and the wait for an answer: 10 s by default.
	Timeout time.Duration
	// OnState is told of each connection, each failed attempt, and the end. OnSubscribed is
	// told of each ack, after a reconnect too. The client waits for both, so neither may wait for it.
	OnState      func(state State, cause error)
	OnSubscribed func(frames.Stream)
}

// A State is where a client stands.
type State string

// The states of a client.
const (
	Connected    State = "connected"
	Reconnecting State = "reconnecting"
	Closed       State = "closed"
)

// A Client is one socket at a time. It is safe for concurrent use.
type Client struct {
	options Options
	stop    context.CancelFunc
	done    chan struct{}

	mu     sync.Mutex // guards these, and all of the link and the subscriptions
	link   *link      // nil unless connected
	router router
	guard  guard
	lastID uint64
	err    error // why it stopped
}

// Connect returns once connected. It waits out a broker that says to try
// later, until ctx ends, and returns any other failure. The client outlives ctx.
func Connect(ctx context.Context, options Options) (*Client, error) {
	options.FrameRate = cmp.Or(options.FrameRate, 10)
	options.QueueLimit = cmp.Or(options.QueueLimit, 10_000)
	options.Heartbeat = cmp.Or(options.Heartbeat, 5*time.Second)
	options.Timeout = cmp.Or(options.Timeout, 10*time.Second)
	options.HTTPClient = cmp.Or(options.HTTPClient, http.DefaultClient)
	if options.OnState == nil {
		options.OnState = func(State, error) {}
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	c := &Client{options: options, stop: stop, done: make(chan struct{})}
	c.router = router{client: c, streams: make(map[string]*stream)}
	connected := make(chan struct{})
	go func() { c.end(c.run(life, sync.OnceFunc(func() { close(connected) }))) }()
	select {
	case <-connected:
		return c, nil
	case <-c.done:
		return nil, c.Err()
	case <-ctx.Done():
		c.Close()
		return nil, context.Cause(ctx)
	}
}

// Close ends every subscription. A session that is still armed fires.
func (c *Client) Close() {
	c.stop()
	<-c.done
}

// Done is closed once the client has stopped, by Close or by itself.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err says why the client stopped, and is nil until then.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Request sends a command once, and returns the backend's reply. After an
// [*UnknownOutcomeError] it may have been carried out, and after any other
// error it was not. It never waits for a reconnect.
func (c *Client) Request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	return c.RequestFor(ctx, "", method, params)
}

// RequestFor is Request for another account that the token may act for.
func (c *Client) RequestFor(ctx context.Context, account, method string, params json.RawMessage) (json.RawMessage, error) {
	if len(params) > 0 && !json.Valid(params) {
		return nil, errorf(frames.InvalidFrame, "params is not JSON")
	}
	answer, err := c.call(ctx, frames.Request{Op: frames.OpRequest, Method: method, Params: params, Account: frames.TextOf(account)}, nil)
	return answer.Result, err
}

// call sends a frame on the current socket. See link.call.
func (c *Client) call(ctx context.Context, request frames.Request, succeeded func(*Frame)) (Frame, error) {
	c.mu.Lock()
	l, fired := c.link, c.guard.fired
	c.mu.Unlock()
	switch {
	case fired && request.Op == frames.OpRequest:
		return Frame{}, errorf(frames.SessionEnded, "the session has fired; call Arm or Disarm to go on")
	case l == nil:
		return Frame{}, errorf(NotSent, "the client is not connected")
	}
	return l.call(ctx, request, succeeded)
}

// run keeps the client connected, and returns why it cannot go on.
func (c *Client) run(ctx context.Context, connected func()) error {
	failures, unauthorized, everConnected := 0, 0, false
	for {
		l, err := c.open(ctx)
		if err == nil {
			unauthorized, everConnected = 0, true
			err = c.serve(ctx, l, connected)
			if time.Since(l.opened) > steadyAfter {
				failures = 0
			}
		}
		if ctx.Err() != nil {
			return ErrClosed
		}
		refusal := new(Error)
		_ = errors.As(err, &refusal) // any other error has no status
		if refusal.Status == http.StatusUnauthorized {
			unauthorized++
		}
		if refusal.permanent() || unauthorized >= maxUnauthorized || !everConnected && !refusal.saysLater() {
			return err
		}
		c.options.OnState(Reconnecting, err)
		select {
		case <-ctx.Done():
			return ErrClosed
		case <-time.After(refusal.RetryAfter + backoff(failures)):
			failures++
		}
	}
}

// open returns a socket that holds the session, so that no order can go out unguarded.
func (c *Client) open(ctx context.Context) (*link, error) {
	socket, err := dial(ctx, c.options)
	if err != nil {
		return nil, err
	}
	l := newLink(c, socket)
	if err := c.takeOver(ctx, l); err != nil {
		l.end(err)
		return nil, err
	}
	return l, nil
}

func (c *Client) serve(ctx context.Context, l *link, connected func()) error {
	c.mu.Lock()
	c.link = l
	c.router.attach()
	c.mu.Unlock()
	c.options.OnState(Connected, nil)
	connected()
	select {
	case <-ctx.Done():
		l.close()
	case <-l.ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link = nil
	c.router.detach()
	return context.Cause(l.ctx)
}

func (c *Client) end(cause error) {
	c.stop()
	c.mu.Lock()
	c.err = cause
	for _, s := range c.router.streams {
		s.end(cause)
	}
	if refusal, _ := errors.AsType[*Error](cause); refusal == nil || refusal.Code != sessionTakenOver {
		c.guard.fire()
	}
	c.mu.Unlock()
	c.options.OnState(Closed, cause)
	close(c.done)
}

// backoff is a random wait, below a limit that doubles with each failure.
func backoff(failures int) time.Duration {
	return rand.N(min(firstBackoff<<min(failures, 16), maxBackoff))
}
