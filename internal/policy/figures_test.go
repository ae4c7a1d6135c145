package policy

import (
	"testing"
	"time"
)

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	const refused = 0
	for text, want := range map[string]time.Duration{
		"7d": 168 * time.Hour, "1d12h": 36 * time.Hour, "2 Days": 48 * time.Hour, "1 hour": time.Hour,
		"10min": 10 * time.Minute, "30 seconds\n": 30 * time.Second, "5msec": 5 * time.Millisecond,
		"1M": refused, "1 month": refused, "-1d": refused, "d": refused, "1d5": refused, "999999d": refused, "60": refused,
	} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestRatesAsVenuesWriteThem(t *testing.T) {
	for text, want := range map[string]float64{"20/sec": 20, "600 / min": 10, "172800/day": 2, "30/2s": 15, "20/M": 0, "20/": 0} {
		var rate Rate
		if err := rate.Set(text); rate.PerSecond() != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v, %v", text, rate, err)
		}
	}
}
