package fanout

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// minJoinCost is what a wildcard pays for each market, since one frame can join thousands.
	minJoinCost = 128
	// ordinaryEvent is the size of a frame by which the burst is reckoned.
	ordinaryEvent = 320
)

// replayBudgets meters each account's replays and snapshots. They are charged
// once their size is known, and the next waits until the debt is within the burst.
type replayBudgets struct {
	rate atomic.Int64 // bytes a second

	mu sync.Mutex
	// paidAt is when each account's debt will have run down to nothing.
	paidAt map[string]time.Duration
}

func (b *replayBudgets) duration(bytes int) time.Duration {
	return time.Duration(float64(bytes) / float64(max(1, b.rate.Load())) * float64(time.Second))
}

func (b *replayBudgets) charge(account string, bytes int, now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.paidAt == nil {
		b.paidAt = make(map[string]time.Duration)
	}
	b.paidAt[account] = max(b.paidAt[account], now) + b.duration(bytes)
}

func (b *replayBudgets) forgetPaid(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.paidAt, func(_ string, paidAt time.Duration) bool { return paidAt <= now })
}

// ReplayWait says how long the account must wait before its next replay or
// snapshot. Its burst is a second's worth, or a full history for each subscription of its ceiling.
func (r *Receiver) ReplayWait(ceiling int) time.Duration {
	h := r.sweeper.hub
	burst := min(ceiling*h.limits.Events*ordinaryEvent, int(h.limits.Bytes))
	h.replays.mu.Lock()
	defer h.replays.mu.Unlock()
	return max(0, h.replays.paidAt[*r.account.Load()]-h.now()-max(time.Second, h.replays.duration(burst)))
}
