package fanout

import (
	"slices"

	"github.com/wsbroker/wsbroker/frames"
)

// A Sink is a socket's ordered outbox. It keeps the slices that it is given,
// never changes them, and never blocks.
type Sink interface {
	// Offer queues live events, unless the socket is too far behind.
	Offer(frames []byte) bool
	// Put queues frames that must not be skipped.
	Put(frames []byte)
	// Flush starts to write what is queued.
	Flush()
}

// A Receiver is one socket's place in the hub. Its methods queue frames and leave the Flush to the caller.
type Receiver struct {
	sink    Sink
	shard   *shard
	dirty   bool            // owned by the sweeper
	lagging []*Subscription // guarded by shard.mu
}

// A Subscription ties a receiver to a stream. It is guarded by its shard's mu.
type Subscription struct {
	receiver *Receiver
	// firstID is the first batch to deliver: the replay covered those queued before.
	firstID uint64
	// last is the stream's head as of the last batch delivered or skipped.
	last uint64
	lag  *lag
	// expectsStart is set by since 0 on a stream with no events: only number 1 may come next.
	expectsStart bool

	lane  *lane
	index int // in lane.subscriptions
}

// NewReceiver assigns a sink to a sweeper.
func (h *Hub) NewReceiver(sink Sink) *Receiver {
	return &Receiver{sink: sink, shard: h.shards[h.receivers.Add(1)%uint32(len(h.shards))]}
}

// Join subscribes to a stream, in place of held if that is not nil. It queues
// the replay or the state value, then the ack. Live events follow with nothing
// missed or repeated.
func (r *Receiver) Join(key Key, since *uint64, held *Subscription, answer frames.Answer) *Subscription {
	if held != nil && held.lane.stream.key != key { // a reload has changed the channel's scope
		r.Leave(held)
		held = nil
	}
	hub := r.shard.hub
	r.shard.mu.Lock()
	defer r.shard.mu.Unlock()
	if held != nil {
		held.catchUp()
	}

	hub.mu.Lock()
	known := hub.streams[key] != nil
	st := hub.stream(key)
	sub := held
	if sub == nil {
		sub = r.attach(st)
	}
	var opening [][]byte
	// A plain repeat keeps its place, or the events still in the shard's queue would be lost.
	if held == nil || since != nil || st.state {
		sub.lane.openID = 0
		sub.firstID, sub.last = r.shard.nextID, st.head
		opening, sub.expectsStart = hub.opening(st, since, known)
	}
	hub.mu.Unlock()

	for _, run := range opening {
		r.sink.Put(run)
	}
	r.sink.Put(answer.Subscribed(key.Topic, sub.last))
	return sub
}

// opening returns what comes before the ack. The caller holds mu.
func (h *Hub) opening(st *stream, since *uint64, known bool) (runs [][]byte, expectsStart bool) {
	h.expire(st, h.now()-h.limits.Age)
	missed := 0
	if st.state {
		missed = st.history.count
	}
	switch {
	case since == nil:
		return st.history.newest(missed), false
	case st.head == 0 && *since == 0 && known && !st.broken:
		return nil, true
	case st.head != 0 && *since <= st.head && st.head-*since <= uint64(st.history.count):
		return st.history.newest(int(st.head - *since)), false
	case missed == 1 && *since < st.head && *since >= st.history.base:
		return st.history.newest(missed), false // a state channel may skip to its newest value
	}
	h.countGap(gapStaleCursor)
	return append([][]byte{frames.OutOfSync(st.key.Topic, st.oldest())}, st.history.newest(missed)...), false
}

// oldest is the first event that can be replayed, or 0. A state value does not
// count: it is sent after the notice, and SDKs would discard it.
func (st *stream) oldest() uint64 {
	if st.state || st.history.count == 0 {
		return 0
	}
	return st.head - uint64(st.history.count) + 1
}

// attach needs shard.mu and Hub.mu.
func (r *Receiver) attach(st *stream) *Subscription {
	i := slices.IndexFunc(st.lanes, func(l *lane) bool { return l.shard == r.shard })
	if i < 0 {
		i = len(st.lanes)
		st.lanes = append(st.lanes, &lane{shard: r.shard, stream: st})
	}
	l := st.lanes[i]
	sub := &Subscription{receiver: r, lane: l, index: len(l.subscriptions)}
	l.subscriptions = append(l.subscriptions, sub)
	r.shard.hub.metrics.Subscriptions.Inc()
	return sub
}

// Leave ends a subscription. No event of it is queued after Leave returns.
func (r *Receiver) Leave(sub *Subscription) {
	hub, l := r.shard.hub, sub.lane
	r.shard.mu.Lock()
	defer r.shard.mu.Unlock()
	sub.catchUp()

	hub.mu.Lock()
	defer hub.mu.Unlock()
	end := len(l.subscriptions) - 1
	moved := l.subscriptions[end]
	l.subscriptions[sub.index], moved.index = moved, sub.index
	l.subscriptions = slices.Delete(l.subscriptions, end, end+1)
	if end == 0 {
		l.stream.lanes = slices.DeleteFunc(l.stream.lanes, func(other *lane) bool { return other == l })
		l.stream.touched = hub.now()
	}
	hub.metrics.Subscriptions.Dec()
}

// ahead reports whether a cursor is past what the stream has seen.
func (h *Hub) ahead(key Key, cursor uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	st := h.streams[key]
	return st == nil || cursor > st.head
}
