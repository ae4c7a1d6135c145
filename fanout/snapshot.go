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
	// freshSnapshots is how many a view makes in a row before it reuses one. So only a crowd gets one that is behind.
	freshSnapshots = 4
)

// A snapshot is a view's book at one number, shared by all who join about then.
// It is encoded once, by the first who needs it, with no lock of the hub's held.
type snapshot struct {
	plain func() []byte
	bytes int
	// crowded is whether it may be reused after the book has moved on.
	crowded bool
	seq     uint64
	forms   [formCount]struct {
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

// takeSnapshot replaces the view's snapshot with one of a copy of its book.
func (v *view) takeSnapshot(copied *book.Book) {
	prefix, seq, now := v.stream.prefix, v.seq, v.stream.shard.now
	if now-v.snapshotAt > 2*snapshotLife {
		v.snapshotsInARow = 0
	}
	v.snapshotAt, v.snapshotsInARow = now, v.snapshotsInARow+1
	v.snapshot = &snapshot{
		plain: sync.OnceValue(func() []byte { return encodeSnapshot(prefix, seq, copied) }),
		bytes: copied.SnapshotSize(), crowded: v.snapshotsInARow > freshSnapshots, seq: seq, taken: now,
	}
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
	return len(s.tail) == 0 || s.crowded && s.bytes >= largeSnapshot && s.tailBytes < s.bytes/4 && now-s.taken < snapshotLife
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
