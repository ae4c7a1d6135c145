package load

import (
	"context"
	"math"
	"time"
)

// A schedule is something that is done at a rate.
type schedule struct {
	rate  float64
	burst Burst
	act   func(due time.Time) error
	// due is the seconds from the start to the next time.
	due float64
}

// keepSchedules acts until ctx ends or an act fails. It is open-loop: each act is due at a fixed time whatever
// became of the others, and is told that time, so a stall is charged to everything that it delays.
func keepSchedules(ctx context.Context, start time.Time, schedules []schedule) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C:
		}
		now, next := time.Since(start).Seconds(), math.Inf(1)
		for i := range schedules {
			s := &schedules[i]
			if s.rate == 0 {
				continue
			}
			for batch := 1; s.due < now; batch++ {
				elapsed := seconds(s.due)
				if err := s.act(start.Add(elapsed)); err != nil {
					return err
				}
				s.due += 1 / (s.rate * s.burst.factor(elapsed))
				if batch%1024 == 0 && ctx.Err() != nil {
					return nil
				}
			}
			next = min(next, s.due)
		}
		timer.Reset(max(time.Until(start.Add(seconds(next))), tick))
	}
}

// seconds stops at about thirty years, well short of overflow.
func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }
