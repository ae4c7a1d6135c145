package conn

import "github.com/wsbroker/wsbroker/frames"

// end queues the close frame, after which nothing is accepted.
func (o *outbox) end(closeFrame []byte) {
	o.Flush() // shows whether there is a backlog
	o.mu.Lock()
	if !o.ended {
		o.ended = true
		// A backlog would keep the close frame from a slow reader. Cutting its
		// tail leaves no gap: the client resumes from the last event that it got.
		if o.stalled && o.live+o.owed > parcelSize && len(o.queue) > 1 {
			clear(o.queue[1:])
			o.queue = o.queue[:1]
		}
		o.queue = append(o.queue, run{bytes: closeFrame})
		o.advance(0) // wakes a reader that waits for room
		o.link.acceptAll()
	}
	o.mu.Unlock()
	o.Flush()
}

// fail gives up on a connection that cannot be written to. The caller holds mu.
func (o *outbox) fail() {
	o.queue, o.live, o.owed, o.ended, o.sentAll = nil, 0, 0, true, true
	o.advance(0)
	go func() {
		o.owner.close(frames.CloseLost)
		o.owner.hangUp()
	}()
}

// seal follows the close frame with the end of the stream. The caller holds mu.
func (o *outbox) seal() {
	o.sentAll = true
	o.link.closeWrite()
	if o.inputEnded {
		go o.owner.hangUp()
	}
}

// endInput notes that the peer will send no more. The descriptor goes once both directions have ended.
func (o *outbox) endInput() {
	o.mu.Lock()
	o.inputEnded = true
	done := o.sentAll
	o.mu.Unlock()
	if done {
		o.owner.hangUp()
	}
}
