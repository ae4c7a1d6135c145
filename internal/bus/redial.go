package bus

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	redialWait = 200 * time.Millisecond
	// deniedWait is how often a subscription that was denied is tried again. A server does not say when it would be allowed.
	deniedWait = 2 * time.Second
	// overlap is how long a link that has been replaced stays open, for the replies that are on their way to it.
	overlap = 2 * time.Second
	// flushTimeout bounds the wait for a server to take a new link's subscriptions.
	flushTimeout = 2 * time.Second
	// handoffTimeout bounds how long publishers wait while the old link is emptied.
	handoffTimeout = 250 * time.Millisecond
)

// A link is one connection to one server, and what has become of it.
type link struct {
	*nats.Conn
	// closed, lameDuck and denied each have room for one signal.
	closed, lameDuck, denied chan struct{}
}

// keep replaces the link whenever it must, until ctx ends.
func (c *Conn) keep(ctx context.Context, current *link) {
	// A nil channel never fires, so no link is one to which nothing happens.
	none := &link{}
	var retry <-chan time.Time
	if current == nil {
		current, retry = none, time.After(redialWait)
	}
	for {
		select {
		case <-ctx.Done():
			if current != none {
				current.Close()
			}
			return
		case <-current.closed:
			err := cmp.Or(current.LastError(), nats.ErrConnectionClosed)
			c.log.Warn().Err(err).Msg("lost a connection to NATS")
			c.setFault(err)
			if c.options.OnDown != nil {
				c.options.OnDown()
			}
			current, retry = none, time.After(redialWait/10)
		case <-current.denied:
			retry = time.After(deniedWait)
		case <-current.lameDuck:
			retry = time.After(0)
		case <-retry:
			next := c.dial(ctx)
			if next == nil {
				retry = time.After(redialWait)
				continue
			}
			if replaced := current; replaced != none {
				c.running.Go(func() { retire(ctx, replaced) })
			}
			current, retry = next, nil
		}
	}
}

func retire(ctx context.Context, replaced *link) {
	select {
	case <-ctx.Done():
	case <-time.After(overlap):
	}
	// Draining hands over the messages that have arrived. It fails only on a link that is closed.
	if replaced.Drain() == nil {
		select {
		case <-ctx.Done():
		case <-replaced.closed:
		}
	}
	replaced.Close()
}

// dial makes a link with every subscription, and puts it to use. It returns nil if it could not.
func (c *Conn) dial(ctx context.Context) *link {
	l := &link{closed: make(chan struct{}, 1), lameDuck: make(chan struct{}, 1), denied: make(chan struct{}, 1)}
	var err error
	l.Conn, err = c.bus.Dial(c.purpose, slices.Concat(c.options.NATS, []nats.Option{
		nats.SetCustomDialer(dialer(func(network, address string) (net.Conn, error) {
			return (&net.Dialer{Timeout: nats.DefaultTimeout}).DialContext(ctx, network, address)
		})),
		nats.ClosedHandler(func(*nats.Conn) { signal(l.closed) }),
		nats.LameDuckModeHandler(func(*nats.Conn) { signal(l.lameDuck) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			c.log.Warn().Err(err).Msg("NATS reported an error")
			if deniesSubscription(err) {
				c.setFault(err)
				signal(l.denied)
			}
		}),
	})...)
	if err == nil {
		if err = c.moveTo(l.Conn); err != nil {
			l.Close()
		}
	}
	if err != nil {
		if !c.IsConnected() {
			c.setFault(err)
		}
		return nil
	}
	if !deniesSubscription(l.LastError()) {
		c.fault.Store(nil)
	}
	if c.options.OnUp != nil {
		c.options.OnUp()
	}
	return l
}

func (c *Conn) moveTo(nc *nats.Conn) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s := range c.subscriptions {
		if err := s.attach(nc); err != nil {
			return err
		}
	}
	if err := nc.FlushTimeout(flushTimeout); err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if old, err := c.Link(); err == nil {
		// An order that is still on its way to the old server must not be overtaken by its cancel.
		_ = old.FlushTimeout(handoffTimeout)
	}
	c.link.Store(nc)
	return nil
}

// A dialer lets Close interrupt the wait for a server that does not answer.
type dialer func(network, address string) (net.Conn, error)

func (d dialer) Dial(network, address string) (net.Conn, error) { return d(network, address) }

// setFault keeps the time at which the trouble began.
func (c *Conn) setFault(err error) {
	f := &fault{err, time.Now()}
	if earlier := c.fault.Load(); earlier != nil {
		f.since = earlier.since
	}
	c.fault.Store(f)
}

func deniesSubscription(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "for Subscription to")
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
