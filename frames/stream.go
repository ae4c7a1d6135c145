package frames

import (
	"net/url"
	"strings"
)

// A Topic is a subscription as the client names it. Market is empty on channels that have none.
type Topic struct {
	Channel string
	Market  string
}

// String writes channel:market, or just the channel.
func (t Topic) String() string {
	if t.Market == "" {
		return t.Channel
	}
	return t.Channel + ":" + t.Market
}

// A Stream is a topic, with what else tells one numbered sequence from another.
type Stream struct {
	Topic
	// Interval is set on channels with periods.
	Interval string
	// Account is set on account channels. Frames carry it only if the subscribe did.
	Account string
}

// String writes the topic, then the interval or the account in parentheses.
func (s Stream) String() string {
	if detail := s.Interval + s.Account; detail != "" {
		return s.Topic.String() + " (" + detail + ")"
	}
	return s.Topic.String()
}

// Subject is where the stream is published, after the market or account prefix and its dot.
func (s Stream) Subject() string {
	subject := s.Channel
	for _, name := range [...]string{s.Interval, s.Market, s.Account} {
		if name != "" {
			subject += "." + SubjectName(name)
		}
	}
	return subject
}

type streamFields struct {
	Channel  string  `json:"channel"`
	Market   *string `json:"market"`
	Interval string  `json:"interval,omitempty"`
	Account  string  `json:"account,omitempty"`
}

func (s Stream) fields() streamFields {
	fields := streamFields{Channel: s.Channel, Interval: s.Interval, Account: s.Account}
	if s.Market != "" {
		fields.Market = &s.Market
	}
	return fields
}

// A View is the part of a stream, and the cadence, that a subscriber chose. Zero is all of it, at once.
type View struct {
	Depth      int   `json:"depth,omitempty"`
	IntervalMS int64 `json:"interval_ms,omitempty"`
}

// SubjectName spells a market or an account for a NATS subject, whose tokens
// cannot be empty. It percent-encodes % and any dot that is first, last or after a dot.
func SubjectName(name string) string {
	if !strings.Contains(name, "%") && !strings.Contains(name, "..") && strings.Trim(name, ".") == name {
		return name
	}
	var spelt strings.Builder
	for i := range len(name) {
		switch c := name[i]; {
		case c == '%':
			spelt.WriteString("%25")
		case c == '.' && (i == 0 || i == len(name)-1 || name[i-1] == '.'):
			spelt.WriteString("%2E")
		default:
			spelt.WriteByte(c)
		}
	}
	return spelt.String()
}

// NameFromSubject undoes any percent-encoding. A spelling that is not valid as such stands for itself.
func NameFromSubject(spelt string) string {
	if name, err := url.PathUnescape(spelt); err == nil {
		return name
	}
	return spelt
}
