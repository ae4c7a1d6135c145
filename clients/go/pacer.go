package wsbroker

import "time"

// freeRestores is half of the time in which the broker lets restores past the frame rate.
const freeRestores = 5 * time.Second

// A pacer keeps a socket within its frame rate. It saves up half of the broker's burst.
type pacer struct {
	rate, credit        float64
	creditAt, freeUntil time.Time
}

func newPacer(now time.Time, rate float64) pacer {
	rate = min(rate, 1e9) // so that +Inf can stand for unlimited
	return pacer{rate: rate, credit: rate, creditAt: now, freeUntil: now.Add(freeRestores)}
}

// spend takes one frame's credit, or says how long until there is enough.
func (p *pacer) spend(now time.Time, restores bool) time.Duration {
	if restores && now.Before(p.freeUntil) {
		return 0
	}
	p.credit, p.creditAt = min(max(1, p.rate), p.credit+now.Sub(p.creditAt).Seconds()*p.rate), now
	if p.credit < 1 {
		return max(time.Millisecond, time.Duration((1-p.credit)/p.rate*float64(time.Second)))
	}
	p.credit--
	return 0
}

// slowDown follows a refusal. The broker sends one, and drops further frames silently.
func (p *pacer) slowDown(now time.Time, retryAfter time.Duration) {
	*p = pacer{rate: max(1, min(p.rate/2, 1/retryAfter.Seconds())), creditAt: now}
}
