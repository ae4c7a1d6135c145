package conn

import "time"

// rateWindow is the shortest span over which a rate is taken.
const rateWindow = time.Second

// traffic counts a socket's metered frames, and keeps two samples from which to tell its current rates.
type traffic struct {
	frames, dropped uint64
	older, newer    sample
}

type sample struct {
	at           time.Duration
	sent, frames uint64
}

// rates returns bytes sent and frames received, each a second, since an earlier call. The heartbeat
// calls it too, so the span is at most a ping interval, and a second or two for one who keeps asking.
func (t *traffic) rates(age time.Duration, sent uint64) (bytes, frames float64) {
	if age-t.newer.at >= rateWindow {
		t.older, t.newer = t.newer, sample{age, sent, t.frames}
	}
	seconds := max(rateWindow, age-t.older.at).Seconds()
	return float64(sent-t.older.sent) / seconds, float64(t.frames-t.older.frames) / seconds
}
