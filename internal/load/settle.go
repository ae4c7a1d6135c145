package load

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// quietPeriod is how long nothing must arrive before what is missing counts as lost.
	quietPeriod = 5 * time.Second
	settlePoll  = 10 * time.Millisecond
)

// behind counts the events that were published and that sub is still owed. The publisher must be at rest.
func (f *Fleet) behind(sub *subscription) uint64 {
	if sub.live {
		return 0
	}
	out := &f.publisher.outputs[sub.stream]
	// A view is sent nothing while nothing in it changes.
	if hasView := sub.spec.Depth > 0 || sub.spec.Interval > 0; hasView && sub.book != nil && sub.seq != 0 && sub.book.stated == out.book.checksum(sub.spec.Depth) {
		return 0
	}
	return uint64(uint32(out.head) - sub.index)
}

// caughtUp reports whether every client is connected, and has the answers to its commands and the last
// event of each of its fed streams. Unless strict, a subscription that is not owed that event passes too.
func (f *Fleet) caughtUp(strict bool) bool {
	return f.each(func(c *Client) bool {
		return f.waiting(c, strict) == nil && c.socket != nil && c.joining == nil && c.inFlight == 0
	})
}

// waiting returns a subscription of c that lacks its stream's last event, or nil.
func (f *Fleet) waiting(c *Client, strict bool) *subscription {
	for i := range c.subs {
		sub := &c.subs[i]
		owed := !sub.live && (strict || sub.started && !sub.excused)
		if owed && (f.behind(sub) != 0 || !sub.started) {
			return sub
		}
	}
	return nil
}

// activity is a number that changes whenever a stamped event, an ack or a response arrives.
// The venue's own events do not count, since they never stop.
func (f *Fleet) activity() (n uint64) {
	for _, r := range f.readers {
		r.mu.Lock()
		for i := range r.tallies {
			t := &r.tallies[i]
			n += t.latency.count() + t.joins + t.commands.roundTrip.count()
		}
		r.mu.Unlock()
	}
	return n
}

// await waits for caughtUp for as long as something arrives in every quiet period, and reports whether it came.
func (f *Fleet) await(ctx context.Context, strict bool, quiet time.Duration) bool {
	seen, since := f.activity(), time.Now()
	for !f.caughtUp(strict) {
		if now := f.activity(); now != seen {
			seen, since = now, time.Now()
		}
		if time.Since(since) > quiet || !sleep(ctx, settlePoll) {
			return false
		}
	}
	return true
}

// synchronize publishes on every stream until every subscription has the newest event.
// After that each knows what comes next, and nothing older is on its way.
func (f *Fleet) synchronize(ctx context.Context) error {
	if f.publisher == nil {
		return nil
	}
	for range 10 {
		if err := f.publisher.everyStream(); err != nil {
			return err
		}
		if f.await(ctx, true, time.Second) {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	if connected := f.connected.Load(); connected < int64(len(f.clients)) {
		return fmt.Errorf("only %d of %d sockets are open", connected, len(f.clients))
	}
	subject := f.publisher.outputs[0].subject
	f.each(func(c *Client) bool {
		sub := f.waiting(c, true)
		if sub != nil {
			subject = f.publisher.outputs[sub.stream].subject
		}
		return sub == nil
	})
	return errors.New("events published on " + subject + " do not reach every client\n" +
		"Check that --nats is the broker's NATS, and that --subject-prefix and --sequence match its config.")
}

// writeOff counts what never arrived at the end of a run, where no later event can show the gap.
func (f *Fleet) writeOff() {
	f.each(func(c *Client) bool {
		for i := range c.subs {
			sub := &c.subs[i]
			missing := f.behind(sub)
			if missing == 0 || !sub.started {
				continue
			}
			// A client whose socket was closed knows that it is missing events.
			sub.excused = sub.excused || c.socket == nil || c.joining != nil
			if sub.book == nil {
				sub.lose(missing, &c.tally.faults)
			} else if !sub.excused {
				c.tally.faults.WrongBooks++
			}
			sub.started, sub.excused = false, true
		}
		c.tally.commands.unanswered += uint64(c.inFlight)
		c.inFlight = 0
		return true
	})
}
