package fanout

import (
	"net"
	"time"

	"github.com/nats-io/nats.go"
)

// The most that may wait inside the NATS client.
const (
	maxPendingMessages = 4096
	maxPendingBytes    = 4 << 20
)

// throttle is the nats.Option that stops reading while the hub is behind. The client
// would otherwise read without limit, or drop. This way a burst waits in the server,
// which slows its publishers, and closes the link if that is not enough.
func (l *link) throttle(options *nats.Options) error {
	dialer := &throttledDialer{link: l, dialer: options.CustomDialer, embedded: options.InProcessServer}
	if dialer.dialer == nil {
		dialer.dialer = &net.Dialer{Timeout: options.Timeout}
	}
	if options.CustomDialer = dialer; dialer.embedded != nil {
		options.InProcessServer = dialer
	}
	return nil
}

type throttledDialer struct {
	link     *link
	dialer   nats.CustomDialer
	embedded nats.InProcessConnProvider
}

func (d *throttledDialer) Dial(network, address string) (net.Conn, error) {
	return d.wrap(d.dialer.Dial(network, address))
}

func (d *throttledDialer) InProcessConn() (net.Conn, error) {
	return d.wrap(d.embedded.InProcessConn())
}

func (d *throttledDialer) wrap(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return throttledConn{conn, d.link}, nil
}

type throttledConn struct {
	net.Conn
	link *link
}

func (c throttledConn) Read(p []byte) (int, error) {
	for l := c.link; l.backlogged() && l.ctx.Err() == nil; time.Sleep(time.Millisecond) {
		l.throttledAt.Store(int64(l.feed.hub.now()))
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.link.heardAt.Store(int64(c.link.feed.hub.now()))
	}
	return n, err
}

func (l *link) backlogged() bool {
	if subscriptions := l.subscriptions.Load(); subscriptions != nil {
		for _, sub := range *subscriptions {
			if messages, bytes, _ := sub.Pending(); messages > maxPendingMessages || bytes > maxPendingBytes {
				return true
			}
		}
	}
	return l.feed.hub.backlogged()
}

// throttledLately reports whether the server may have closed the link for being slow.
func (l *link) throttledLately() bool {
	at := time.Duration(l.throttledAt.Load())
	return at != 0 && l.feed.hub.now()-at < time.Second
}
