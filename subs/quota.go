package subs

import (
	"context"
	"errors"
	"fmt"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/ledger"
)

// quota is a socket's share of its account's subscription ceiling.
type quota struct {
	seat ledger.Seat
	// Both last until settle.
	prepaid     int
	unreachable bool // so that requests which came together do not each wait out the timeout
}

func (q *quota) take(n int, rules Rules) *frames.Error {
	if n <= q.prepaid {
		q.prepaid -= n
		return nil
	}
	err := q.reserve(n-q.prepaid, rules)
	var full *ledger.LimitError
	switch {
	case errors.As(err, &full):
		return overCeiling(string(full.Scope), full.Held, full.Limit, n-q.prepaid)
	case err != nil:
		return frames.Errorf(frames.AdmissionUnavailable, "%v; try again shortly", ledger.ErrUnavailable)
	}
	q.prepaid = 0
	return nil
}

func overCeiling(scope string, held, ceiling, asked int) *frames.Error {
	refusal := frames.Errorf(frames.SubscriptionLimit, "the %s holds %d of %d", scope, held, ceiling).In(scope)
	if asked > 1 {
		refusal.Message += fmt.Sprintf(", and asked for %d more", asked)
	}
	return refusal
}

// prepay may fail. The requests are then decided one at a time.
func (q *quota) prepay(n int, rules Rules) {
	if q.reserve(n, rules) == nil {
		q.prepaid += n
	}
}

func (q *quota) reserve(n int, rules Rules) error {
	if q.unreachable {
		return ledger.ErrUnavailable
	}
	err := q.seat.Reserve(context.Background(), n, int(rules.Tier.AccountSubscriptions))
	q.unreachable = errors.Is(err, ledger.ErrUnavailable)
	return err
}

func (q *quota) giveBack(n int) {
	if n > 0 {
		q.seat.Release(n)
	}
}

func (q *quota) settle() {
	q.giveBack(q.prepaid)
	q.prepaid, q.unreachable = 0, false
}
