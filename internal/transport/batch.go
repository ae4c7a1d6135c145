package transport

// A submitter sends to many sockets in one system call.
type submitter interface {
	// add takes a socket's output, unless its link is of another kind. It reports whether the group is now full.
	add(c *Conn, output []run) (taken, full bool)
	// submit sends the group in the order of add, and calls Conn.land for each.
	submit() error
	close()
}

// A Batch flushes many sockets for less than it costs to flush each. One goroutine
// uses it. Sockets are written to in the order of Add.
type Batch struct {
	transport *Transport
	submitter submitter // nil where each send is its own system call
}

// NewBatch returns a Batch, which the caller must Close.
func (t *Transport) NewBatch() *Batch {
	b := &Batch{transport: t}
	if t.mode == IOUring {
		var err error
		if b.submitter, err = newSubmitter(); err != nil {
			t.log.Warn().Err(err).Msg("could not open an io_uring; one sweeper uses plain sends")
		}
	}
	return b
}

func probeRing() error {
	ring, err := newSubmitter()
	if err == nil {
		ring.close()
	}
	return err
}

// Add flushes a socket, now or by the end of the next Flush. Until then nobody
// else can write to it or close it, so the caller must not wait in between.
func (b *Batch) Add(c *Conn) {
	c.mu.Lock()
	if b.submitter == nil || c.inFlight || c.stall != nil || !c.hasOutput() {
		c.flush()
		c.mu.Unlock()
		return
	}
	var full bool
	if output, err := c.output(); err != nil {
		c.fail()
	} else if c.inFlight, full = b.submitter.add(c, output); !c.inFlight {
		c.flush()
	}
	c.mu.Unlock()
	if full {
		b.Flush()
	}
}

// Flush returns once every socket that was added has been written to.
func (b *Batch) Flush() {
	if b.submitter == nil {
		return
	}
	if err := b.submitter.submit(); err != nil {
		b.transport.log.Warn().Err(err).Msg("io_uring failed; one sweeper now uses plain sends")
		b.submitter.close()
		b.submitter = nil
	}
}

// Close flushes the Batch, and frees it.
func (b *Batch) Close() {
	if b.Flush(); b.submitter != nil {
		b.submitter.close()
		b.submitter = nil
	}
}

// land takes the outcome of a send that was in flight.
func (c *Conn) land(n int, full bool, err error) {
	c.mu.Lock()
	c.inFlight = false
	c.afterWrite(n, full, err)
	c.flush() // what one send could not hold, and what came meanwhile
	if c.closing {
		c.notify()
	}
	c.mu.Unlock()
}
