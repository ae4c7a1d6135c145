package conn

import (
	"testing"
	"time"
)

func TestThrottle(t *testing.T) {
	var th throttle
	start, client, other := time.Now(), ParseAddress("192.0.2.1"), ParseAddress("192.0.2.2")
	drain := func(address Address, at time.Duration) (passed int, wait time.Duration) {
		for wait == 0 {
			passed++
			wait = th.take(address, 50, start.Add(at))
		}
		return passed - 1, wait
	}
	for _, step := range []struct {
		address Address
		at      time.Duration
		want    int
	}{
		{client, 0, 50},
		{other, 0, 50},
		{client, 900 * time.Millisecond, 45},
		{client, 1100 * time.Millisecond, 10}, // across a change of generation
		{client, time.Minute, 50},
	} {
		if passed, wait := drain(step.address, step.at); passed != step.want || wait != 20*time.Millisecond {
			t.Errorf("at %v, %d passed and the wait is %v; want %d and 20ms", step.at, passed, wait, step.want)
		}
	}
	if held := len(th.current) + len(th.older); held > 2 {
		t.Errorf("%d buckets are held for one active client", held)
	}
}
