package fanout

import (
	"sync"
	"sync/atomic"
	"time"
)

const tidyInterval = 2 * time.Second

type janitor struct {
	wake     chan struct{} // a limit has been passed
	trimming sync.Mutex    // taken before any lock of the hub's
	busiest  atomic.Pointer[[]StreamLoad]
}

func (h *Hub) runJanitor() {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	for last := h.now(); ; {
		select {
		case <-h.stop:
			return
		case <-h.janitor.wake:
		case <-ticker.C:
			now := h.now()
			h.tidy(now - last)
			last = now
		}
		h.trim()
		h.metrics.Streams.Set(float64(h.memory.streams.Load()))
		h.metrics.HistoryBytes.Set(float64(h.memory.bytes.Load()))
	}
}

// tidy applies the limit of age, and takes the streams' rates on its way.
func (h *Hub) tidy(sinceLast time.Duration) {
	now, seconds := h.now(), max(sinceLast, time.Millisecond).Seconds()
	var busiest []StreamLoad
	h.eachStream(func(st *stream) {
		st.shard.now = max(st.shard.now, now)
		st.rate, st.events = float32(float64(st.events)/seconds), 0
		busiest = rank(busiest, st, seconds)
		st.expire()
		// With publishers' numbers, a quiet stream's subscribers may be on another replica.
		dormant := h.publisherSeq && st.order.Newest() != 0
		if len(st.views) == 0 && st.history.count == 0 && !st.kind.holdsValue(st) && !dormant && now-st.touched > h.limits.Age {
			st.shard.remove(st)
		} else {
			st.measure()
		}
	})
	h.janitor.busiest.Store(&busiest)
	h.replays.forgetPaid(now)
	h.refills.forgetIdleAccounts()
}

// expire drops what is past history.age, except a value.
func (st *stream) expire() {
	now, age := st.shard.now, st.shard.hub.limits.Age
	quiet := now - st.lastEvent
	if quiet > age {
		st.order.Forget(1)
	}
	keep := st.valueEvents()
	if keep > 0 {
		age = min(age, stateRepairAge)
	}
	st.history.dropWhile(keep, func(oldest heldEvent) bool { return oldest.age(now) > age || quiet > age })
	if keep > 0 && quiet > tidyInterval {
		st.history.compact()
	}
	for _, v := range st.views {
		if v.snapshot != nil && v.joining == 0 && now-v.snapshot.taken > 2*snapshotLife {
			v.snapshot = nil
		}
		if quiet > tidyInterval {
			v.freeChunks()
		}
	}
}

// valueEvents is how many of history's newest events are the stream's value.
func (st *stream) valueEvents() int {
	if _, isState := st.kind.(stateKind); isState {
		return 1
	}
	return 0
}
