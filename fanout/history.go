package fanout

import (
	"slices"
	"time"
	"unsafe"
)

const (
	// maxChunkSize is the largest size that Go's allocator serves from its per-core caches.
	maxChunkSize = 32 << 10
	// maxSharedFrame is the largest frame that shares a chunk, which bounds what a chunk can waste.
	maxSharedFrame = maxChunkSize / 4
)

// A chunkWriter lays frames end to end, so that a run of them is one slice. Bytes never
// change once written, which lets sockets keep references to them with no lock and no count.
type chunkWriter struct {
	chunk []byte
	born  time.Duration
}

// reserve makes room, and returns the chunk that it had to close, if any. Chunks grow while
// they fill within a second, so a busy stream makes long runs and a quiet one wastes no memory.
func (w *chunkWriter) reserve(need int, now time.Duration) (closed []byte) {
	if cap(w.chunk)-len(w.chunk) >= need {
		return nil
	}
	size := cap(w.chunk) / 2
	if now-w.born < time.Second {
		size = cap(w.chunk) * 2
	}
	if need > maxSharedFrame {
		size = need
	}
	closed = w.chunk
	w.chunk, w.born = slices.Grow([]byte(nil), max(need, min(size, maxChunkSize))), now
	return closed
}

// commit takes the chunk after a frame has been appended to it, and returns the frame.
func (w *chunkWriter) commit(extended []byte) []byte {
	start := len(w.chunk)
	w.chunk = extended
	return extended[start:]
}

// history is a stream's newest events, encoded: one entry for each number. Its
// index holds no pointer, so the collector's work does not grow with the events.
type history struct {
	chunkWriter
	closed [][]byte // the chunks before the open one, oldest first
	// dropped is how much of the oldest chunk is no longer held.
	dropped, closedBytes int

	index        []heldEvent // a ring
	first, count int
}

type heldEvent struct {
	size uint32 // 0 for a number that had no frame
	// arrived is in milliseconds, and wraps round.
	arrived uint32
}

func (e heldEvent) age(now time.Duration) time.Duration {
	return time.Duration(int32(uint32(now.Milliseconds())-e.arrived)) * time.Millisecond
}

// room returns the open chunk, with room for need more bytes. Append one frame to it, or none, and push the result.
func (h *history) room(need int, now time.Duration) []byte {
	if closed := h.reserve(need, now); closed != nil {
		h.closed, h.closedBytes = append(h.closed, closed), h.closedBytes+cap(closed)
		h.releaseChunks()
	}
	return h.chunk
}

func (h *history) push(extended []byte, arrived time.Duration, capacity int) (frame []byte) {
	frame = h.commit(extended)
	if h.count >= capacity {
		h.dropOldest()
	}
	if h.count == len(h.index) {
		h.resize(min(capacity, max(1, 2*h.count)))
	}
	h.count++
	*h.at(h.count - 1) = heldEvent{uint32(len(frame)), uint32(arrived.Milliseconds())}
	return frame
}

// at returns the i-th oldest event.
func (h *history) at(i int) *heldEvent {
	if i += h.first; i >= len(h.index) {
		i -= len(h.index)
	}
	return &h.index[i]
}

func (h *history) resize(size int) {
	index := make([]heldEvent, size)
	for i := range h.count {
		index[i] = *h.at(i)
	}
	h.index, h.first = index, 0
}

func (h *history) dropOldest() {
	h.dropped += int(h.at(0).size)
	if h.first, h.count = h.first+1, h.count-1; h.first == len(h.index) {
		h.first = 0
	}
	h.releaseChunks()
}

func (h *history) releaseChunks() {
	for len(h.closed) > 0 && h.dropped >= len(h.closed[0]) {
		h.dropped, h.closedBytes = h.dropped-len(h.closed[0]), h.closedBytes-cap(h.closed[0])
		h.closed[0], h.closed = nil, h.closed[1:]
	}
}

// dropWhile drops the oldest events, but not the newest keep, and gives back the memory that held them.
func (h *history) dropWhile(keep int, unwanted func(oldest heldEvent) bool) {
	for h.count > keep && unwanted(*h.at(0)) {
		h.dropOldest()
	}
	if h.count == 0 {
		*h = history{}
	} else if h.count <= len(h.index)/4 {
		h.resize(h.count)
	}
}

// compact frees the chunk around a last event, which as a state value may be kept for ever.
func (h *history) compact() {
	if h.count == 1 && (len(h.closed) > 0 || cap(h.chunk) > int(h.at(0).size)*5/4+128) {
		*h = history{chunkWriter: chunkWriter{chunk: slices.Clone(h.last())}, index: []heldEvent{*h.at(0)}, count: 1}
	}
}

// last returns the newest event, which must have a frame.
func (h *history) last() []byte { return h.chunk[len(h.chunk)-int(h.at(h.count-1).size):] }

// newest returns the last n events in as few slices as possible.
func (h *history) newest(n int) (runs [][]byte) {
	wanted := 0
	for i := h.count - n; i < h.count; i++ {
		wanted += int(h.at(i).size)
	}
	for i, chunk := len(h.closed), h.chunk; wanted > 0; {
		if taken := min(wanted, len(chunk)); taken > 0 {
			runs, wanted = append(runs, chunk[len(chunk)-taken:]), wanted-taken
		}
		if i--; i >= 0 {
			chunk = h.closed[i]
		}
	}
	slices.Reverse(runs)
	return runs
}

// each visits the last n events, oldest first.
func (h *history) each(n int, visit func(frame []byte, event heldEvent)) {
	runs := h.newest(n)
	for i := h.count - n; i < h.count; i++ {
		var frame []byte
		if size := h.at(i).size; size > 0 {
			if frame, runs[0] = runs[0][:size], runs[0][size:]; len(runs[0]) == 0 {
				runs = runs[1:]
			}
		}
		visit(frame, *h.at(i))
	}
}

// size is the memory that history keeps alive.
func (h *history) size() int {
	return h.closedBytes + cap(h.chunk) + 2*len(h.closed)*int(unsafe.Sizeof(h.chunk)) + len(h.index)*int(unsafe.Sizeof(heldEvent{}))
}
