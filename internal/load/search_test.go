package load

import (
	"testing"
	"time"
)

// searchModel searches a server that passes up to its capacity, and has faults beyond it.
func searchModel(t *testing.T, f *Fleet, capacity float64, beyond Faults) *Result {
	t.Helper()
	result, err := f.search(t.Context(), 1000, 1.25, func(Step) {}, func(rate float64) (*Result, error) {
		r := &Result{Rate: rate, Seconds: 2, Shape: Shape{1, 1, 1, payloadSize}}
		if rate > capacity {
			r.Latency.P99, r.Faults, r.Generator.Bottleneck = 500, beyond, true
		}
		r.judge(Plan{MaxP99: 100 * time.Millisecond})
		return r, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestSearchFindsTheCapacity(t *testing.T) {
	for _, capacity := range []float64{20, 990, 1000, 1700, 60_000} {
		got := searchModel(t, &Fleet{}, capacity, Faults{})
		if !got.Passed() || got.Rate > capacity || got.Rate < capacity/searchPrecision || !got.Generator.Bottleneck {
			t.Errorf("capacity %v: found %+v", capacity, got)
		}
	}
	if got := searchModel(t, &Fleet{}, 0, Faults{}); got.Passed() {
		t.Errorf("no rate can pass, but found %v", got.Rate)
	}
}

func TestSearchDoesNotHideASilentGap(t *testing.T) {
	if got := searchModel(t, &Fleet{}, 1700, Faults{SilentGaps: 1}); got.Passed() {
		t.Errorf("passed at %v, though a higher rate had a silent gap", got.Rate)
	}
	if got := searchModel(t, &Fleet{target: Target{Lossy: true}}, 1700, Faults{SilentGaps: 1}); !got.Passed() {
		t.Errorf("a lossy server failed: %v", got.Failures)
	}
}
