package fanout

import (
	"slices"
	"strings"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/book"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// A channel is a policy's channel, with what its streams share. It never changes.
type channel struct {
	policy.Channel
	name string
	// prefix serves the streams that have no market.
	prefix frames.EventPrefix
	shape  *book.Shape // nil unless it is a book or a table
}

func newChannel(name string, declared policy.Channel) *channel {
	c := &channel{Channel: declared, name: name, prefix: frames.NewEventPrefix(frames.Topic{Channel: name})}
	switch declared.Kind {
	case policy.Book:
		c.shape = book.Levels
	case policy.Table:
		c.shape = book.Rows
	}
	return c
}

// carries reports whether the channel could have a stream of this name.
func (c *channel) carries(key Key) bool {
	return c.Scope != "" && (c.Scope == policy.PerMarket) == (key.Market != "") && (c.Scope == policy.PerAccount) == (key.Account != "") &&
		(key.Interval == "" && len(c.Periods) == 0 || slices.Contains(c.Periods, key.Interval))
}

// setChannels applies a reloaded policy. Subscribers of a stream that changed its kind, came or went are told of a gap.
func (h *Hub) setChannels(declared map[string]policy.Channel) {
	channels := make(map[string]*channel, len(declared))
	for name, c := range declared {
		channels[name] = newChannel(name, c)
	}
	h.channels.Store(&channels)
	h.eachStream(func(st *stream) { st.follow(h.channel(st.key.Channel)) })
}

// channel returns one with no scope if the name is not declared.
func (h *Hub) channel(name string) *channel {
	if c := (*h.channels.Load())[name]; c != nil {
		return c
	}
	return newChannel(name, policy.Channel{Kind: policy.Events})
}

// route reads a subject, less its prefix. It returns the stream, or the reason why there is none.
func (h *Hub) route(subject string, private bool) (key Key, c *channel, reason string) {
	name, rest, _ := strings.Cut(subject, ".")
	c = (*h.channels.Load())[name]
	if c == nil || private != (c.Scope == policy.PerAccount) {
		return key, nil, "undeclared_channel"
	}
	key.Channel = c.name
	if len(c.Periods) > 0 {
		key.Interval, rest, _ = strings.Cut(rest, ".")
	}
	if strings.IndexByte(rest, '%') >= 0 {
		rest = frames.NameFromSubject(rest)
	}
	valid := rest == ""
	switch c.Scope {
	case policy.PerMarket:
		key.Market, valid = rest, policy.ValidMarket(rest) && (len(c.Periods) == 0 || slices.Contains(c.Periods, key.Interval))
	case policy.PerAccount:
		key.Account, valid = policy.CanonicalAccount(rest)
	}
	if !valid {
		return key, nil, "invalid_subject"
	}
	return key, c, ""
}
