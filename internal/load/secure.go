package load

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
)

// A relay lies under crypto/tls. Once a poller has taken its socket, TLS reads
// what the poller read and writes to the poller's link, so that neither blocks.
type relay struct {
	net.Conn
	polled link
	unread []byte
}

func (r *relay) Read(dst []byte) (int, error) {
	if r.polled == nil {
		return r.Conn.Read(dst)
	}
	if len(r.unread) == 0 {
		return 0, os.ErrDeadlineExceeded // the one error after which TLS can go on in the middle of a record
	}
	n := copy(dst, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *relay) Write(record []byte) (int, error) {
	if r.polled == nil {
		return r.Conn.Write(record)
	}
	return len(record), r.polled.write(record)
}

// A secureLink is a polled socket under TLS.
type secureLink struct {
	tls   *tls.Conn
	relay *relay
}

func (l *secureLink) write(frame []byte) error {
	_, err := l.tls.Write(frame)
	return err
}

func (l *secureLink) close() { l.relay.polled.close() }

// decrypt passes c the text of each record that these bytes complete.
func (l *secureLink) decrypt(records, scratch []byte, c *Client, now micros) {
	for l.relay.unread = records; c.link != nil; {
		n, err := l.tls.Read(scratch)
		if c.consume(scratch[:n], now); errors.Is(err, os.ErrDeadlineExceeded) {
			return
		} else if err != nil {
			c.end(errLost)
		}
	}
}
