package budget

import (
	"math"
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

const (
	// epsilon absorbs rounding, so that a token is there at the instant that it is due.
	epsilon = 1e-6
	// clockStep tells a clock that was set back from callers that read it in another order than they lock.
	clockStep = int64(5 * time.Second)
)

// A tally is what one scope has spent of one budget. It holds what is used, not
// what is left, so that it carries over a change of tier or a reload. Times are
// Unix nanoseconds. The zero tally is a full budget.
type tally struct {
	used float64
	at   int64
	// A bucket drains at rate, in tokens a second. A window has no rate, and empties at windowEnd.
	rate       float64
	windowEnd  int64
	penaltyEnd int64

	// own is this replica's part of used, for a standing budget.
	own float64

	// lag is how late other replicas' debits may have been applied. That much refill is owed.
	lag time.Duration
	// unconfirmed is what this replica has spent and its peers may not know of until they confirm round.
	unconfirmed float64
	round       uint64
}

// advance brings the tally up to now.
func (t *tally) advance(now int64) {
	if now < t.at-clockStep {
		back := t.at - now
		t.at, t.windowEnd, t.penaltyEnd = now, t.windowEnd-back, t.penaltyEnd-back
	}
	if now > t.at {
		t.used -= t.rate * seconds(now-t.at)
		t.at = now
	}
	if t.used <= 0 || t.rate == 0 && t.at >= t.windowEnd {
		t.used, t.lag = 0, 0
	}
}

// adopt makes an advanced tally follow a size. A bucket keeps a faster refill
// until it is next debited: what was spent on a high tier drains at that tier's rate.
func (t *tally) adopt(size *size) {
	if window := int64(size.window); window != 0 {
		// Windows follow the clock, so that replicas agree on them without asking.
		// One that ends later was opened by a replica whose clock is ahead.
		end := (t.at/window + 1) * window
		if t.rate != 0 || t.used == 0 || t.windowEnd > end+window {
			t.rate, t.windowEnd = 0, end
		}
	} else if t.used == 0 || size.rate > t.rate {
		t.rate = size.rate
	}
}

func (t *tally) idle() bool {
	return t.used == 0 && t.at >= t.penaltyEnd
}

func (t *tally) owed() float64 { return t.rate * seconds(int64(t.lag)) }

func seconds(nanoseconds int64) float64 { return float64(nanoseconds) * 1e-9 }

func (t *tally) spent() float64 { return max(0, t.used-t.owed()) }

// wait returns how long it is until tokens more fit the capacity, or 0 if they do.
func (t *tally) wait(tokens, capacity float64) time.Duration {
	var wait time.Duration
	if excess := t.spent() + tokens - capacity; excess > epsilon && t.rate == 0 {
		wait = time.Duration(t.windowEnd - t.at)
	} else if excess > epsilon {
		wait = time.Duration(math.Ceil(min((excess-epsilon/2)/t.rate, 2*policy.MaxPeriod.Seconds()) * float64(time.Second)))
	}
	return max(wait, time.Duration(t.penaltyEnd-t.at))
}
