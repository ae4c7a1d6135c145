package frames

import (
	"math"
	"time"
)

// A Rate is what a socket may send.
type Rate struct {
	// PerSecond is math.MaxInt for a tier that is exempt.
	PerSecond int
	// Burst and FloodDrops are multiples of PerSecond.
	Burst       int
	FloodDrops  int
	FloodWindow time.Duration
}

// A Verdict says what to do with a frame.
type Verdict int

// The verdicts of a Meter.
const (
	Pass Verdict = iota
	// Warn is the first drop of a window, which the client is told of.
	Warn
	Drop
	Flood
)

// A Meter is one socket's token bucket. Time is the socket's age, and the zero Meter is full.
type Meter struct {
	// spent is the share of the bucket in use, so that it keeps its meaning when the tier changes.
	spent     float64
	updated   time.Duration
	drops     int
	windowEnd time.Duration
}

// slack absorbs rounding, so that a burst of exactly the capacity passes.
const slack = 1e-9

// Take charges one frame.
func (m *Meter) Take(age time.Duration, rate Rate) Verdict {
	if rate.PerSecond == math.MaxInt {
		return Pass
	}
	m.refill(age, rate)
	if cost := rate.cost(); m.spent+cost <= 1+slack {
		m.spent += cost
		return Pass
	}
	if age >= m.windowEnd {
		m.drops, m.windowEnd = 0, age+rate.FloodWindow
	}
	m.drops++
	switch {
	case m.drops > rate.FloodDrops*rate.PerSecond:
		return Flood
	case m.drops == 1:
		return Warn
	default:
		return Drop
	}
}

// Wait returns how long after the last Take the next frame will pass.
func (m *Meter) Wait(rate Rate) time.Duration {
	return time.Duration((m.spent + rate.cost() - 1) * float64(rate.Burst) * float64(time.Second))
}

// Used returns the share of the bucket that is spent.
func (m Meter) Used(age time.Duration, rate Rate) float64 {
	m.refill(age, rate)
	return min(max(m.spent, 0), 1)
}

// Excuse refills past the capacity for a span in which the broker did not
// read. Frames that a client paced meanwhile are about to arrive all at once.
func (m *Meter) Excuse(from, to time.Duration, rate Rate) {
	m.refill(from, rate)
	credit := rate.share(to - from)
	// Credit does not pile up over many short pauses.
	m.spent = max(m.spent-credit, min(m.spent, -credit))
	m.updated = to
}

func (m *Meter) refill(age time.Duration, rate Rate) {
	if m.spent > 0 {
		m.spent = max(0, m.spent-rate.share(age-m.updated))
	}
	m.updated = age
}

func (r Rate) cost() float64 { return 1 / (float64(r.PerSecond) * float64(r.Burst)) }

func (r Rate) share(elapsed time.Duration) float64 { return elapsed.Seconds() / float64(r.Burst) }
