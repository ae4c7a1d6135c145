package fanout

import (
	"cmp"
	"slices"

	"github.com/wsbroker/wsbroker/frames"
)

// lag is what a subscription is owed for the batches that its sink had no room for.
type lag struct {
	lost  bool
	value []byte // on a state channel, the newest
	// batch is the one that value came in. It keeps the order among an account's channels.
	batch uint64
}

// fallBehind skips a batch. The caller holds shard.mu.
func (sub *Subscription) fallBehind(b *batch) {
	if sub.lag == nil {
		sub.lag = &lag{}
		sub.receiver.lagging = append(sub.receiver.lagging, sub)
	}
	if b.state {
		sub.lag.value, sub.lag.batch = b.frames[len(b.frames)-b.newestSize:], b.id
	} else {
		*sub.lag = lag{lost: true}
	}
}

// CatchUp makes the receiver's lagging subscriptions live again. A sink that
// refused an offer calls it once it has room, with none of its own locks held.
func (r *Receiver) CatchUp() {
	r.shard.mu.Lock()
	defer r.shard.mu.Unlock()
	slices.SortFunc(r.lagging, func(a, b *Subscription) int { return cmp.Compare(a.lag.batch, b.lag.batch) })
	for _, sub := range r.lagging {
		sub.settle()
	}
	r.lagging = nil
}

// catchUp does the same for one subscription. The caller holds shard.mu.
func (sub *Subscription) catchUp() {
	if r := sub.receiver; sub.lag != nil {
		sub.settle()
		r.lagging = slices.DeleteFunc(r.lagging, func(other *Subscription) bool { return other == sub })
	}
}

// settle sends the notice only now that the loss is over, so that a snapshot
// which the client takes on reading it misses nothing.
func (sub *Subscription) settle() {
	hub, st := sub.lane.shard.hub, sub.lane.stream
	if sub.lag.lost {
		hub.mu.Lock()
		// SDKs discard events up to oldest_seq, so it must not name one that is still to come.
		oldest := min(st.oldest(), sub.last)
		hub.mu.Unlock()
		hub.countGap(gapSlow)
		sub.receiver.sink.Put(frames.OutOfSync(st.key.Topic, oldest))
	}
	if sub.lag.value != nil {
		sub.receiver.sink.Put(sub.lag.value)
	}
	sub.lag = nil
}
