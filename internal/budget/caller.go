package budget

import (
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// A Caller is who an operation is charged to. A budget whose scope needs a field
// that is empty does not apply, except as resolve says for IP and Market.
type Caller struct {
	Policy  *policy.Policy
	Tier    *policy.Tier
	Account string
	Key     string
	// KeyRate is the requests a second that the key was created with, or 0.
	KeyRate int
	IP      string
	Socket  string
	Market  string
}

// A key names a tally. Scope is the kind of ID that Owner is, so that a key, a
// member and an account of the same name stay apart.
type key struct {
	Budget string       `json:"b"`
	Scope  policy.Scope `json:"s"`
	Owner  string       `json:"o,omitempty"`
	Market string       `json:"m,omitempty"`
	// Standing marks a budget that holds, so that a reload cannot mix it with a rate of the same name.
	Standing bool `json:"standing,omitempty"`
}

// shared reports whether the tally is kept on every replica.
func (k *key) shared() bool {
	return k.Scope != policy.ScopeSocket && k.Scope != policy.ScopeProcess
}

// A draw is an operation's weight in one tally.
type draw struct {
	key    key
	budget *policy.Budget
	size
	tokens float64
	shard  uint8
	// While the shard is locked, tally is a working copy of held, which is nil for a full budget.
	tally tally
	held  *tally
}

// A size is a policy.Size in the units of a tally. A bucket has a rate, and a fixed window has a window.
type size struct {
	capacity, rate  float64
	window, penalty time.Duration
}

func sizeOf(s *policy.Size) size {
	return size{float64(s.Capacity), s.Refill.PerSecond(), time.Duration(s.Window), time.Duration(s.Penalty)}
}

// resolve finds the tally and size that a budget has for the caller, and reports whether it applies.
func (c *Caller) resolve(b *policy.Budget, d *draw) bool {
	d.key, d.budget, d.size = key{Budget: b.Name, Scope: b.Scope, Standing: b.Holds != ""}, b, sizeOf(&b.Size)
	if b.Scope.ByMarket() {
		// Calls that name no market share one tally.
		d.key.Market = c.Market
	}
	switch b.Scope {
	case policy.ScopeProcess:
		return true
	case policy.ScopeSocket:
		d.key.Owner = c.Socket
	case policy.ScopeAccount, policy.ScopeAccountMarket:
		d.key.Owner = c.Account
	case policy.ScopeMember:
		var listed bool
		if d.key.Owner, listed = c.Policy.Member(c.Account); !listed {
			d.key.Scope, d.key.Owner = policy.ScopeAccount, c.Account
		}
	case policy.ScopeKey, policy.ScopeKeyOrAccount:
		d.key.Owner = c.Key
		if c.Key == "" && b.Scope == policy.ScopeKeyOrAccount {
			d.key.Scope, d.key.Owner = policy.ScopeAccount, c.Account
		} else if b.KeyRate && c.KeyRate > 0 {
			d.capacity, d.rate, d.window = float64(c.KeyRate), float64(c.KeyRate), 0
		}
	case policy.ScopeIP, policy.ScopeIPMarket:
		d.key.Owner = c.IP
		if c.IP == "" && b.Unresolved.Capacity != 0 {
			d.key.Budget, d.size = b.Unresolved.Pool, sizeOf(&b.Unresolved.Size)
			return b.Unresolved.Capacity != policy.Unlimited && (c.Account == "" || !b.Unresolved.ExemptAccounts)
		}
		// Strangers with no known IP share one tally. Accounts are not made to.
		return c.IP != "" || c.Account == ""
	}
	return d.key.Owner != ""
}

// plan fills room with what op takes from each budget that applies.
func (c *Caller) plan(room *[policy.MaxBudgets]draw, op policy.Operation, items int) []draw {
	n := 0
	for i := range op.Parts {
		part, d := &op.Parts[i], &room[n]
		if budget := c.Tier.Budget(part.Budget); budget == nil || !c.resolve(budget, d) || redundant(budget, &d.key) {
			continue
		}
		// A tier may send two parts to one budget.
		first := 0
		for room[first].key != d.key {
			first++
		}
		n, d = max(n, first+1), &room[first]
		d.tokens += float64(part.Weight.Of(items))
		if !d.budget.RefuseOversize && !d.key.Standing {
			d.tokens = min(d.tokens, d.capacity)
		}
	}
	return room[:n]
}
