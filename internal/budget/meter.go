// Package budget spends the budgets that a policy describes, in one process or
// across replicas, and puts what is left into the words that clients read.
//
// Lock order: a Hold, shards by rising index, then the exchange's mutex.
package budget

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// A Meter holds what has been spent. It is safe for concurrent use. It keeps no
// policy: each call brings one, so a reload or a change of tier applies at once.
type Meter struct {
	table    table
	leases   leases
	exchange *exchange // nil unless budgets are shared
}

// NewMeter returns a meter with every budget full.
func NewMeter() *Meter {
	return &Meter{table: table{seed: maphash.MakeSeed()}, leases: leases{byID: map[string]lease{}}}
}

// A Result is the outcome of a charge.
type Result struct {
	// Status is of the budget that refused for longest, or else the one with
	// the least left. It is zero if no budget applied.
	Status
	// RetryAfter is zero unless the charge was refused.
	RetryAfter time.Duration
	// Hold is what Begin or Take took from standing budgets. The caller releases it when the operation ends.
	Hold *Hold

	budget *policy.Budget
	fullAt int64
	// oversize says that the weight is more than the budget can ever have.
	oversize bool
}

// Metered reports whether there is a Status to show.
func (r Result) Metered() bool { return r.budget != nil && r.budget.Report != policy.ReportNever }

// Refused reports whether the operation must not go ahead.
func (r Result) Refused() bool { return r.RetryAfter > 0 }

// Charge takes an operation's weight from each of its budgets, or from none.
// If a shared budget is nearly spent, it waits for one round trip to the other
// replicas, and never longer than confirmTimeout. The operation ends at once:
// it needs room in its standing budgets, and keeps none.
func (m *Meter) Charge(now time.Time, caller *Caller, op policy.Operation, items int) Result {
	result := m.Take(now, caller, op, items)
	result.Hold.Release()
	result.Hold = nil
	return result
}

// Take is Charge for an operation that lasts until the result's Hold is released.
func (m *Meter) Take(now time.Time, caller *Caller, op policy.Operation, items int) Result {
	result, pending := m.Begin(now, caller, op, items)
	if pending != nil {
		return pending.Settle()
	}
	return result
}

// Begin is Take without the wait, so that several charges can share one round
// trip. If it returns a Pending, the result holds only if that settles unrefused.
func (m *Meter) Begin(now time.Time, caller *Caller, op policy.Operation, items int) (Result, *Pending) {
	if op.Free() {
		return Result{}, nil
	}
	var room [policy.MaxBudgets]draw
	draws := caller.plan(&room, op, items)
	locked := m.table.open(draws, now.UnixNano())
	result := m.refusal(draws)
	if result.Refused() {
		m.table.close(draws, locked)
		return result, nil
	}
	for i := range draws {
		draws[i].debit(draws[i].tokens)
	}
	claims := m.exchange.announce(draws)
	result = tightest(draws)
	result.Hold = m.holdOf(draws)
	m.table.close(draws, locked)
	if claims != nil {
		return result, &Pending{m, slices.Clone(draws), claims, result.Hold, now, time.Now()}
	}
	return result, nil
}

// Check answers as Charge would, but debits nothing. A refusal still counts towards a penalty.
func (m *Meter) Check(now time.Time, caller *Caller, op policy.Operation, items int) Result {
	var room [policy.MaxBudgets]draw
	draws := caller.plan(&room, op, items)
	defer m.table.close(draws, m.table.open(draws, now.UnixNano()))
	if result := m.refusal(draws); result.Refused() {
		return result
	}
	return tightest(draws)
}

// Surcharge debits each of an operation's budgets after the fact. It cannot be
// refused, and may leave a budget in debt by up to its capacity.
func (m *Meter) Surcharge(now time.Time, caller *Caller, op policy.Operation, tokens int) Result {
	var room [policy.MaxBudgets]draw
	draws := caller.plan(&room, op, 0)
	defer m.table.close(draws, m.table.open(draws, now.UnixNano()))
	for i := range draws {
		d := &draws[i]
		if amount := min(float64(tokens), d.capacity, 2*d.capacity-d.tally.used); amount > 0 && !d.key.Standing {
			d.debit(amount)
			m.exchange.report(d, record{Tokens: amount})
		}
	}
	return tightest(draws)
}

// Refund gives back what Charge has just taken, for an operation that the broker then could not perform.
func (m *Meter) Refund(now time.Time, caller *Caller, op policy.Operation, items int) {
	var room [policy.MaxBudgets]draw
	draws := caller.plan(&room, op, items)
	defer m.table.close(draws, m.table.open(draws, now.UnixNano()))
	for i := range draws {
		m.giveBack(&draws[i])
	}
}

// giveBack undoes a draw's debit. That of a standing budget belongs to its Hold.
func (m *Meter) giveBack(d *draw) {
	if d.tokens > 0 && !d.key.Standing {
		d.tally.used = max(0, d.tally.used-d.tokens)
		m.exchange.report(d, record{Tokens: -d.tokens})
	}
}

// Forget drops the state of scopes whose budgets are full again, and returns
// how many are still held.
func (m *Meter) Forget(now time.Time) int {
	return m.table.forget(now, m.exchange.hasPeer)
}

// ForgetEvery calls Forget on the real clock until stop is called.
func (m *Meter) ForgetEvery(period time.Duration) (stop func()) {
	ticker, done := time.NewTicker(period), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				m.Forget(time.Now())
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}

func (d *draw) debit(tokens float64) {
	if tokens > 0 {
		d.tally.used += tokens
		d.tally.rate = d.rate
		if d.key.Standing {
			d.tally.own += tokens
		}
	}
}

// refusal returns the longest wait among draws that do not fit, and starts or extends their penalties.
func (m *Meter) refusal(draws []draw) (result Result) {
	for i := range draws {
		if d := &draws[i]; d.tokens > 0 && d.tally.wait(d.tokens, d.capacity) > 0 {
			m.refuse(d, &result)
		}
	}
	return result
}

func (m *Meter) refuse(d *draw, result *Result) {
	if d.penalty != 0 {
		before := d.tally.penaltyEnd
		d.tally.penaltyEnd = d.tally.at + int64(d.penalty)
		// A flood of refusals must not become a flood of messages.
		if step := int64(100 * time.Millisecond); d.tally.penaltyEnd/step != before/step {
			m.exchange.report(d, record{Penalty: d.penalty})
		}
	}
	wait, oversize := max(d.tally.wait(d.tokens, d.capacity), 1), d.tokens > d.capacity
	if d.key.Standing {
		wait = holdRetry
	}
	if oversize && !result.oversize || oversize == result.oversize && wait > result.RetryAfter {
		*result = Result{Status: d.status(), RetryAfter: wait, budget: d.budget, oversize: oversize}
	}
}

// tightest describes the budget with the least left, of those that a success may show.
func tightest(draws []draw) Result {
	var least *draw
	for i := range draws {
		if d := &draws[i]; d.budget.ShownOnSuccess() && (least == nil || d.remaining() < least.remaining()) {
			least = d
		}
	}
	if least == nil {
		return Result{}
	}
	return Result{Status: least.status(), budget: least.budget, fullAt: least.tally.at + int64(least.tally.wait(least.capacity, least.capacity))}
}
