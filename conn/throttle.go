package conn

import (
	"net/netip"
	"sync"
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// throttle gives each IP a bucket that holds one second of upgrade attempts.
// A bucket is the time at which it will be full again. That is never more than
// a second away, so two generations of a second each forget nothing that matters.
type throttle struct {
	mu             sync.Mutex
	current, older map[netip.Prefix]time.Time
	rotated        time.Time
}

// take charges one attempt, or returns how long to wait.
func (t *throttle) take(address Address, perSecond policy.Limit, now time.Time) time.Duration {
	if perSecond == policy.Unlimited {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.rotated) >= time.Second {
		t.current, t.older, t.rotated = make(map[netip.Prefix]time.Time), t.current, now
	}
	fullAt, found := t.current[address.bucket()]
	if !found {
		fullAt = t.older[address.bucket()]
	}
	debt := max(0, fullAt.Sub(now)) + time.Second/time.Duration(perSecond)
	if debt > time.Second {
		return debt - time.Second
	}
	t.current[address.bucket()] = now.Add(debt)
	return 0
}
