package conn

import (
	"testing"
	"time"
)

func TestRatesAreOfTheLastFewSeconds(t *testing.T) {
	var counts traffic
	for _, step := range []struct {
		age              time.Duration
		sent, frames     uint64
		bytes, frameRate float64
	}{
		{100 * ms, 50, 1, 50, 1},
		{10 * time.Second, 1000, 20, 100, 2},
		{12 * time.Second, 1000, 20, 0, 0},
		{12500 * ms, 1500, 25, 200, 2},
	} {
		counts.frames = step.frames
		if bytes, frames := counts.rates(step.age, step.sent); bytes != step.bytes || frames != step.frameRate {
			t.Errorf("%+v: got %v and %v", step, bytes, frames)
		}
	}
}
