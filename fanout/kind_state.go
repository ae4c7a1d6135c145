package fanout

import (
	"bytes"
	"hash/maphash"
	"time"
)

// stateRepairAge is how long a replica keeps the values before the newest, for a peer that missed them.
const stateRepairAge = 5 * time.Second

// stateKind's value is the newest event in history.
type stateKind struct{}

func (k stateKind) apply(st *stream, b body, first bool) error {
	k.publish(st, b, batch{skipsStart: first && st.head != 1})
	return nil
}

func (k stateKind) restate(st *stream, b body) { k.publish(st, b, batch{repeats: true}) }

func (stateKind) publish(st *stream, b body, event batch) {
	capacity := 1
	if st.shard.hub.replicated {
		capacity = st.shard.hub.limits.Events
	}
	event.frames, event.last = st.log(b.payload, 0, capacity), st.head
	for _, v := range st.views {
		if v.choice.IntervalMS == 0 {
			v.send(event)
		} else {
			v.changed()
		}
	}
}

func (k stateKind) resend(st *stream, quiet bool) {
	if quiet {
		for _, v := range st.views {
			k.flush(v)
		}
	}
}

func (k stateKind) flush(v *view) {
	st := v.stream
	if !st.sound() {
		return
	}
	if digest := k.digest(st); digest != v.digest {
		v.digest = digest
		v.send(batch{frames: st.history.last(), last: st.head, repeats: true})
	}
}

func (k stateKind) open(v *view, terms Terms) opening {
	st, since := v.stream, terms.Since
	var o opening
	if st.sound() {
		o.runs, o.seq = [][]byte{st.history.last()}, st.head
		switch digest := k.digest(st); {
		case len(v.lanes) == 0:
			v.digest = digest
		case v.digest != digest:
			v.digest = 0 // this subscriber is ahead of the view, so a return to the view's value is a change
		}
	} else {
		v.digest = 0 // this subscriber needs the next value, even if the view has sent it before
		// With publishers' numbers the value may yet come under the newest, so the ack must not name it.
		if !st.shard.hub.publisherSeq {
			o.seq = st.head
		}
	}
	switch {
	case since == nil:
	case st.recognises(*since) && *since == st.head:
		return opening{seq: st.head}
	case st.stillEmpty(*since):
		o.expectsStart = true
	default: // a state channel may skip to its newest value
		o.lost = !st.sound() || !st.recognises(*since) || *since < st.base
	}
	return o
}

func (stateKind) value(st *stream) []byte {
	text, _ := cutFrame(st.history.last())
	_, payload := st.prefix.Cut(text)
	return payload
}

func (k stateKind) digest(st *stream) uint64 { return maphash.Bytes(st.shard.hub.seed, k.value(st)) }

func (k stateKind) holds(st *stream, b body) bool { return bytes.Equal(k.value(st), b.payload) }
func (stateKind) hasValue() bool                  { return true }
func (stateKind) holdsValue(st *stream) bool      { return st.history.count > 0 }
func (stateKind) forget()                         {}
func (stateKind) size() int                       { return 0 }
