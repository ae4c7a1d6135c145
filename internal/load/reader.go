package load

import (
	"crypto/tls"
	"net"
	"sync"
	"time"
)

// A reader reads the sockets of a share of the clients, and counts what they see. There is one for each core.
type reader struct {
	clock clock
	// poller is nil where each socket needs a goroutine: on other systems than Linux.
	poller *poller
	done   *sync.WaitGroup

	mu    sync.Mutex
	tally tally
	memo  memo
}

// A clock tells the time since its epoch.
type clock struct{ epoch time.Time }

func (c clock) now() micros           { return micros(time.Since(c.epoch) / time.Microsecond) }
func (c clock) at(t time.Time) micros { return micros(t.Sub(c.epoch) / time.Microsecond) }

// attach takes over conn, and passes what arrives on it to c. The caller holds r.mu.
func (r *reader) attach(conn net.Conn, c *Client) (link, error) {
	if r.poller == nil {
		l := &connLink{conn}
		r.done.Go(func() { r.readConn(l, c) })
		return l, nil
	}
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return r.poller.attach(conn, c)
	}
	under := secure.NetConn().(*relay)
	polled, err := r.poller.attach(under.Conn, c)
	if err != nil {
		return nil, err
	}
	under.polled = polled
	return &secureLink{secure, under}, nil
}

// readConn starts with a small buffer, and doubles it for a socket that fills it.
func (r *reader) readConn(l *connLink, c *Client) {
	buffer := make([]byte, 1<<10)
	for {
		n, err := l.conn.Read(buffer)
		r.mu.Lock()
		if c.link == link(l) {
			c.consume(buffer[:n], r.clock.now())
			if err != nil {
				c.end(errLost)
			}
		}
		r.mu.Unlock()
		if err != nil {
			return
		}
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 2*n)
		}
	}
}

type connLink struct{ conn net.Conn }

func (l *connLink) write(frame []byte) error {
	_ = l.conn.SetWriteDeadline(time.Now().Add(time.Second))
	_, err := l.conn.Write(frame)
	return err
}

func (l *connLink) close() { hangUp(l.conn) }

// hangUp closes a connection without waiting to say goodbye in TLS.
func hangUp(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}
