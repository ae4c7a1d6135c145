package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// MaxKinds is the most tiers, and the most budgets, in a policy.
const MaxKinds = 256

// A Problem is a setting that cannot be used. Path is its keys, joined by dots.
type Problem struct {
	Path  string
	Cause string
}

// Problems collects what is wrong with a config.
type Problems []Problem

// Require adds a problem unless ok, and returns ok.
func (ps *Problems) Require(ok bool, path, format string, args ...any) bool {
	if !ok {
		*ps = append(*ps, Problem{path, fmt.Sprintf(format, args...)})
	}
	return ok
}

// Compile checks a policy that has just been read, and builds its indexes.
// The policy may be used only if there are no problems.
func (p *Policy) Compile() Problems {
	var ps Problems
	// Each tier gets a copy of each budget.
	if !ps.Require(len(p.Budgets) <= MaxKinds, "budgets", "more than %d budgets", MaxKinds) {
		return ps
	}
	p.compileTiers(&ps)
	p.compileChannels(&ps)
	p.compileMarkets(&ps)
	p.compileMembers(&ps)
	p.compileBudgets(&ps)
	p.compileOperations(&ps)
	p.Answers.check(&ps)
	return ps
}

// RequireTier returns the tier's name as the policy spells it, or adds a problem.
func (p *Policy) RequireTier(ps *Problems, path, name string) string {
	tier, ok := p.Tier(name)
	if !ps.Require(ok, path, "%q is not a tier; the tiers are %s", name, listed(p.Tiers)) {
		return name
	}
	return tier.Name
}

func (p *Policy) compileTiers(ps *Problems) {
	for _, name := range sorted(p.Tiers) {
		tier, path := p.Tiers[name], "tiers."+name
		tier.Name = name
		ps.Require(ValidWord(name), path, "bad name: %s", WordRule)
		missing := map[string]Limit{
			"sockets": tier.Sockets, "subscriptions": tier.Subscriptions, "account_subscriptions": tier.AccountSubscriptions, "frame_rate": tier.FrameRate,
		}
		maps.DeleteFunc(missing, func(_ string, given Limit) bool { return given != 0 })
		ps.Require(len(missing) == 0, path, "a new tier needs %s (the tiers are %s)", listed(missing), listed(p.Tiers))
	}
	if ps.Require(p.DefaultTier != "", "default_tier", "is missing: name one of the tiers (%s)", listed(p.Tiers)) {
		p.DefaultTier = p.RequireTier(ps, "default_tier", p.DefaultTier)
	}
}

func (p *Policy) compileMarkets(ps *Problems) {
	p.markets = make(map[string]bool, len(p.Markets))
	for i, market := range p.Markets {
		ps.Require(ValidMarket(market), fmt.Sprintf("markets.%d", i), "%q is not a market: %s", market, MarketRule)
		p.markets[market] = true
	}
	for _, group := range sorted(p.MarketGroups) {
		path := "market_groups." + group
		ps.Require(ValidMarket(group), path, "bad name: %s", MarketRule)
		ps.Require(!p.markets[group], path, "is also the name of a market")
		ps.Require(len(p.MarketGroups[group]) > 0, path, "has no markets")
		for i, market := range p.MarketGroups[group] {
			_, nested := p.MarketGroups[market]
			ps.Require(ValidMarket(market) && p.HasMarket(market) && !nested, fmt.Sprintf("%s.%d", path, i), "%q is not a market", market)
		}
	}
}

func sorted[V any](m map[string]V) []string {
	return slices.Sorted(maps.Keys(m))
}

// listed names a map's keys for a message, if the message is ever made.
func listed[V any](m map[string]V) fmt.Stringer { return keyList[V](m) }

type keyList[V any] map[string]V

func (m keyList[V]) String() string {
	const most = 12
	names := sorted(m)
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		names = append(names[:most], "…")
	}
	return strings.Join(names, ", ")
}
