package conn

import (
	"bytes"
	"errors"
	"net"
	"sync"
)

// A cipherConn lies under crypto/tls. After the upgrade it keeps the records
// that TLS writes for the link to send, so that encrypting never blocks a sweeper.
type cipherConn struct {
	net.Conn

	mu       sync.Mutex // the reader writes too: alerts and key updates
	diverted bool
	records  *bytes.Buffer
}

func (c *cipherConn) divert() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.diverted = true
}

func (c *cipherConn) Write(record []byte) (int, error) {
	c.mu.Lock()
	if !c.diverted {
		c.mu.Unlock()
		return c.Conn.Write(record)
	}
	defer c.mu.Unlock()
	if c.records == nil {
		c.records = newParcel()
	}
	if c.records.Len() > 2*parcelSize {
		return 0, errors.New("the peer asks for TLS key updates and does not read them")
	}
	return c.records.Write(record)
}

// collect hands over the records written since the last call.
func (c *cipherConn) collect() *bytes.Buffer {
	c.mu.Lock()
	defer c.mu.Unlock()
	records := c.records
	c.records = nil
	return records
}
