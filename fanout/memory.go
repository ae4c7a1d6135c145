package fanout

import (
	"sync/atomic"
	"unsafe"
)

const (
	// streamOverhead is a stream's own memory, with its share of the shard's maps.
	streamOverhead = int(unsafe.Sizeof(stream{})) + 112
	// viewOverhead is a view with one subscriber.
	viewOverhead = int(unsafe.Sizeof(view{})+unsafe.Sizeof(lane{})+unsafe.Sizeof(subscription{})) + 64
	// maxBacklog bounds the messages that wait for the shards and the sweepers. Past it the feed stops reading.
	maxBacklog = 8 << 20
	// maxHeldBack bounds the messages that wait, in all streams, for a lower number.
	maxHeldBack = 16 << 20
	// minFingerprints is how many of a stream's messages are recognised when repeated, however short its history.
	minFingerprints = 64
)

// memory is what the streams hold in all.
type memory struct {
	// bytes counts towards history.bytes.
	bytes, heldBack atomic.Int64
	streams, vacant atomic.Int64
	forgotten       forgottenStreams
}

// measure brings the hub's totals up to date after a stream changed.
func (st *stream) measure() {
	h := st.shard.hub
	size, vacant := 0, len(st.views) == 0 && !st.removed
	if !st.removed {
		size = st.history.size() + st.order.Size() + st.kind.size()
	}
	for _, v := range st.views {
		size += v.size()
	}
	if st.named == 0 && !st.removed { // otherwise it is part of the cost of a subscription
		size += st.overhead() + len(st.views)*viewOverhead
	}
	if size != st.size {
		if h.memory.bytes.Add(int64(size-st.size)) > int64(h.limits.Bytes) && size > st.size {
			signal(h.janitor.wake)
		}
		st.size = size
	}
	if vacant != st.countedVacant {
		if st.countedVacant = vacant; !vacant {
			h.memory.vacant.Add(-1)
		} else if h.memory.vacant.Add(1) > int64(h.limits.Streams) {
			signal(h.janitor.wake)
		}
	}
	if held := st.order.HeldBytes(); held != st.heldBytes {
		h.memory.heldBack.Add(int64(held - st.heldBytes))
		st.heldBytes = held
	}
}

func (st *stream) overhead() int {
	size := streamOverhead + len(st.key.Market) + len(st.key.Account)
	if st.key.Market != "" {
		size += len(st.prefix)
	}
	if st.trouble != nil {
		size += int(unsafe.Sizeof(trouble{})) + len(st.trouble.last.detail)
	}
	return size
}

// stayWithinMemory has ingest do the janitor's work when that has fallen behind.
func (h *Hub) stayWithinMemory() {
	if limit := int64(h.limits.Bytes); h.memory.bytes.Load() > limit+limit/32+4<<20 {
		h.trim()
	}
}

func (h *Hub) backlogged() bool {
	var waiting int64
	for i := range h.shards {
		waiting += h.shards[i].backlog.Load() + h.sweepers[i].backlog.Load()
	}
	return waiting > maxBacklog
}

// forgottenStreams is a Bloom filter of the streams that were evicted after they had events.
// A false positive costs only a needless out_of_sync.
type forgottenStreams [1 << 15]atomic.Uint64

func (f *forgottenStreams) place(hash uint64) (*atomic.Uint64, uint64) {
	return &f[hash>>12%uint64(len(f))], 1<<(hash%64) | 1<<(hash>>6%64)
}

func (f *forgottenStreams) add(hash uint64) {
	word, mask := f.place(hash)
	word.Or(mask)
}

func (f *forgottenStreams) mayHold(hash uint64) bool {
	word, mask := f.place(hash)
	return word.Load()&mask == mask
}
