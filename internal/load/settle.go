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

// behind counts the events that were published and that sub has not seen. The publisher must be at rest.
func (f *Fleet) behind(sub *subscription) uint64 {
	return uint64(uint32(f.publisher.heads[sub.market]) - sub.index)
}

// caughtUp reports whether every client is connected and has the last event of each of its
// markets. Unless strict, a subscription that is not owed that event passes too.
func (f *Fleet) caughtUp(strict bool) bool {
	return f.each(func(c *Client) bool {
		for i := range c.subs {
			sub := &c.subs[i]
			owed := strict || sub.started && !sub.excused
			if owed && (f.behind(sub) != 0 || !sub.started) {
				return false
			}
		}
		return c.link != nil && c.joining == nil
	})
}

// activity is a number that changes whenever an event or an ack arrives.
func (f *Fleet) activity() (n uint64) {
	for _, r := range f.readers {
		r.mu.Lock()
		n += r.tally.deliveries + r.tally.joins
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

// synchronize publishes on every market until every subscription has the newest event.
// After that each knows what comes next, and nothing older is on its way.
func (f *Fleet) synchronize(ctx context.Context) error {
	for range 10 {
		if err := f.publisher.everyMarket(); err != nil {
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
	return errors.New("events published on " + f.target.Subject + "* do not reach every client\n" +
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
			sub.excused = sub.excused || c.link == nil || c.joining != nil
			sub.lose(missing, &c.reader.tally.faults)
			sub.started, sub.excused = false, true
		}
		return true
	})
}
