package wsbroker

import (
	"slices"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// maxMarkets is about as many as fit in one frame, with their cursors.
const maxMarkets = 1000

// A Topic is what one subscribe frame asks for. Only Channel is needed on every channel.
type Topic struct {
	Channel string
	// Market may be "*" on a channel with a wildcard. Markets names several, up to 1,000.
	Market  string
	Markets []string
	// Interval is the period of candles, such as 5m.
	Interval string
	// Account is another that the token may watch.
	Account string
	// Depth and Every choose a view, from the channel's depths and intervals.
	Depth int
	Every time.Duration
	// Last starts with up to that many events from history.
	Last int
}

// normal returns the topic with all of its markets in Markets, once each.
func (t Topic) normal() (Topic, error) {
	markets := slices.Clone(t.Markets)
	if t.Market != "" {
		markets = append(markets, t.Market)
	}
	slices.Sort(markets)
	t.Market, t.Markets = "", slices.Compact(markets)
	switch {
	case len(t.Markets) > maxMarkets:
		return t, errorf(frames.InvalidFrame, "one topic takes up to %d markets", maxMarkets)
	case t.Account == frames.Every:
		return t, errorf(frames.InvalidFrame, "subscribe to each account by name, so that each has its cursor")
	case t.Depth < 0 || t.Every < 0 || t.Last < 0:
		return t, errorf(frames.InvalidFrame, "a depth, an interval or a count is negative")
	}
	return t, nil
}

func (t Topic) overlaps(other Topic) bool {
	if t.Channel != other.Channel || t.Interval != other.Interval || t.Account != other.Account {
		return false
	}
	return len(t.Markets)+len(other.Markets) == 0 || slices.Contains(t.Markets, frames.Every) ||
		slices.ContainsFunc(other.Markets, func(market string) bool { return market == frames.Every || slices.Contains(t.Markets, market) })
}

func (t Topic) request(op string) frames.Request {
	request := frames.Request{Op: op, Channel: t.Channel, Markets: t.Markets, Interval: frames.TextOf(t.Interval), Account: frames.TextOf(t.Account)}
	if len(t.Markets) == 1 {
		request.Market, request.Markets = &t.Markets[0], nil
	}
	return request
}

// A stream is a subscription's topic, and where it stands.
type stream struct {
	*subscriber
	id       string
	topic    Topic
	cursors  map[string]uint64 // by market, which is "" on a channel that has none
	accepted bool              // whether the broker has ever acked it
}

func (s *stream) request() (frames.Request, bool) {
	request := s.topic.request(frames.OpSubscribe)
	request.Depth, request.IntervalMS = optional(int64(s.topic.Depth)), optional(s.topic.Every.Milliseconds())
	cursors := make(map[string]uint64)
	for market, seq := range s.cursors {
		if len(cursors) < maxMarkets {
			cursors[market] = seq
		}
	}
	if len(cursors) > 0 {
		request.Since = frames.CursorsByMarket(cursors)
	} else if !s.accepted {
		request.Last = optional(int64(s.topic.Last))
	}
	if seq, only := cursors[""]; only {
		request.Since = frames.CursorAt(seq)
	}
	return request, s.err == nil
}

func optional(n int64) frames.Whole {
	if n == 0 {
		return frames.Whole{}
	}
	return frames.WholeOf(uint64(n))
}
