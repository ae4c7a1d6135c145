package heaplimit

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// quietBytes is the most that a quiet process allocates in a period.
	quietBytes = 512 << 10
	// worthReleasing is the least spare memory that is worth a collection.
	worthReleasing = 8 << 20
	releaseEvery   = time.Minute
)

// A releaser hands back to the system what a storm of upgrades left behind. A process that
// then goes quiet would otherwise keep about as much garbage as its sockets use, for minutes.
type releaser struct {
	allocated uint64
	released  time.Time
}

// check is called once a period.
func (r *releaser) check() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	held := samples[2].Value.Uint64() + samples[3].Value.Uint64()
	if r.due(time.Now(), allocated, live, held) {
		debug.FreeOSMemory()
	}
}

// due takes the bytes allocated so far, those live at the last collection, and those that the heap holds.
func (r *releaser) due(now time.Time, allocated, live, held uint64) bool {
	quiet := allocated-r.allocated < quietBytes
	r.allocated = allocated
	if !quiet || held < live+max(live/8, worthReleasing) || now.Sub(r.released) < releaseEvery {
		return false
	}
	r.released = now
	return true
}
