package wsbroker

import (
	"math"
	"testing"
	"time"
)

// sendable counts the frames that a pacer lets through in a span of time.
func sendable(p *pacer, from time.Time, span time.Duration, restores bool) (sent int) {
	for now := from; now.Sub(from) <= span && sent < 1000; {
		wait := p.spend(now, restores)
		if now = now.Add(wait); wait == 0 {
			sent++
		}
	}
	return sent
}

func TestPacer(t *testing.T) {
	start := time.Unix(0, 0)
	const span = 2050 * time.Millisecond
	for name, c := range map[string]struct {
		rate       float64
		after      time.Duration
		restores   bool
		retryAfter time.Duration
		want       int
	}{
		"a second's worth, then the rate": {rate: 10, want: 30},
		"idling saves no more":            {rate: 10, after: time.Hour, want: 30},
		"early restores are free":         {rate: 10, restores: true, want: 1000},
		"late restores are not":           {rate: 10, after: freeRestores, restores: true, want: 30},
		"unlimited":                       {rate: math.Inf(1), want: 1000},
		"a refusal halves the rate":       {rate: 10, restores: true, retryAfter: time.Millisecond, want: 10},
		"or shows a lower one":            {rate: 10, retryAfter: 500 * time.Millisecond, want: 4},
	} {
		p := newPacer(start, c.rate)
		if c.retryAfter > 0 {
			p.slowDown(start, c.retryAfter)
		}
		if got := sendable(&p, start.Add(c.after), span, c.restores); got != c.want {
			t.Errorf("%s: %d frames, want %d", name, got, c.want)
		}
	}
}
