package budget

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// Status is what is left of one budget.
type Status = frames.BudgetStatus

func (d *draw) status() Status {
	perSecond := d.rate
	if d.window != 0 {
		perSecond = d.capacity / d.window.Seconds()
	}
	status := Status{
		Bucket:          d.key.Budget,
		Capacity:        int(d.capacity),
		RefillPerMinute: math.Round(perSecond*60e9) / 1e9,
		Remaining:       d.remaining(),
	}
	if !d.key.Standing {
		status.FullAfterMS = millis(d.tally.wait(d.capacity, d.capacity))
	}
	return status
}

func (d *draw) remaining() int {
	if d.tally.at < d.tally.penaltyEnd {
		return 0
	}
	return int(max(0, d.capacity-d.tally.spent()+epsilon))
}

// millis rounds up, so that a client that waits this long has waited enough.
func millis(d time.Duration) int64 {
	return int64((d + time.Millisecond - 1) / time.Millisecond)
}

// Usage is a Status, with the rest of what describes its budget.
type Usage struct {
	Status
	Scope     policy.Scope `json:"scope"`
	Holds     policy.Holds `json:"holds,omitempty"`
	KeyID     string       `json:"key_id,omitempty"`
	Market    string       `json:"market,omitempty"`
	WindowMS  int64        `json:"window_ms,omitempty"`
	PenaltyMS int64        `json:"penalty_ms,omitempty"`
}

// Usage reports the budgets that op charges the caller, and changes nothing.
func (m *Meter) Usage(now time.Time, caller *Caller, op policy.Operation) []Usage {
	draws := caller.plan(new([policy.MaxBudgets]draw), op, 0)
	defer m.table.close(nil, m.table.open(draws, now.UnixNano()))
	usage := make([]Usage, len(draws))
	for i := range draws {
		d := &draws[i]
		usage[i] = Usage{Status: d.status(), Scope: d.budget.Scope, Holds: d.budget.Holds, Market: d.key.Market, WindowMS: millis(d.window), PenaltyMS: millis(d.penalty)}
		if d.key.Scope == policy.ScopeKey || d.key.Scope == policy.ScopeKeyOrAccount {
			usage[i].KeyID = d.key.Owner
		}
	}
	return usage
}

// Overview reports every budget that binds the caller. One that is per market
// is listed with no market, and again for each market where some of it is spent.
func (m *Meter) Overview(now time.Time, caller *Caller) []Usage {
	usage := []Usage{}
	for _, name := range caller.Policy.BudgetsOf(caller.Tier) {
		op := policy.Operation{Parts: []policy.Part{{Budget: name}}}
		for _, d := range caller.plan(new([policy.MaxBudgets]draw), op, 0) {
			inMarket := *caller
			for _, inMarket.Market = range m.marketsOf(&d) {
				usage = append(usage, m.Usage(now, &inMarket, op)...)
			}
		}
	}
	slices.SortStableFunc(usage, func(a, b Usage) int { return cmp.Compare(a.Bucket, b.Bucket) })
	return usage
}

// marketsOf looks in one shard only: an owner's tallies are all in the same one.
func (m *Meter) marketsOf(d *draw) []string {
	const most = 256
	markets := map[string]bool{"": true}
	if d.budget.Scope.ByMarket() {
		s := &m.table.shards[m.table.shardOf(&d.key)]
		s.Lock()
		for k := range s.tallies {
			if k.Owner == d.key.Owner && k.Budget == d.key.Budget && len(markets) <= most {
				markets[k.Market] = true
			}
		}
		s.Unlock()
	}
	return slices.Sorted(maps.Keys(markets))
}
