package fanout

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wsbroker/wsbroker/frames"
)

// A Wildcard is a receiver's hold on every market of a channel. It is a subscription
// to each, made when the wildcard begins or just before the market's first message.
type Wildcard struct {
	receiver *Receiver
	pattern  Key
	view     frames.View
	listed   func(market string) bool
	// outages is the hub's count when the wildcard began.
	outages uint32
	// skipped is whether it has passed over a market that was not listed.
	skipped atomic.Bool

	// Guarded by sweeper.mu. since and last apply until the ack.
	since frames.Cursors
	last  int
	ended bool
	// hasShed is whether it has had to let go of a market.
	hasShed bool
}

type wildcards struct {
	mu        sync.Mutex
	byPattern map[Key][]*Wildcard
}

func (all *wildcards) covering(key Key) []*Wildcard {
	if key.Market == "" {
		return nil
	}
	key.Market = frames.Every
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.byPattern[key])
}

func (all *wildcards) list() (list []*Wildcard) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, watchers := range all.byPattern {
		list = append(list, watchers...)
	}
	return list
}

// Watch begins a wildcard on the markets that are listed, and returns those that exist.
// The caller must Join each at its own pace, then call Ack.
func (r *Receiver) Watch(pattern Key, terms Terms, since frames.Cursors, listed func(market string) bool) (*Wildcard, []Key) {
	hub := r.sweeper.hub
	w := &Wildcard{receiver: r, pattern: pattern, view: terms.View, listed: listed, outages: hub.outages.Load(), since: since, last: terms.Last}
	hub.wildcards.mu.Lock()
	if hub.wildcards.byPattern == nil {
		hub.wildcards.byPattern = make(map[Key][]*Wildcard)
	}
	hub.wildcards.byPattern[pattern] = append(hub.wildcards.byPattern[pattern], w)
	hub.wildcards.mu.Unlock()
	return w, hub.markets(pattern)
}

// markets lists, in order, the streams that a pattern covers.
func (h *Hub) markets(pattern Key) (keys []Key) {
	for _, sh := range h.shards {
		sh.mu.Lock()
		for st := range sh.markets[pattern.Channel] {
			if st.key.Interval == pattern.Interval {
				keys = append(keys, st.key)
			}
		}
		sh.mu.Unlock()
	}
	slices.SortFunc(keys, CompareKeys)
	return keys
}

// Join adds a market, unless the socket has it already.
func (w *Wildcard) Join(key Key) { w.join(&join{key: key, wildcard: w}) }

func (w *Wildcard) join(j *join) {
	if !w.listed(j.key.Market) {
		// Set before a second look, so that a reload in between is seen either here or by Relist.
		if w.skipped.Store(true); !w.listed(j.key.Market) {
			return
		}
	}
	w.receiver.join(j)
}

// Relist adds the markets that were published before a reload listed them.
func (w *Wildcard) Relist() {
	if w.skipped.Swap(false) {
		for _, key := range w.receiver.sweeper.hub.markets(w.pattern) {
			w.Join(key)
		}
	}
}

// bringWildcards subscribes wildcards to a stream before its next message. It needs shard.mu, and lets go of it meanwhile.
func (st *stream) bringWildcards() {
	sh := st.shard
	watchers := sh.hub.wildcards.covering(st.key)
	if len(watchers) == 0 {
		return
	}
	if st.head == 0 && !st.broken && len(st.views) == 0 && slices.ContainsFunc(watchers, func(w *Wildcard) bool { return w.sawOutage(st) }) {
		st.order.Suspect(true) // so any first number but 1 is repaired, or is a gap
	}
	sh.mu.Unlock()
	defer sh.mu.Lock()
	for _, w := range watchers {
		w.join(&join{key: st.key, wildcard: w, newMarket: true})
	}
}

// sawOutage reports whether a market's first events could have been lost while the wildcard was held.
// That does not matter to a stream with a value, which starts with all of it.
func (w *Wildcard) sawOutage(st *stream) bool {
	return w.outages != st.shard.hub.outages.Load() && !st.kind.hasValue()
}

// mayHaveMissed reports whether a new market could have had messages that no number will reveal. It needs sweeper.mu and shard.mu.
func (w *Wildcard) mayHaveMissed(st *stream) bool {
	h := st.shard.hub
	return w.hasShed && h.memory.forgotten.mayHold(h.hash(st.key)) || w.sawOutage(st) && !st.order.Suspected()
}

// shed leaves the streams that are marked as shedding, and evicts each that it leaves vacant.
func (w *Wildcard) shed() {
	r := w.receiver
	r.sweeper.mu.Lock()
	r.subscriptions = slices.DeleteFunc(r.subscriptions, func(sub *subscription) bool {
		st := sub.stream()
		if sub.wildcard != w || sub.named || !st.shedding.Load() {
			return false
		}
		st.shard.lock()
		defer st.shard.mu.Unlock()
		if !st.shedding.Load() { // a message has just come
			return false
		}
		if !sub.upToDate() {
			r.sink.Put(sub.name().OutOfSync(0))
		}
		w.hasShed = true
		if sub.end(); len(st.views) == 0 {
			st.evict()
		}
		return true
	})
	r.sweeper.mu.Unlock()
	r.sink.Flush()
}

// Ack follows the joins of the markets that existed. A cursor for any other market gets out_of_sync.
func (w *Wildcard) Ack(answer frames.Answer) {
	r := w.receiver
	r.sweeper.mu.Lock()
	defer r.sweeper.mu.Unlock()
	hasBook := r.sweeper.hub.channel(w.pattern.Channel).shape != nil
	for _, market := range w.since.Names() {
		key := w.pattern
		key.Market = market
		if sub, _ := r.find(key); sub == nil && !hasBook {
			r.sweeper.hub.countGap(gapStaleCursor)
			r.sink.Put(key.OutOfSync(0))
		}
	}
	w.since, w.last = frames.Cursors{}, 0
	r.sink.Put(answer.Joined(w.pattern, w.view, 0))
}

// Retire stops the wildcard from taking new markets, and leaves those that it has to the one that replaces it.
func (w *Wildcard) Retire() {
	all := &w.receiver.sweeper.hub.wildcards
	all.mu.Lock()
	if all.byPattern[w.pattern] = slices.DeleteFunc(all.byPattern[w.pattern], func(other *Wildcard) bool { return other == w }); len(all.byPattern[w.pattern]) == 0 {
		delete(all.byPattern, w.pattern)
	}
	all.mu.Unlock()
	w.receiver.sweeper.mu.Lock()
	defer w.receiver.sweeper.mu.Unlock()
	w.ended = true
}

// End leaves every market that the socket does not also hold by name.
func (w *Wildcard) End() {
	w.Retire()
	r := w.receiver
	r.sweeper.mu.Lock()
	defer r.sweeper.mu.Unlock()
	r.subscriptions = slices.DeleteFunc(r.subscriptions, func(sub *subscription) bool {
		if sub.wildcard == nil || sub.wildcard.pattern != w.pattern {
			return false
		}
		if sub.wildcard = nil; !sub.named {
			r.end(sub)
		}
		return !sub.named
	})
}
