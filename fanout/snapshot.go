package fanout

import (
	"sync"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/book"
)

const (
	// largeSnapshot is the size from which a snapshot is worth reusing after the book has moved on.
	largeSnapshot = 128 << 10
	// snapshotLife bounds that reuse.
	snapshotLife = time.Second
)

// A snapshot is a view's book at one number, shared by all who join about then.
// It is encoded once, by the first who needs it, with no lock of the hub's held.
type snapshot struct {
	plain func() []byte
	bytes int
	forms [formCount]struct {
		once  sync.Once
		frame []byte
	}

	// Guarded by the shard's mu.
	taken time.Duration
	ready [formCount]bool
	// tail is the frames that the view has sent since.
	tail      [][]byte
	tailBytes int
}

func newSnapshot(prefix frames.EventPrefix, seq uint64, copied *book.Book, now time.Duration) *snapshot {
	return &snapshot{plain: sync.OnceValue(func() []byte { return encodeSnapshot(prefix, seq, copied) }), bytes: copied.SnapshotSize(), taken: now}
}

func encodeSnapshot(prefix frames.EventPrefix, seq uint64, b *book.Book) []byte {
	payload := b.AppendSnapshot(make([]byte, 0, b.SnapshotSize()))
	return prefix.Append(make([]byte, 0, prefix.MaxSize(payload)), seq, payload)
}

func (s *snapshot) frame(f form, key Key, prefix frames.EventPrefix) []byte {
	encoded := &s.forms[f]
	encoded.once.Do(func() { encoded.frame = f.encode(key, prefix, s.plain()) })
	return encoded.frame
}

func (s *snapshot) size() int { return s.bytes + s.tailBytes }

func (s *snapshot) reusable(now time.Duration) bool {
	return len(s.tail) == 0 || s.bytes >= largeSnapshot && s.tailBytes < s.bytes/4 && now-s.taken < snapshotLife
}

// hasSnapshot reports whether the one that is held can serve a new subscriber.
func (v *view) hasSnapshot() bool {
	return v.snapshot != nil && (v.joining > 0 || v.snapshot.reusable(v.stream.shard.now))
}

func (v *view) extendSnapshot(frame []byte) {
	s := v.snapshot
	s.tail, s.tailBytes = appendRun(s.tail, frame), s.tailBytes+len(frame)
	if !v.hasSnapshot() {
		v.snapshot = nil
	}
}

func appendRun(runs [][]byte, frame []byte) [][]byte {
	if last := len(runs) - 1; last >= 0 {
		if merged, ok := frames.Merge(runs[last], frame); ok {
			runs[last] = merged
			return runs
		}
	}
	return append(runs, frame)
}
