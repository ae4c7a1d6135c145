package fanout

import (
	"slices"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/book"
)

// A view is what one group of a stream's subscribers is sent. It lives only
// while it has one, and its shard's mu guards it.
type view struct {
	stream *stream
	choice frames.View
	lanes  []*lane
	// joining counts those who wait for the snapshot to be encoded.
	joining int
	encoded *[formCount]chunkWriter // for the forms that are not plain

	sentAt time.Duration
	timer  *time.Timer // set while a change waits for its interval

	// digest stands for the state value that was last sent.
	digest uint64

	// For books and tables. seq is the number of the last frame, or 0 while there is no book.
	seq      uint64
	window   book.Window
	out      chunkWriter
	snapshot *snapshot
	// snapshotAt is when the last snapshot was taken, and snapshotsInARow counts those since a lull.
	snapshotAt      time.Duration
	snapshotsInARow int
}

// view finds or makes a view. The caller must give it a subscriber, or release it.
func (st *stream) view(choice frames.View) *view {
	for _, v := range st.views {
		if v.choice == choice {
			return v
		}
	}
	v := &view{stream: st, choice: choice, sentAt: -time.Duration(choice.IntervalMS) * time.Millisecond}
	st.views = append(st.views, v)
	return v
}

// release ends a view that nobody uses.
func (v *view) release() {
	st := v.stream
	if len(v.lanes) > 0 || v.joining > 0 {
		return
	}
	v.reset()
	if st.views = slices.DeleteFunc(st.views, func(other *view) bool { return other == v }); len(st.views) == 0 {
		st.views, st.touched = nil, st.shard.now
	}
	st.reviewRefill()
}

func (v *view) whole() bool { return v.choice == frames.View{} }

// reset forgets what subscribers hold.
func (v *view) reset() {
	if v.timer != nil {
		v.timer.Stop()
	}
	v.timer, v.digest, v.seq, v.window, v.snapshot = nil, 0, 0, nil, nil
	v.freeChunks()
}

func (v *view) freeChunks() { v.out, v.encoded = chunkWriter{}, nil }

// flushEarly sends a change that waits for its interval.
func (v *view) flushEarly() {
	if v.timer != nil {
		v.timer.Stop()
		v.timer = nil
		v.stream.kind.flush(v)
	}
}

// changed flushes the view now, or as soon as its interval allows.
func (v *view) changed() {
	if v.timer != nil {
		return
	}
	st := v.stream
	wait := v.sentAt + time.Duration(v.choice.IntervalMS)*time.Millisecond - st.shard.now
	if wait <= 0 {
		st.kind.flush(v)
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		st.shard.lock()
		defer st.shard.mu.Unlock()
		if v.timer == timer {
			v.timer = nil
			st.kind.flush(v)
			st.measure()
		}
	})
	v.timer = timer
}

// send queues one event for every subscriber, at a cost that does not grow with their number.
func (v *view) send(event batch) {
	sh := v.stream.shard
	v.sentAt, event.events, event.arrived, event.notices = sh.now, 1, sh.arrived, v.stream.notices
	if v.snapshot != nil {
		v.extendSnapshot(event.frames)
	}
	var forms [formCount][]byte
	forms[plain] = event.frames
	for _, l := range v.lanes {
		if forms[l.form] == nil {
			forms[l.form] = v.encode(l.form, forms[plain])
		}
		event.frames = forms[l.form]
		l.enqueue(event)
	}
}

func (v *view) encode(f form, frame []byte) []byte {
	if v.encoded == nil {
		v.encoded = new([formCount]chunkWriter)
	}
	encoded := f.encode(v.stream.key, v.stream.prefix, frame)
	if len(encoded) > maxSharedFrame {
		return encoded
	}
	w := &v.encoded[f]
	w.reserve(len(encoded), v.stream.shard.now)
	return w.commit(append(w.chunk, encoded...))
}

func (v *view) sendNotice() {
	st := v.stream
	for _, l := range v.lanes {
		l.enqueue(batch{frames: l.form.name(st.key).OutOfSync(0), last: st.cursor(), arrived: st.shard.arrived, notices: st.notices})
	}
}

func (v *view) subscribers() (n int) {
	for _, l := range v.lanes {
		n += len(l.subscriptions)
	}
	return n
}

func (v *view) someAccount() string {
	if len(v.lanes) == 0 {
		return ""
	}
	return *v.lanes[0].subscriptions[0].receiver.account.Load()
}

// size is the memory that grows with what is published, and so counts towards history.bytes.
func (v *view) size() int {
	size := cap(v.out.chunk)
	if v.encoded != nil {
		for _, w := range v.encoded {
			size += cap(w.chunk)
		}
	}
	if v.window != nil {
		size += v.window.Size()
	}
	if v.snapshot != nil {
		size += v.snapshot.size()
	}
	return size
}
