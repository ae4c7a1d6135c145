package conn

import (
	"bytes"
	"errors"
	"os"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// waitOut writes with blocking calls until the queue is empty. It moves the
// queue into a parcel a piece at a time, so that it holds no lock while it waits.
func (o *outbox) waitOut(parcel *bytes.Buffer) {
	stalled := o.owner.edge.parts.Metrics.Stalled
	stalled.Inc()
	defer stalled.Dec()
	for more := true; more; {
		var err error
		if parcel != nil {
			err = o.deliver(parcel)
		}
		parcel, more = o.nextParcel(err)
	}
}

// nextParcel ends the stall if the last write failed or nothing is left.
func (o *outbox) nextParcel(err error) (parcel *bytes.Buffer, more bool) {
	o.mu.Lock()
	if err == nil && o.refused && o.live <= o.backlogLimit()/2 {
		o.refused = false
		o.mu.Unlock()
		o.owner.subs.CatchUp()
		return nil, true
	}
	defer o.mu.Unlock()
	if err == nil && len(o.queue) > 0 {
		var taken int
		if taken, parcel, err = o.link.pack(o.queue); err == nil {
			o.advance(taken)
			return parcel, true
		}
	}
	o.stalled = false
	if err != nil {
		o.fail()
	} else if o.ended {
		o.seal()
	}
	return nil, false
}

// deliver writes a parcel, and closes the socket if it takes nothing for too
// long. It goes on trying even then, so that the close frame can follow.
func (o *outbox) deliver(parcel *bytes.Buffer) error {
	defer recycle(parcel)
	timeout := o.owner.edge.Settings().Sockets.StallTimeout
	for progress := time.Now(); ; {
		// The kernel wakes a writer only when much room is free. Short tries see a little too.
		n, err := o.link.write(parcel, timeout/10)
		if n > 0 {
			progress = time.Now()
			o.owner.hear() // our ping may be far back in what it is reading
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if time.Since(progress) >= timeout {
			o.owner.close(frames.CloseSlow)
		}
	}
}
