package fanout

import (
	"slices"
	"sync"

	"github.com/wsbroker/wsbroker/frames"
)

// A Wildcard is a receiver's hold on every market of a channel. It is a subscription
// to each, made when the wildcard begins or just before the market's first message.
type Wildcard struct {
	receiver *Receiver
	pattern  Key
	view     frames.View
	listed   func(market string) bool

	// Guarded by sweeper.mu. since and last apply until the ack.
	since frames.Cursors
	last  int
	ended bool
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

// Watch begins a wildcard on the markets that are listed, and returns those that exist.
// The caller must Join each at its own pace, then call Ack.
func (r *Receiver) Watch(pattern Key, terms Terms, since frames.Cursors, listed func(market string) bool) (*Wildcard, []Key) {
	w := &Wildcard{receiver: r, pattern: pattern, view: terms.View, listed: listed, since: since, last: terms.Last}
	hub := r.sweeper.hub
	hub.wildcards.mu.Lock()
	if hub.wildcards.byPattern == nil {
		hub.wildcards.byPattern = make(map[Key][]*Wildcard)
	}
	hub.wildcards.byPattern[pattern] = append(hub.wildcards.byPattern[pattern], w)
	hub.wildcards.mu.Unlock()

	var keys []Key
	for _, sh := range hub.shards {
		sh.mu.Lock()
		for st := range sh.markets[pattern.Channel] {
			if st.key.Interval == pattern.Interval {
				keys = append(keys, st.key)
			}
		}
		sh.mu.Unlock()
	}
	slices.SortFunc(keys, CompareKeys)
	return w, keys
}

// Join adds a market, unless the socket has it already.
func (w *Wildcard) Join(key Key) {
	if w.listed(key.Market) {
		w.receiver.join(&join{key: key, wildcard: w})
	}
}

// Ack ends the opening. A cursor for a market that the hub does not know cannot have been honoured.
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
