package fanout

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// A Query picks streams. Channel and Account match exactly, and Market as a part of the name in any letter case.
type Query struct {
	Channel, Market, Account string
	Limit                    int
}

// StreamStatus is a stream as an operator sees it.
type StreamStatus struct {
	Channel         string             `json:"channel"`
	Market          string             `json:"market"`
	Interval        string             `json:"interval,omitempty"`
	Account         string             `json:"account,omitempty"`
	Kind            policy.ChannelKind `json:"kind"`
	Subscribers     int                `json:"subscribers"`
	EventsPerSecond float64            `json:"events_per_second"`
	Seq             uint64             `json:"seq"`
	// AgeMS is nil if there has been no event.
	AgeMS *int64 `json:"age_ms"`
	// Sound is whether nothing is known or feared to be missing now.
	Sound bool `json:"sound"`
	// Condition is sound, empty, suspect, repairing or awaiting_refill.
	Condition string       `json:"condition"`
	LastFault *StreamFault `json:"last_fault"`
}

// StreamFault is a loss. Expected and Got are 0 where no number was involved.
type StreamFault struct {
	Cause    string `json:"cause"`
	Detail   string `json:"detail"`
	Expected uint64 `json:"expected"`
	Got      uint64 `json:"got"`
	AgeMS    int64  `json:"age_ms"`
}

// Inspect returns the first streams that match, and how many do. The market that
// was asked for comes first, then those with the most subscribers, then by name.
func (h *Hub) Inspect(q Query) (streams []StreamStatus, matched int) {
	type candidate struct {
		stream      *stream
		inexact     int
		subscribers int
	}
	compare := func(a, b candidate) int {
		if order := cmp.Or(a.inexact-b.inexact, b.subscribers-a.subscribers); order != 0 {
			return order
		}
		return CompareKeys(a.stream.key, b.stream.key)
	}
	var first []candidate
	market := strings.ToUpper(q.Market)
	h.eachStream(func(st *stream) {
		if q.Channel != "" && st.key.Channel != q.Channel || q.Account != "" && st.key.Account != q.Account ||
			market != "" && !strings.Contains(strings.ToUpper(st.key.Market), market) {
			return
		}
		matched++
		c := candidate{stream: st, subscribers: st.subscribers()}
		if market != "" && st.key.Market != q.Market {
			c.inexact = 1
		}
		if len(first) < q.Limit || q.Limit > 0 && compare(c, first[len(first)-1]) < 0 {
			place, _ := slices.BinarySearchFunc(first, c, compare)
			first = slices.Insert(first, place, c)[:min(len(first)+1, q.Limit)]
		}
	})
	for _, c := range first {
		c.stream.shard.lock()
		streams = append(streams, c.stream.status())
		c.stream.shard.mu.Unlock()
	}
	return streams, matched
}

func (st *stream) subscribers() (n int) {
	for _, v := range st.views {
		n += v.subscribers()
	}
	return n
}

func (st *stream) status() StreamStatus {
	now := st.shard.now
	s := StreamStatus{
		Channel: st.key.Channel, Market: st.key.Market, Interval: st.key.Interval, Account: st.key.Account, Kind: st.channel.Kind,
		Subscribers: st.subscribers(), EventsPerSecond: float64(st.rate), Seq: max(st.head, st.order.Newest()),
	}
	if st.lastEvent != 0 {
		s.AgeMS = new((now - st.lastEvent).Milliseconds())
	}
	switch {
	case st.order.Waiting():
		s.Condition = "repairing"
	case !st.published:
		s.Condition, s.Seq = "empty", 0
	case st.order.Suspected():
		s.Condition = "suspect"
	case st.kind.hasValue() && !st.sound():
		s.Condition = "awaiting_refill"
	default:
		s.Condition, s.Sound = "sound", true
	}
	if st.trouble != nil && st.trouble.last.cause != "" {
		f := st.trouble.last
		s.LastFault = &StreamFault{string(f.cause), f.detail, f.expected, f.got, (now - f.at).Milliseconds()}
	}
	return s
}
