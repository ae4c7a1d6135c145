package policy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"
)

// A Scope says who shares a budget.
type Scope string

// The scopes of a budget.
const (
	ScopeAccount       Scope = "account"
	ScopeMember        Scope = "member"
	ScopeAccountMarket Scope = "account_market"
	ScopeKeyOrAccount  Scope = "key_or_account"
	ScopeKey           Scope = "key"
	ScopeSocket        Scope = "socket"
	ScopeIP            Scope = "ip"
	ScopeIPMarket      Scope = "ip_market"
	ScopeProcess       Scope = "process"
)

// scopes is in the order of preference for reporting one of two equally tight budgets.
var scopes = []Scope{
	ScopeAccount, ScopeMember, ScopeAccountMarket, ScopeKeyOrAccount, ScopeKey, ScopeSocket, ScopeIP, ScopeIPMarket, ScopeProcess,
}

// ByIP reports whether the scope tells callers apart by their address.
func (s Scope) ByIP() bool { return s == ScopeIP || s == ScopeIPMarket }

// ByMarket reports whether the scope has a budget for each market.
func (s Scope) ByMarket() bool { return s == ScopeAccountMarket || s == ScopeIPMarket }

// Size is a token bucket if it has a Refill, and a fixed window if it has a Window.
type Size struct {
	Capacity Limit  `yaml:"capacity,omitempty"`
	Refill   Rate   `yaml:"refill,omitempty"`
	Window   Period `yaml:"window,omitempty"`
	// Penalty is how long the budget refuses everything after each attempt to overdraw it.
	Penalty Period `yaml:"penalty,omitempty"`
}

// PerSecond returns the tokens a second that the size sustains.
func (s Size) PerSecond() float64 {
	if s.Window != 0 {
		return float64(s.Capacity) / time.Duration(s.Window).Seconds()
	}
	return s.Refill.PerSecond()
}

// with returns s, changed by the figures that other gives.
func (s Size) with(other Size) Size {
	if other.Window != 0 || other.Refill != (Rate{}) {
		s.Window, s.Refill = other.Window, other.Refill
	}
	s.Capacity = cmp.Or(other.Capacity, s.Capacity)
	s.Penalty = cmp.Or(other.Penalty, s.Penalty)
	return s
}

func (s Size) fault() string {
	switch {
	case s.Capacity == Unlimited:
		return ""
	case s.Capacity == 0:
		return "needs a capacity"
	case s.Window == 0 && s.Refill == Rate{}:
		return "needs a refill (a token bucket) or a window (a fixed window)"
	case s.Window != 0 && s.Refill != Rate{}:
		return "has both a refill and a window: set one of them to null"
	case float64(s.Capacity)/s.PerSecond() > MaxPeriod.Seconds()+1:
		return "takes more than 31 days to refill"
	}
	return ""
}

// Holds says what a standing budget counts. Such a budget never refills: it bounds what is held at once.
type Holds string

// What a budget can hold.
const (
	HoldsCalls         Holds = "calls"
	HoldsSubscriptions Holds = "subscriptions"
)

// A Budget is an allowance that operations spend.
type Budget struct {
	Name  string `yaml:"-"`
	Scope Scope  `yaml:"scope"`
	Size  `yaml:",inline"`
	Holds Holds `yaml:"holds,omitempty"`
	// AccountCeilings sizes a budget of subscriptions that has no capacity, in multiples of the tier's account_subscriptions.
	AccountCeilings Count      `yaml:"account_ceilings,omitempty"`
	Unresolved      Unresolved `yaml:"unresolved,omitempty"`
	// KeyRate lets the request rate that an API key was created with replace the size.
	KeyRate bool `yaml:"key_rate,omitempty"`
	// RefuseOversize refuses a weight above the capacity, which is otherwise charged as the capacity.
	RefuseOversize bool   `yaml:"refuse_oversize,omitempty"`
	Report         Report `yaml:"report,omitempty"`
	// ProblemType makes the refusal that a gateway relays a problem document (RFC 9457) of this type.
	ProblemType string `yaml:"problem_type,omitempty"`

	// Set on a tier's copy. FromTier says that Capacity comes from AccountCeilings.
	FromTier bool     `yaml:"-"`
	Answers  *Answers `yaml:"-"`
}

// Unresolved describes the one budget that callers with no known IP share.
type Unresolved struct {
	Size `yaml:",inline"`
	// Pool names it. Budgets that give the same name share it. The default is the budget's own.
	Pool string `yaml:"pool,omitempty"`
	// ExemptAccounts leaves it to callers with no account.
	ExemptAccounts bool `yaml:"exempt_accounts,omitempty"`
}

// faultOf says what is wrong with a size that the budget is given, if anything is.
func (b *Budget) faultOf(s Size) string {
	switch {
	case b.Holds == "" || s.Capacity == 0:
		return s.fault()
	case s != Size{Capacity: s.Capacity}:
		return "holds " + string(b.Holds) + ", so it has a capacity and no refill, window or penalty"
	}
	return ""
}

// A TierBudget is how a tier departs from a budget: other figures, or another budget altogether.
type TierBudget struct {
	Size `yaml:",inline"`
	Use  string `yaml:"use,omitempty"`
}

// SetShorthand reads "unlimited".
func (t *TierBudget) SetShorthand(text string) error {
	if !strings.EqualFold(text, "unlimited") {
		return errors.New(`want "unlimited", or figures such as {capacity: 20, refill: 20/s}`)
	}
	*t = TierBudget{Size: Size{Capacity: Unlimited}}
	return nil
}

