package frames

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/internal/seeded"
)

func rateOf(perSecond int) Rate {
	return Rate{PerSecond: perSecond, Burst: 2, FloodDrops: 10, FloodWindow: 10 * time.Second}
}

func TestMeter(t *testing.T) {
	type step struct {
		at     time.Duration
		frames int
		want   Verdict
	}
	for name, test := range map[string]struct {
		perSecond int
		steps     []step
	}{
		"a flood":                 {10, []step{{0, 20, Pass}, {0, 1, Warn}, {0, 99, Drop}, {0, 1, Flood}}},
		"a market maker's flood":  {50, []step{{0, 100, Pass}, {0, 1, Warn}, {0, 499, Drop}, {0, 1, Flood}}},
		"a refill":                {10, []step{{0, 20, Pass}, {300 * time.Millisecond, 3, Pass}, {300 * time.Millisecond, 1, Warn}}},
		"no saving past a burst":  {10, []step{{time.Hour, 20, Pass}, {time.Hour, 1, Warn}}},
		"one notice for a window": {10, []step{{0, 20, Pass}, {0, 1, Warn}, {9 * time.Second, 20, Pass}, {9 * time.Second, 99, Drop}, {10 * time.Second, 10, Pass}, {10 * time.Second, 1, Warn}, {10 * time.Second, 99, Drop}}},
		"exempt":                  {math.MaxInt, []step{{0, 10_000, Pass}}},
	} {
		var m Meter
		for i, s := range test.steps {
			for n := range s.frames {
				if got := m.Take(s.at, rateOf(test.perSecond)); got != s.want {
					t.Fatalf("%s: step %d, frame %d: verdict %d, want %d", name, i, n, got, s.want)
				}
			}
		}
	}
}

func TestFramesPacedDuringAPausePass(t *testing.T) {
	var m Meter
	m.Excuse(0, 5*time.Second, rateOf(10))
	passed := 0
	for m.Take(5*time.Second, rateOf(10)) == Pass {
		passed++
	}
	if passed != 20+50 {
		t.Errorf("%d frames passed, want the burst and five seconds' worth", passed)
	}
}

func TestNoSchedulePassesMoreThanTheRateAndWaitingWorks(t *testing.T) {
	seeded.Check(t, 100, func(t *rapid.T) {
		rate := rateOf(rapid.IntRange(1, 60).Draw(t, "rate"))
		var m Meter
		var age time.Duration
		passed := 0
		for _, gap := range rapid.SliceOfN(rapid.IntRange(0, 30), 100, 400).Draw(t, "gaps") {
			age += time.Duration(gap) * time.Millisecond
			if m.Take(age, rate) == Pass {
				passed++
			} else if patient := m; patient.Take(age+m.Wait(rate)+time.Microsecond, rate) != Pass {
				t.Fatalf("waiting %v was not enough", m.Wait(rate))
			}
			if most := float64(rate.PerSecond) * (2 + age.Seconds()); float64(passed) > most+1e-6 {
				t.Fatalf("%d frames passed in %v", passed, age)
			}
		}
	})
}
