package policy

import (
	"maps"
	"slices"
)

// Prices lists what each operation of an account costs on a tier, by the budgets
// that the tier really spends. A subscribe is listed as "subscribe CHANNEL".
func (p *Policy) Prices(tier *Tier) map[string]Cost {
	prices := map[string]Cost{}
	add := func(name string, cost Cost) {
		prices[name] = Cost{}
		for _, named := range sorted(cost) {
			if budget := tier.Budget(named); budget != nil {
				weight, other := cost[named], prices[name][budget.Name]
				weight.Base += other.Base
				prices[name][budget.Name] = weight
			}
		}
	}
	add("upgrade", p.Costs.Upgrade)
	add("unsubscribe", p.Costs.Unsubscribe)
	for channel := range p.Channels {
		cost, own := p.Costs.SubscribeTo[channel]
		if !own {
			cost = p.Costs.Subscribe
		}
		add("subscribe "+channel, cost)
	}
	for name, cost := range p.Costs.Requests {
		add(name, cost)
	}
	for name, command := range p.Commands {
		add(name, command.Cost)
	}
	return prices
}

// BudgetsOf names the budgets that an account on a tier can spend.
func (p *Policy) BudgetsOf(tier *Tier) []string {
	var names []string
	for _, cost := range p.Prices(tier) {
		names = slices.AppendSeq(names, maps.Keys(cost))
	}
	for _, part := range p.Subscription().Parts {
		if budget := tier.Budget(part.Budget); budget != nil {
			names = append(names, budget.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
