package fanout

import (
	"cmp"
	"slices"
)

// fallBehind skips a batch that the sink had no room for. The caller holds sweeper.mu.
func (sub *subscription) fallBehind(id uint64) {
	sub.firstID = id + 1
	if !sub.lagging {
		sub.lagging = true
		sub.receiver.lagging = append(sub.receiver.lagging, sub)
	}
}

// CatchUp makes the receiver's lagging subscriptions live again. A sink that
// refused an offer calls it once it has room, with none of its own locks held.
// It returns at once, since a snapshot may have to be encoded, and flushes by itself.
func (r *Receiver) CatchUp() {
	go func() {
		r.sweeper.mu.Lock()
		// By their last skipped batch, which keeps the order of an account's values.
		slices.SortFunc(r.lagging, func(a, b *subscription) int { return cmp.Compare(a.firstID, b.firstID) })
		joins := make([]join, len(r.lagging))
		for i, sub := range r.lagging {
			joins[i] = join{key: sub.stream().key, behind: sub}
		}
		r.lagging = nil
		r.sweeper.mu.Unlock()
		for i := range joins {
			if r.sink.Crowded() { // a thousand snapshots must not be queued at once
				<-r.sink.Room()
			}
			r.join(&joins[i])
		}
		r.sink.Flush()
	}()
}

// stopLagging needs sweeper.mu and shard.mu. If the stream has a value, the caller sends that.
// Otherwise this sends out_of_sync: only now that the loss is over, so that a snapshot
// which the client takes on reading it misses nothing.
func (sub *subscription) stopLagging() {
	if !sub.lagging {
		return
	}
	r, st := sub.receiver, sub.stream()
	sub.lagging = false
	r.lagging = slices.DeleteFunc(r.lagging, func(other *subscription) bool { return other == sub })
	if !st.kind.hasValue() {
		r.sweeper.hub.countGap(gapSlow)
		// SDKs discard events up to oldest_seq, so it must not name one that is still to come.
		r.sink.Put(sub.name().OutOfSync(min(st.oldest(), sub.last)))
	}
}
