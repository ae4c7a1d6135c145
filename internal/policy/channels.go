package policy

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// DefaultMaxEntries bounds the levels of a book, or the rows of a table, whose channel does not.
	DefaultMaxEntries = 100_000
)

// A Channel is a kind of stream that clients subscribe to.
type Channel struct {
	Scope ChannelScope `yaml:"scope"`
	Kind  ChannelKind  `yaml:"kind"`
	// Wildcard is the subscriptions that the market "*" counts as. Zero refuses it.
	Wildcard int `yaml:"wildcard,omitempty"`
	// MaxEntries bounds one book or table. Compile fills in the default.
	MaxEntries int `yaml:"max_entries,omitempty"`
	// Requires names a permission that the socket's token must carry.
	Requires string `yaml:"requires,omitempty"`
}

// ChannelScope says what divides a channel into streams.
type ChannelScope string

// The scopes of a channel.
const (
	PerMarket  ChannelScope = "market"
	Public     ChannelScope = "public"
	PerAccount ChannelScope = "account"
)

// ChannelKind says what the broker keeps of a stream: every message, the newest, or what they add up to.
type ChannelKind string

// The kinds of a channel.
const (
	Events ChannelKind = "events"
	State  ChannelKind = "state"
	Book   ChannelKind = "book"
	Table  ChannelKind = "table"
)

func (p *Policy) compileChannels(ps *Problems) {
	for _, name := range sorted(p.Channels) {
		channel, path := p.Channels[name], "channels."+name
		ps.Require(ValidWord(name), path, "bad name: %s", WordRule)
		channel.compileKind(ps, path)
		p.Channels[name] = channel
	}
}

func (c *Channel) compileKind(ps *Problems, path string) {
	c.Scope, c.Kind = lower(c.Scope), lower(c.Kind)
	if c.Kind == "" {
		c.Kind = Events
	}
	ps.Require(slices.Contains([]ChannelScope{PerMarket, Public, PerAccount}, c.Scope), path+".scope", "want market, public or account")
	ps.Require(slices.Contains([]ChannelKind{Events, State, Book, Table}, c.Kind), path+".kind", "want events, state, book or table")
	hasEntries := c.Kind == Book || c.Kind == Table
	ps.Require(c.MaxEntries == 0 || hasEntries, path+".max_entries", "needs kind: book or table")
	if hasEntries && c.MaxEntries == 0 {
		c.MaxEntries = DefaultMaxEntries
	}
	ps.Require(c.Wildcard == 0 || c.Scope == PerMarket, path+".wildcard", "needs scope: market")
}

// compileAccess checks who may use a channel or a command, and respells tiers in place.
func (p *Policy) compileAccess(ps *Problems, path string, tiers []string, requires string) {
	for i, tier := range tiers {
		tiers[i] = p.RequireTier(ps, fmt.Sprintf("%s.tiers.%d", path, i), tier)
	}
	ps.Require(requires == "" || ValidPermission(requires), path+".requires", "got %q: %s", requires, PermissionRule)
}

func lower[T ~string](word T) T { return T(strings.ToLower(string(word))) }
