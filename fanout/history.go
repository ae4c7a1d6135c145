package fanout

import (
	"bytes"
	"time"
	"unsafe"

	"github.com/wsbroker/wsbroker/frames"
)

// maxChunkSize is the largest size that Go's allocator serves from its per-core caches.
const maxChunkSize = 32 << 10

// history is a stream's newest events, encoded. They lie end to end in chunks,
// so that a run of them is one slice. Bytes never change once written, which
// lets sockets keep references to them with no lock and no count.
type history struct {
	chunk     []byte
	chunkBorn time.Duration

	ring         []heldEvent
	first, count int
	frameBytes   int
	// base is the number before the first event of this unbroken run, held or not.
	base uint64
}

type heldEvent struct {
	frame   []byte
	arrived time.Duration
}

// encode writes an event's frame. Chunks grow while they fill within a second,
// so a busy stream makes long runs and a quiet one wastes no memory.
func (h *history) encode(prefix frames.EventPrefix, seq uint64, payload []byte, now time.Duration) []byte {
	if need := prefix.MaxSize(payload); cap(h.chunk)-len(h.chunk) < need {
		size := cap(h.chunk) / 2
		if now-h.chunkBorn < time.Second {
			size = cap(h.chunk) * 2
		}
		h.chunk, h.chunkBorn = make([]byte, 0, max(need, min(size, maxChunkSize))), now
	}
	start := len(h.chunk)
	h.chunk = prefix.Append(h.chunk, seq, payload)
	return h.chunk[start:]
}

func (h *history) push(frame []byte, arrived time.Duration, capacity int) {
	if h.count >= capacity {
		h.dropOldest()
	}
	if h.count == len(h.ring) {
		h.resize(min(capacity, max(1, 2*h.count)))
	}
	h.count++
	*h.at(h.count - 1) = heldEvent{frame, arrived}
	h.frameBytes += len(frame)
}

// at returns the i-th oldest event.
func (h *history) at(i int) *heldEvent { return &h.ring[(h.first+i)%len(h.ring)] }

func (h *history) resize(size int) {
	ring := make([]heldEvent, size)
	for i := range h.count {
		ring[i] = *h.at(i)
	}
	h.ring, h.first = ring, 0
}

func (h *history) dropOldest() {
	h.frameBytes -= len(h.at(0).frame)
	*h.at(0) = heldEvent{}
	h.first, h.count = (h.first+1)%len(h.ring), h.count-1
}

// dropWhile drops the oldest events, and gives back the memory that held them.
func (h *history) dropWhile(unwanted func(oldest heldEvent) bool) {
	for h.count > 0 && unwanted(*h.at(0)) {
		h.dropOldest()
	}
	if h.count == 0 {
		*h = history{}
	} else if h.count < len(h.ring)/4 {
		h.resize(h.count)
	}
}

// detach frees the chunk around a state value, which may be kept for ever.
func (h *history) detach() {
	if h.count == 1 && h.chunk != nil {
		h.at(0).frame, h.chunk = bytes.Clone(h.at(0).frame), nil
	}
}

// newest returns the last n events in as few slices as possible.
func (h *history) newest(n int) [][]byte {
	var runs [][]byte
	for i := h.count - n; i < h.count; i++ {
		if last := len(runs) - 1; last >= 0 {
			if merged, ok := frames.Merge(runs[last], h.at(i).frame); ok {
				runs[last] = merged
				continue
			}
		}
		runs = append(runs, h.at(i).frame)
	}
	return runs
}

// size counts the open chunk in full, which stands for the slack at both ends of what is held.
func (h *history) size() int {
	return h.frameBytes + cap(h.chunk) + len(h.ring)*int(unsafe.Sizeof(heldEvent{}))
}
