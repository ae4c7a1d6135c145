package policy

import (
	"fmt"
	"slices"
)

// Warnings names settings that load, but are unlikely to be meant. anonymous is the
// tier of sockets without a token, if any: those send no commands.
func (p *Policy) Warnings(anonymous string) []string {
	var warnings []string
	for _, name := range sorted(p.Tiers) {
		tier := p.Tiers[name]
		if tier.Subscriptions > tier.AccountSubscriptions {
			warnings = append(warnings, fmt.Sprintf("tiers.%s.subscriptions: no socket can reach it, since account_subscriptions is %d", name, tier.AccountSubscriptions))
		}
		sendsCommands := name != anonymous || name == p.DefaultTier
		if need := p.commandRate(tier); sendsCommands && tier.FrameRate != Unlimited && float64(tier.FrameRate) <= need {
			warnings = append(warnings, fmt.Sprintf("tiers.%s.frame_rate: %d/s is not above the %.4g commands a second that the tier's budgets allow, so a burst of orders can crowd out a cancel", name, tier.FrameRate, need))
		}
	}
	for _, name := range sorted(p.Costs.Aliases) {
		_, signed := p.operations.requests.exact[name]
		if _, unsigned := p.operations.unauthenticated.exact[name]; !signed && !unsigned {
			warnings = append(warnings, fmt.Sprintf("costs.aliases.%s: no command or cost has that name, so its aliases are ignored", name))
		}
	}
	return warnings
}

// commandRate sums the commands a second that a tier sustains. Commands that
// are held back by the same budget count once.
func (p *Policy) commandRate(tier *Tier) (total float64) {
	byBudget := map[string]float64{}
	for _, method := range p.operations.methods {
		if len(method.Tiers) > 0 && !slices.Contains(method.Tiers, tier.Name) {
			continue
		}
		slowest, rate := "", 0.0
		for _, part := range method.Parts {
			budget, weight := tier.Budget(part.Budget), part.Weight.Of(1)
			if budget == nil || budget.Holds != "" || weight == 0 {
				continue
			}
			if r := budget.PerSecond() / float64(weight); slowest == "" || r < rate {
				slowest, rate = budget.Name, r
			}
		}
		byBudget[slowest] = max(byBudget[slowest], rate)
	}
	for _, rate := range byBudget {
		total += rate
	}
	return total
}
