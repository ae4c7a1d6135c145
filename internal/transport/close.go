package transport

import "github.com/wsbroker/wsbroker/frames"

// shortBacklog is as much as a close frame will wait behind.
const shortBacklog = 64 << 10

// End sends a close frame, TLS's close_notify and the end of the stream. It then
// drops input until the peer hangs up or Limits.CloseTimeout passes, because closing
// with input unread would send a reset, which can overtake the close frame.
// Only the first call counts. With frames.CloseLost it is Abort.
func (c *Conn) End(reason frames.Close) {
	if reason == frames.CloseLost {
		c.Abort()
		return
	}
	t, frame := c.loop.transport, reason.Frame()
	if t.client {
		frame = frames.Masked(frame)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return
	}
	c.flush()
	c.writeTurn(t.now()) // what is left is a backlog
	if !c.broken {
		// A backlog would keep the close frame from a slow reader. Cutting its
		// tail leaves no gap: the client resumes from the last event that it got.
		if c.stall != nil && c.eventBytes+c.answerBytes > shortBacklog {
			c.truncate(1)
		}
		c.shut = false
		c.push(frame, false)
		c.link.acceptAll()
	}
	c.beginClosing()
	c.closeAt = t.now() + c.limits().CloseTimeout
	if c.stall != nil {
		c.stall.retryAt = 0
	}
	c.flush()
}

// Abort closes the socket, and sends nothing more.
func (c *Conn) Abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = true
	c.beginClosing()
}

// beginClosing needs mu, as does everything below.
func (c *Conn) beginClosing() {
	c.closing = true
	c.stopQueueing()
	c.discarding.Store(true)
	c.notify()
}

func (c *Conn) stopQueueing() {
	c.shut = true
	c.signalRoom()
}

// report has the loop call OnEnd, unless it has or the socket is closing.
func (c *Conn) report(reason frames.Close) {
	if c.discarding.CompareAndSwap(false, true) {
		c.fault = &reason
		c.notify()
	}
}

// fail gives up on a connection that cannot be written to. The loop reports it.
func (c *Conn) fail() {
	c.broken = true
	c.dropOutput()
	c.notify()
}

func (c *Conn) dropOutput() {
	c.stopQueueing()
	c.truncate(0)
	c.endStall()
	if c.tls != nil {
		c.tls.dropRecords()
	}
}

func (c *Conn) shutWriteSide() {
	c.sentAll = true
	c.link.closeWrite()
	c.notify()
}

// finished reports whether the descriptor should be closed, and may be.
func (c *Conn) finished(now instant) bool {
	return c.closing && !c.inFlight && (c.broken || c.sentAll && c.atEOF || now >= c.closeAt)
}

// closeLink is only for the loop.
func (c *Conn) closeLink() {
	c.closed, c.broken = true, true
	c.dropOutput()
	c.link.close()
	c.handler, c.input = nil, input{}
}