// Budget returns what the tier spends where an operation names a budget, or nil if it is exempt.
func (t *Tier) Budget(name string) *Budget {
	return t.budgets[name]
}

// Member returns the member that an account belongs to, if any.
func (p *Policy) Member(account string) (string, bool) {
	member, ok := p.memberOf[account]
	return member, ok
}

// HasKeyRate reports whether an API key's own request rate has any effect.
func (p *Policy) HasKeyRate() bool {
	for _, budget := range p.Budgets {
		if budget.KeyRate {
			return true
		}
	}
	return false
}

func (p *Policy) requireBudget(ps *Problems, path, name string) bool {
	_, ok := p.Budgets[name]
	return ps.Require(ok, path, "%q is not a budget; the budgets are %s", name, listed(p.Budgets))
}

func (p *Policy) compileBudgets(ps *Problems) {
	for _, name := range sorted(p.Budgets) {
		budget, path := p.Budgets[name], "budgets."+name
		budget.Scope, budget.Holds = lower(budget.Scope), lower(budget.Holds)
		budget.compileReport(ps, path)
		p.Budgets[name] = budget
		ps.Require(ValidWord(name), path, "bad name: %s", WordRule)
		ps.Require(slices.Contains([]Holds{"", HoldsCalls, HoldsSubscriptions}, budget.Holds), path+".holds", "want calls or subscriptions")
		ps.Require(budget.AccountCeilings == 0 || budget.Holds == HoldsSubscriptions, path+".account_ceilings", "needs holds: subscriptions")
		ps.Require(budget.Holds == "" || !budget.KeyRate, path+".key_rate", "is a rate, and the budget holds %s", budget.Holds)
		ps.Require(budget.Holds != HoldsSubscriptions || !budget.Scope.ByMarket(), path+".scope", "subscriptions are not counted by market")
		ps.Require(budget.Unresolved.Pool == "" || ValidWord(budget.Unresolved.Pool), path+".unresolved.pool", "bad name: %s", WordRule)
		ps.Require(slices.Contains(scopes, budget.Scope), path+".scope", "want one of %v (the budgets are %s)", scopes, listed(p.Budgets))
		ps.Require(!budget.KeyRate || budget.Scope == ScopeKey || budget.Scope == ScopeKeyOrAccount, path+".key_rate", "needs the scope key or key_or_account")
		ps.Require(budget.Unresolved == Unresolved{} || budget.Scope.ByIP(), path+".unresolved", "needs the scope ip or ip_market")
		// A budget with no figures takes them from each tier.
		if fault := budget.faultOf(budget.Size); budget.Capacity != 0 {
			ps.Require(fault == "", path, "%s", fault)
		}
	}
	if len(*ps) == 0 {
		for _, name := range sorted(p.Tiers) {
			p.compileTierBudgets(ps, p.Tiers[name])
		}
	}
}

func (p *Policy) compileTierBudgets(ps *Problems, tier *Tier) {
	prefix := "tiers." + tier.Name + ".budgets."
	tier.budgets = map[string]*Budget{}
	for _, name := range sorted(p.Budgets) {
		budget := p.Budgets[name]
		budget.Name, budget.Size = name, budget.with(tier.Budgets[name].Size)
		budget.Answers = &p.Answers
		if budget.AccountCeilings != 0 && budget.Capacity == 0 {
			budget.Capacity, budget.FromTier = tier.AccountSubscriptions, true
			if budget.Capacity != Unlimited {
				budget.Capacity *= Limit(budget.AccountCeilings)
			}
		}
		if tier.Budgets[name].Use != "" || budget.Capacity == Unlimited {
			continue
		}
		fault := budget.faultOf(budget.Size)
		ps.Require(fault == "", prefix+name, "%s, here or in budgets.%s", fault, name)
		if budget.Unresolved != (Unresolved{}) {
			budget.Unresolved.Size, budget.Unresolved.Pool = budget.with(budget.Unresolved.Size), cmp.Or(budget.Unresolved.Pool, name)
			fault := budget.faultOf(budget.Unresolved.Size)
			ps.Require(fault == "", "budgets."+name+".unresolved", "%s", fault)
		}
		tier.budgets[name] = &budget
	}
	for _, name := range sorted(tier.Budgets) {
		own, path := tier.Budgets[name], prefix+name
		if p.requireBudget(ps, path, name) && own.Use != "" && p.requireBudget(ps, path+".use", own.Use) {
			ps.Require(own.Size == Size{}, path, "has figures and also uses %s: set use to null, or size that budget", own.Use)
			ps.Require(tier.Budgets[own.Use].Use == "", path+".use", "%s itself uses another budget", own.Use)
			ps.Require(p.Budgets[name].Holds == p.Budgets[own.Use].Holds, path+".use", "%s and %s differ in what they hold", name, own.Use)
			tier.budgets[name] = tier.budgets[own.Use]
		}
	}
}

func (p *Policy) compileMembers(ps *Problems) {
	p.memberOf = map[string]string{}
	for _, member := range sorted(p.Members) {
		path := "members." + member
		ps.Require(validName(member, MaxAccountLength), path, "bad name: want 1 to %d %s", MaxAccountLength, NameAlphabet)
		for _, name := range p.Members[member] {
			account, ok := CanonicalAccount(name)
			ps.Require(ok, path, "%q is not an account: want 1 to %d %s", name, MaxAccountLength, NameAlphabet)
			ps.Require(cmp.Or(p.memberOf[account], member) == member, path, "%s already belongs to %s", name, p.memberOf[account])
			p.memberOf[account] = member
		}
	}
}
