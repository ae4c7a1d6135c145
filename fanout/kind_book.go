package fanout

import (
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/book"
)

// maxScratch is the most changes, or KiB of payload, that a shard's scratch space keeps room for.
const maxScratch = 1024

// bookKind holds a book or a table. Its history is the deltas of the whole book, as a subscriber with no view gets them.
type bookKind struct {
	book *book.Book // nil from a gap until the next snapshot
	// seq is the number of the last frame in history. It trails the stream's head after a snapshot that changed nothing.
	seq uint64
}

func (k *bookKind) apply(st *stream, b body, _ bool) error {
	sh := st.shard
	switch {
	case k.book == nil && b.parsed != nil && b.parsed.Snapshot != nil:
		k.restate(st, b)
		return nil
	case k.book == nil:
		return nil
	case b.parsed == nil:
		st.history.push(st.history.chunk, sh.now, sh.hub.limits.Events)
		return nil
	}
	changes, err := k.book.Apply(b.parsed, st.channel.MaxEntries, sh.changes[:0])
	if err != nil {
		return err
	}
	sh.changes = reusable(changes, maxScratch)
	payload := b.payload
	if b.parsed.Snapshot != nil {
		if len(changes) == 0 {
			return k.apply(st, body{}, false)
		}
		payload = k.encode(sh, changes)
	}
	frame := st.log(payload, k.seq, sh.hub.limits.Events)
	k.seq = st.head
	for _, v := range st.views {
		if v.whole() {
			v.seq = k.seq
			v.send(batch{frames: frame, last: k.seq})
		} else if v.window.Note(changes) {
			v.changed()
		}
	}
	return nil
}

func (k *bookKind) flush(v *view) {
	if v.window == nil {
		return
	}
	st, sh := v.stream, v.stream.shard
	changes := v.window.Advance(sh.viewChanges[:0])
	if sh.viewChanges = reusable(changes, maxScratch); len(changes) == 0 {
		return
	}
	payload := k.encode(sh, changes)
	v.out.reserve(st.prefix.MaxSize(payload), sh.now)
	frame := v.out.commit(st.prefix.AppendAfter(v.out.chunk, st.head, v.seq, payload))
	v.seq = st.head
	v.send(batch{frames: frame, last: v.seq})
}

// encode returns a delta that is good until the next call.
func (k *bookKind) encode(sh *shard, changes []book.Change) []byte {
	payload := k.book.AppendDelta(sh.payload[:0], changes)
	sh.payload = reusable(payload, maxScratch<<10)
	return payload
}

func reusable[T any](scratch []T, limit int) []T {
	if cap(scratch) > limit {
		return nil
	}
	return scratch
}

func (k *bookKind) restate(st *stream, b body) {
	k.book, k.seq = b.parsed.Snapshot, st.head
	k.resend(st, true)
}

// resend encodes under the shard's lock. Only a publisher's message leads here, so no client can make the feed wait.
func (k *bookKind) resend(st *stream, _ bool) {
	for _, v := range st.views {
		k.start(v)
		v.send(batch{frames: encodeSnapshot(st.prefix, v.seq, k.copy(v)), last: v.seq, repeats: true})
	}
}

// start sets a view that is new, or was reset by an out_of_sync, to the book as it is.
func (k *bookKind) start(v *view) {
	if v.seq = k.seq; !v.whole() {
		v.seq, v.window = v.stream.head, k.book.Window(v.choice.Depth)
	}
}

func (k *bookKind) copy(v *view) *book.Book {
	if v.whole() {
		return k.book.Copy()
	}
	return v.window.Copy()
}

func (k *bookKind) open(v *view, terms Terms) opening {
	st := v.stream
	if !st.sound() {
		return opening{}
	}
	if v.seq == 0 {
		k.start(v)
	}
	if since := terms.Since; since != nil && v.whole() && st.replays(*since) {
		runs := st.history.newest(int(st.head - *since))
		if *since == k.seq || len(runs) > 0 && follows(st.prefix, runs[0], *since) {
			return opening{runs: runs, seq: k.seq}
		}
	}
	if !v.hasSnapshot() {
		v.takeSnapshot(k.copy(v))
	}
	return opening{snapshot: true, seq: v.seq}
}

func follows(prefix frames.EventPrefix, run []byte, cursor uint64) bool {
	text, _ := cutFrame(run)
	prev, _ := prefix.Cut(text)
	return prev == cursor
}

func (k *bookKind) holds(_ *stream, b body) bool { return k.book.Equal(b.parsed.Snapshot) }
func (*bookKind) hasValue() bool                 { return true }
func (k *bookKind) holdsValue(*stream) bool      { return k.book != nil }
func (k *bookKind) forget()                      { *k = bookKind{} }

func (k *bookKind) size() int {
	if k.book == nil {
		return 0
	}
	return k.book.Size()
}
