package subs

import (
	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/frames"
)

// checkMarkets refuses topics that would have the socket watch more markets than its tier allows.
func (r Rules) checkMarkets(held map[frames.Topic]*fanout.Subscription, topics []frames.Topic) *frames.Error {
	ceiling := int(r.Tier.Markets)
	if ceiling == 0 || len(held)+len(topics) <= ceiling {
		return nil
	}
	markets := map[string]bool{"": true}
	for topic := range held {
		markets[topic.Market] = true
	}
	before := len(markets) - 1
	for _, topic := range topics {
		markets[topic.Market] = true
	}
	if after := len(markets) - 1; after > max(before, ceiling) {
		return frames.Errorf(frames.SubscriptionLimit, "the connection watches %d markets of %d", before, ceiling).In("connection")
	}
	return nil
}
