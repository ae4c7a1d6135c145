package heaplimit

import (
	"testing"
	"time"
)

func TestMemoryIsReleasedOnceAStormIsOver(t *testing.T) {
	const mib = 1 << 20
	var r releaser
	start := time.Now()
	for _, step := range []struct {
		what                  string
		at                    time.Duration
		allocated, live, held uint64
		want                  bool
	}{
		{"a storm", 0, 100 * mib, 30 * mib, 60 * mib, false},
		{"quiet after it", time.Second, 100 * mib, 30 * mib, 60 * mib, true},
		{"too soon again", 2 * time.Second, 100 * mib, 30 * mib, 60 * mib, false},
		{"little to gain", time.Hour, 100 * mib, 30 * mib, 34 * mib, false},
		{"little beside a large heap", time.Hour, 100 * mib, 800 * mib, 850 * mib, false},
	} {
		if got := r.due(start.Add(step.at), step.allocated, step.live, step.held); got != step.want {
			t.Errorf("%s: got %v", step.what, got)
		}
	}
}
