package budget

import (
	"context"
	"time"

	"github.com/wsbroker/wsbroker/internal/ledger"
)

// A seat counts a socket's subscriptions against the budgets that hold them, as well as against its account's ceiling.
type seat struct {
	ledger.Seat
	caller func() Caller

	hold   Hold
	count  int // guarded by hold.mu, as is closed
	closed bool
}

// Seat wraps a socket's seat if the policy has budgets that hold subscriptions.
// caller is asked at each Reserve, so that a reload or a change of tier applies.
func (m *Meter) Seat(inner ledger.Seat, caller func() Caller) ledger.Seat {
	if caller().Policy.Subscription().Free() {
		return inner
	}
	return &seat{Seat: inner, caller: caller, hold: Hold{meter: m, tokens: map[key]float64{}}}
}

func (s *seat) Reserve(ctx context.Context, n, limit int) error {
	if err := s.Seat.Reserve(ctx, n, limit); err != nil || n == 0 {
		return err
	}
	caller := s.caller()
	result := s.hold.meter.Take(time.Now(), &caller, caller.Policy.Subscription(), n)
	if result.Refused() {
		s.Seat.Release(n)
		return &ledger.LimitError{Scope: ledger.Scope(result.budget.Scope), Held: result.Capacity - result.Remaining, Limit: result.Capacity}
	}
	s.hold.mu.Lock()
	defer s.hold.mu.Unlock()
	if result.Hold != nil {
		for k, tokens := range result.Hold.tokens {
			s.hold.tokens[k] += tokens
		}
	}
	if s.count += n; s.closed {
		s.hold.trim(0)
	}
	return nil
}

func (s *seat) Release(n int) {
	s.hold.mu.Lock()
	s.count = max(s.count-n, 0)
	s.hold.trim(float64(s.count))
	s.hold.mu.Unlock()
	s.Seat.Release(n)
}

func (s *seat) Close() {
	s.hold.mu.Lock()
	s.closed = true
	s.hold.trim(0)
	s.hold.mu.Unlock()
	s.Seat.Close()
}
