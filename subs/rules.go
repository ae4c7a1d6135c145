// Package subs is what a socket and an account hold: which topics a request
// may name, the ceilings, and joining and leaving the hub.
package subs

import (
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// Rules is what binds a socket at the moment of a request.
type Rules struct {
	Policy *policy.Policy
	Tier   *policy.Tier
	// MaxPerSocket binds on every tier.
	MaxPerSocket int
	Anonymous    bool
	// Account is the token's own. Accounts are the others that it may watch and act for.
	Account               string
	Accounts, Permissions []string
	// Banned must not block.
	Banned func(account string) bool
	Socket Socket
}

// A Socket is the one whose request is being applied.
type Socket interface {
	// Pay charges a request to its budgets, and notes on the answer what is left. No items cost nothing.
	Pay(op policy.Operation, items int, answer *frames.Answer) *frames.Error
	// Crowded reports whether its unsent answers are over the backlog limit.
	Crowded() bool
	// AwaitRoom waits until they are not. It reports false if the socket is closing.
	AwaitRoom() bool
}

func (r Rules) socketCeiling() int { return min(r.MaxPerSocket, int(r.Tier.Subscriptions)) }

// topics returns the distinct topics that a subscribe names, or why it may not name them.
func (r Rules) topics(request frames.Request) ([]frames.Topic, *frames.Error) {
	channel, declared := r.Policy.Channels[request.Channel]
	topics, refusal := r.named(request)
	switch {
	case request.Channel == "":
		return nil, frames.Errorf(frames.InvalidFrame, "channel is missing")
	case !declared:
		return nil, frames.Errorf(frames.UnknownChannel, "there is no channel %.64q", request.Channel)
	case refusal != nil:
		return nil, refusal
	case channel.Scope == policy.PerAccount && r.Anonymous:
		return nil, frames.Errorf(frames.Unauthorized, "%s needs a socket that was opened with a token", request.Channel)
	case channel.Scope != policy.PerMarket && topics[0].Market != "":
		return nil, frames.Errorf(frames.InvalidMarket, "%s takes no market", request.Channel)
	case channel.Scope != policy.PerMarket:
		return topics, nil
	case topics[0].Market == "":
		return nil, frames.Errorf(frames.InvalidMarket, "%s needs a market", request.Channel)
	}
	for _, topic := range topics {
		if !r.Policy.HasMarket(topic.Market) {
			return nil, frames.Errorf(frames.UnknownMarket, "there is no market %q", topic.Market)
		}
	}
	return topics, nil
}

// named returns a request's distinct topics, at least one, whether or not they may be
// subscribed to. A market group stands for its markets.
func (r Rules) named(request frames.Request) ([]frames.Topic, *frames.Error) {
	markets := request.Markets
	switch {
	case request.Market != nil:
		markets = []string{*request.Market}
	case markets == nil:
		return []frames.Topic{{Channel: request.Channel}}, nil
	case len(markets) == 0:
		return nil, frames.Errorf(frames.InvalidMarket, "markets is empty")
	}
	var topics []frames.Topic
	listed := make(map[string]bool)
	for _, market := range markets {
		if !policy.ValidMarket(market) {
			return nil, frames.Errorf(frames.InvalidMarket, "%.64q is no market: %s", market, policy.MarketRule)
		}
		if listed[market] {
			continue
		}
		members, isGroup := r.Policy.MarketGroups[market]
		if !isGroup {
			members = []string{market}
		} else if request.Since.For(market) != nil {
			return nil, frames.Errorf(frames.InvalidFrame, "%s is a group, so since is an object of numbers by market", market)
		}
		for _, member := range members {
			if !listed[member] {
				listed[member] = true
				topics = append(topics, frames.Topic{Channel: request.Channel, Market: member})
			}
		}
		listed[market] = true
	}
	return topics, nil
}
