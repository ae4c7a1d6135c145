package conn

import (
	"testing"
	"time"
)

func TestADrainFitsItsPeriodAndHonoursItsWarning(t *testing.T) {
	for _, period := range []time.Duration{0, 100 * ms, 20 * time.Second} {
		for _, n := range [][2]int{{0, 1}, {1, 0}, {3, 3}, {100_000, 0}, {0, 100_000}, {100_000, 5}, {5, 100_000}} {
			plan := planDrain(n[0], n[1], period)
			if last := plan.closeAt(n[0] + n[1] - 1); last > period {
				t.Errorf("%v in %s: the last closes at %s", n, period, last)
			}
			if first := plan.closeAt(n[0]); n[1] > 0 && first < min(drainWarning, period/2) {
				t.Errorf("%v in %s: the first that was warned closes at %s", n, period, first)
			}
			if n[0] > 0 && plan.closeAt(0) != 0 {
				t.Errorf("%v in %s: the drain starts late", n, period)
			}
		}
	}
}
