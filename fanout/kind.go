package fanout

import "github.com/wsbroker/wsbroker/internal/policy"

// A kind is what a stream keeps of its messages, and how a subscriber is caught up. The shard's mu is held.
type kind interface {
	// apply logs the message numbered st.head, and passes it to the views. first is whether the number before is unknown.
	apply(st *stream, b body, first bool) error
	// open says what a subscriber who joins a view is sent before the ack.
	open(v *view, terms Terms) opening
	// flush sends what has changed in a view that has a depth or an interval.
	flush(v *view)

	// hasValue reports whether streams of this kind add up to a value, which the rest of the methods are about.
	hasValue() bool
	holdsValue(st *stream) bool
	// holds reports whether a whole value is the one that is held.
	holds(st *stream, b body) bool
	// restate takes the value as of st.head, when none is held.
	restate(st *stream, b body)
	// resend sends the value again after an out_of_sync that turned out to be needless. quiet is false if a newer message follows at once.
	resend(st *stream, quiet bool)
	// forget drops what is held outside history, and size is its memory.
	forget()
	size() int
}

// An opening is what comes before an ack.
type opening struct {
	// lost puts out_of_sync first.
	lost bool
	// snapshot puts the view's snapshot in place of runs.
	snapshot bool
	runs     [][]byte
	// seq is the ack's number.
	seq uint64
	// expectsStart is set by since 0 on a stream with no events: only number 1 may come next.
	expectsStart bool
}

func newKind(c *channel) kind {
	switch {
	case c.shape != nil:
		return &bookKind{}
	case c.Kind == policy.State:
		return stateKind{}
	}
	return eventsKind{}
}

// eventsKind keeps nothing but history.
type eventsKind struct{}

func (eventsKind) apply(st *stream, b body, first bool) error {
	frame := st.log(b.payload, 0, st.shard.hub.limits.Events)
	for _, v := range st.views {
		v.send(batch{frames: frame, last: st.head, skipsStart: first && st.head != 1})
	}
	return nil
}

func (eventsKind) open(v *view, terms Terms) opening {
	st := v.stream
	switch {
	case terms.Since == nil && !st.stale:
		return opening{runs: st.history.newest(min(terms.Last, st.history.count)), seq: st.head}
	case terms.Since == nil:
		return opening{seq: st.cursor()} // history may end in a loss
	case st.replays(*terms.Since):
		return opening{runs: st.history.newest(int(st.head - *terms.Since)), seq: st.head}
	case st.stillEmpty(*terms.Since):
		return opening{expectsStart: true}
	}
	return opening{lost: true, seq: st.cursor()}
}

func (eventsKind) flush(*view)              {}
func (eventsKind) hasValue() bool           { return false }
func (eventsKind) holdsValue(*stream) bool  { return false }
func (eventsKind) holds(*stream, body) bool { return false }
func (eventsKind) restate(*stream, body)    {}
func (eventsKind) resend(*stream, bool)     {}
func (eventsKind) forget()                  {}
func (eventsKind) size() int                { return 0 }

// log encodes the event numbered st.head into history.
func (st *stream) log(payload []byte, prev uint64, capacity int) (frame []byte) {
	now := st.shard.now
	chunk := st.history.room(st.prefix.MaxSize(payload), now)
	return st.history.push(st.prefix.AppendAfter(chunk, st.head, prev, payload), now, capacity)
}

// cursor is the number after which live events come, or 0 if an outage has left that in doubt.
func (st *stream) cursor() uint64 {
	if st.stale {
		return 0
	}
	return st.head
}

// stillEmpty reports whether a cursor of 0, which was given out before the first event, has missed nothing so far.
func (st *stream) stillEmpty(cursor uint64) bool {
	h := st.shard.hub
	if cursor != 0 || st.head != 0 || st.broken || st.stale || !h.publisherSeq {
		return false
	}
	// If nobody has subscribed here, the cursor is another replica's, or from before a restart that may have missed events.
	outage := h.lastOutage.Load()
	return st.watched || h.replicated && (outage == 0 || st.shard.now.Nanoseconds()-outage > h.limits.Age.Nanoseconds())
}

// oldest is the first event that can be replayed, or 0. A value does not
// count: it is sent after the notice, and SDKs would discard it.
func (st *stream) oldest() uint64 {
	if st.kind.hasValue() || st.history.count == 0 || st.stale {
		return 0
	}
	return st.head - uint64(st.history.count) + 1
}
