package config

import (
	"maps"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// dropOverruled removes the prices of the built-in policy that the file has made void: those in a budget that it
// removes, and those of a name that it makes a command. So a file stays valid when its policy comes to price more calls.
func (c *Config) dropOverruled(builtin string, from origins) {
	inherited := func(path string) bool { return from[path].source == builtin }
	void := func(path, budget string) bool {
		_, exists := c.Budgets[budget]
		return !exists && inherited(path+"."+budget)
	}
	prune := func(path string, cost policy.Cost) {
		maps.DeleteFunc(cost, func(budget string, _ policy.Weight) bool { return void(path, budget) })
	}
	pruneEach := func(path string, costs map[string]policy.Cost) {
		for name, cost := range costs {
			prune(path+"."+name, cost)
		}
	}
	prune("costs.upgrade", c.Costs.Upgrade)
	prune("costs.subscribe", c.Costs.Subscribe)
	prune("costs.unsubscribe", c.Costs.Unsubscribe)
	pruneEach("costs.subscribe_to", c.Costs.SubscribeTo)
	pruneEach("costs.requests", c.Costs.Requests)
	pruneEach("costs.unauthenticated", c.Costs.Unauthenticated)
	for name, command := range c.Commands {
		prune("commands."+name+".cost", command.Cost)
		if inherited("costs.requests." + name) {
			delete(c.Costs.Requests, name)
		}
	}
	for name, tier := range c.Tiers {
		maps.DeleteFunc(tier.Budgets, func(budget string, _ policy.TierBudget) bool { return void("tiers."+name+".budgets", budget) })
	}
}
