// Package heaplimit keeps Go's collector from doubling the memory that history takes.
package heaplimit

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	period = 250 * time.Millisecond
	// allowance is what the runtime may hold beyond 1.25 times history.bytes. It leaves
	// room, within the documented 192 MiB, for the program's text and for overshoot.
	allowance = 128 << 20
	// minHeadroom keeps the collector from running without pause when live memory is past the limit anyway.
	minHeadroom = 32 << 20
)

// Follow sets the runtime's soft memory limit, unless GOMEMLIMIT has. The limit
// rises when sockets need more, and then stays a quarter above what is live.
func Follow(historyBytes int64) (stop func()) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		var spare releaser
		for {
			spare.check()
			live := inUse()
			debug.SetMemoryLimit(max(historyBytes+historyBytes/4+allowance, live+max(live/4, minHeadroom)))
			select {
			case <-stopping:
				return
			case <-ticker.C:
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// inUse is the memory that no collection would free.
func inUse() (bytes int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/metadata/other:bytes"},
		{Name: "/memory/classes/metadata/mspan/inuse:bytes"}, {Name: "/memory/classes/other:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples {
		bytes += int64(sample.Value.Uint64())
	}
	return bytes
}
