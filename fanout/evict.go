package fanout

import (
	"math"
	"math/bits"
	"time"
)

// minShare is the history that a stream keeps until every vacant stream without a value has gone.
const minShare = 2 << 10

// trim brings the hub within history.streams and history.bytes. It goes a tenth
// below a limit, which keeps a full hub from being trimmed at every event.
func (h *Hub) trim() {
	h.janitor.trimming.Lock()
	defer h.janitor.trimming.Unlock()
	now := h.now()

	if limit := int64(h.limits.Streams); h.memory.vacant.Load() > limit {
		excess := func() int64 { return h.memory.vacant.Load() - (limit - limit/10) }
		h.evict(excess, func(st *stream) (int, int) { return st.evictionRank(now), 1 })
	}
	limit := int64(h.limits.Bytes)
	if h.memory.bytes.Load() <= limit {
		return
	}
	excess := func() int64 { return h.memory.bytes.Load() - (limit - limit/10) }
	vacantUpTo := func(class int) func(*stream) (int, int) {
		return func(st *stream) (int, int) {
			if rank := st.evictionRank(now); rank < (class+1)*scaleSteps {
				return rank, st.size
			}
			return kept, 0
		}
	}
	// Values go last: an event only serves a resume, a value serves every new subscriber.
	h.evict(excess, vacantUpTo(madeUp))
	h.shorten(excess, minShare)
	h.evict(excess, vacantUpTo(watchedEvents))
	h.shedWildcards(excess, now, h.limits.Age)
	h.shorten(excess, 0)
	if h.memory.bytes.Load() > limit {
		h.evict(excess, vacantUpTo(watchedValue))
		h.shedWildcards(excess, now, 0)
		h.evict(excess, func(st *stream) (int, int) {
			if !st.kind.holdsValue(st) {
				return kept, 0
			}
			return scaleSteps - 1 - scale(st.size), st.size
		})
	}
}

// shedWildcards evicts streams that only wildcards hold, and that have been quiet for minQuiet, from the quietest.
// A wildcard counts as a few subscriptions, and would otherwise keep every market that was ever published.
func (h *Hub) shedWildcards(excess func() int64, now, minQuiet time.Duration) {
	if len(h.wildcards.list()) == 0 {
		return
	}
	weigh := func(st *stream) (int, int) {
		quiet := max(0, now-st.touched)
		if st.named > 0 || len(st.views) == 0 || quiet < minQuiet {
			return kept, 0
		}
		return scaleSteps - 1 - scale(int(quiet.Milliseconds())), st.size
	}
	marked := false
	h.visitLowest(excess(), weigh, func(st *stream) {
		st.shedding.Store(true)
		h.memory.forgotten.add(h.hash(st.key))
		marked = true
	})
	if marked {
		for _, w := range h.wildcards.list() {
			w.shed()
		}
	}
}

// The classes of vacant streams, in the order in which they are evicted.
const (
	madeUp = iota // any client can make these, by naming markets that do not exist
	unwatchedEvents
	watchedEvents
	unwatchedValue
	watchedValue
	classCount

	kept = classCount * scaleSteps
)

// evictionRank orders streams by class, and within one from the longest idle.
func (st *stream) evictionRank(now time.Duration) int {
	class := unwatchedEvents
	switch {
	case len(st.views) > 0:
		return kept
	case !st.published && st.key.Market != "":
		class = madeUp
	case st.kind.holdsValue(st):
		class = unwatchedValue
	}
	if st.watched && class != madeUp {
		class++
	}
	return class*scaleSteps + scaleSteps - 1 - scale(int(max(0, now-st.touched).Milliseconds()))
}

func (h *Hub) evict(excess func() int64, weigh func(*stream) (rank, weight int)) {
	h.visitLowest(excess(), weigh, (*stream).evict)
}

// visitLowest visits the streams of the lowest ranks, until their weights add up to total. One pass
// weighs the ranks and another visits, so nothing is sorted, and no list is kept up at each event.
func (h *Hub) visitLowest(total int64, weigh func(*stream) (rank, weight int), visit func(*stream)) {
	if total <= 0 {
		return
	}
	var weights [kept + 1]int64
	h.eachStream(func(st *stream) {
		rank, weight := weigh(st)
		weights[rank] += int64(weight)
	})
	// All of the ranks below cutoff go, and of cutoff itself, partial.
	cutoff, partial := 0, total
	for ; cutoff < kept && weights[cutoff] < partial; cutoff++ {
		partial -= weights[cutoff]
	}
	if cutoff == kept && partial == total {
		return
	}
	h.eachStream(func(st *stream) {
		rank, weight := weigh(st)
		if rank == kept || rank > cutoff || rank == cutoff && partial <= 0 {
			return
		}
		if rank == cutoff {
			partial -= int64(weight)
		}
		visit(st)
	})
}

func (st *stream) evict() {
	st.shard.hub.metrics.Evictions.Inc()
	switch {
	case len(st.views) == 0:
		st.shard.remove(st)
		return
	case st.valueEvents() > 0:
		for _, v := range st.views {
			v.flushEarly()
		}
		st.history = history{} // subscribers have the value, and need none to follow the next
	default:
		st.shard.tick()
		st.shard.hub.noisy.Warn().Stringer("stream", st.key).Msg("dropped a book or a table that has subscribers; raise history.bytes")
		st.lose(fault{cause: gapEvicted, detail: "history.bytes is too small for the values that have subscribers"})
	}
	st.measure()
}

// shorten trims the longest histories first, so that a busy market cannot push out a quiet account's fills.
func (h *Hub) shorten(excess func() int64, floor int) {
	if excess() <= 0 {
		return
	}
	var streams, bytes [scaleSteps]int64
	h.eachStream(func(st *stream) {
		size := st.replayBytes()
		streams[scale(size)]++
		bytes[scale(size)] += int64(size)
	})
	// Find the share that, if no stream kept more, would free the excess.
	share, need := math.MaxInt, excess()
	var longer, held int64
	for step := scaleSteps - 1; step >= 0 && share > floor; step-- {
		if longer, held = longer+streams[step], held+bytes[step]; longer == 0 {
			continue
		}
		if share = int(max(0, held-need) / longer); scale(share) >= step {
			break
		}
		share = math.MaxInt
	}
	if share == math.MaxInt {
		return
	}
	share = max(share, floor)
	h.eachStream(func(st *stream) {
		if st.replayBytes() <= share {
			return
		}
		for _, v := range st.views {
			v.freeChunks()
		}
		st.history.dropWhile(st.valueEvents(), func(heldEvent) bool { return st.replayBytes() > share })
		if st.history.compact(); st.replayBytes() > share || st.history.count <= st.valueEvents() {
			st.order.Forget(max(1, st.history.count))
		}
		st.measure()
	})
}

// replayBytes is the memory that serves only resumes and the spotting of repeats.
func (st *stream) replayBytes() int {
	size := st.history.size()
	if st.valueEvents() > 0 && st.history.count > 0 {
		size -= len(st.history.last())
	}
	if st.history.count <= st.valueEvents() {
		size += st.order.Size()
	}
	return size
}

const scaleSteps = 4 * 48

// scale is a logarithm with four steps to each doubling.
func scale(n int) int {
	if n < 4 {
		return n
	}
	shift := bits.Len(uint(n)) - 3
	return min(4*shift+n>>shift, scaleSteps-1)
}
