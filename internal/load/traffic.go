package load

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// Traffic is what is published, and who listens. Its YAML keys are those of a scenario file.
type Traffic struct {
	Feeds []Feed `yaml:"feed"`
	// Backend, if set, makes the generator answer its own clients' commands.
	Backend *Backend `yaml:"backend"`
	Groups  []Group  `yaml:"groups"`

	source config.Source
}

// A Feed is what the generator publishes on one channel.
type Feed struct {
	Channel string `yaml:"channel"`
	// Scope and Kind default to those of the broker's channel.
	Scope  policy.ChannelScope `yaml:"scope"`
	Kind   policy.ChannelKind  `yaml:"kind"`
	Period string              `yaml:"period"`
	// Markets is the number of made-up markets. An account channel has a stream for each of its subscribers instead.
	Markets int `yaml:"markets"`
	// Rate is over all the streams together. A run scales all feeds alike, to add up to Plan.Rate.
	Rate Rate `yaml:"rate"`
	// Skew is the exponent of a Zipf law, which both the events and the subscribers follow. Zero is even.
	Skew  Number `yaml:"skew"`
	Burst Burst  `yaml:"burst"`
	Size  Sizes  `yaml:"size"`
	// Entries is about how many levels a book holds, or rows a table.
	Entries int `yaml:"entries"`
}

// A Burst multiplies a feed's rate by Times, for the last For of each Every.
type Burst struct {
	Every time.Duration `yaml:"every"`
	For   time.Duration `yaml:"for"`
	Times Number        `yaml:"times"`
}

func (b Burst) factor(elapsed time.Duration) float64 {
	if b.Every > 0 && elapsed%b.Every >= b.Every-b.For {
		return float64(b.Times)
	}
	return 1
}

// A Backend stands in for the venue's.
type Backend struct {
	Delay time.Duration `yaml:"delay"`
}

// A Group is clients that behave alike.
type Group struct {
	Name        string         `yaml:"name"`
	Clients     int            `yaml:"clients"`
	Tier        string         `yaml:"tier"`
	Permissions []string       `yaml:"permissions"`
	Subscribe   []Subscription `yaml:"subscribe"`
	// Churn is the sockets that are cut, and resume, over the whole group.
	Churn    Rate      `yaml:"churn"`
	Commands []Command `yaml:"commands"`
	// ReadRate, unless zero, is the bytes that each client reads in a second.
	ReadRate   config.Bytes `yaml:"read_rate"`
	Thresholds Thresholds   `yaml:"thresholds"`

	// RebuildEvery, if over 1, makes only one client in so many rebuild its books. The
	// others check that deltas chain, which is cheap enough to keep up with a firehose.
	RebuildEvery int `yaml:"-"`
}

func (g *Group) slow() bool { return g.ReadRate > 0 }

func (g *Group) namesLiveMarkets() bool {
	return slices.ContainsFunc(g.Subscribe, func(s Subscription) bool { return len(s.From) > 0 })
}

// Subscriptions is what each client counts towards its tier's ceiling on a broker of the generator's own.
func (g *Group) Subscriptions() (n int) {
	for _, s := range g.Subscribe {
		if s.Markets == everyMarket {
			n += wildcardWeight
		} else {
			n += s.count()
		}
	}
	return n
}

// A Subscription is what each client of a group holds of one channel.
type Subscription struct {
	Channel string      `yaml:"channel"`
	Markets MarketCount `yaml:"markets"`
	// From names the venue's markets to choose from, on a channel that has no feed.
	From     []string      `yaml:"from"`
	Depth    int           `yaml:"depth"`
	Interval time.Duration `yaml:"interval"`
	Period   string        `yaml:"period"`

	// channel is filled in by bind.
	channel policy.Channel
}

// count is the streams that each client holds by name.
func (s *Subscription) count() int { return cmp.Or(int(s.Markets), len(s.From), 1) }

// A Command is one that each client of a group sends at a steady rate.
type Command struct {
	Method string `yaml:"method"`
	Rate   Rate   `yaml:"rate"`
	// Params is JSON, in which marketVariable stands for one of the client's markets.
	Params string `yaml:"params"`
}

const marketVariable = "$market"

// Rate is the events a second of all the feeds together, outside their bursts.
func (t *Traffic) Rate() (sum float64) {
	for _, feed := range t.Feeds {
		sum += float64(feed.Rate)
	}
	return sum
}

// Clients adds up the groups.
func (t *Traffic) Clients() (sum int) {
	for _, group := range t.Groups {
		sum += group.Clients
	}
	return sum
}

// feed returns nil for a channel whose events are the venue's own.
func (t *Traffic) feed(channel string) *Feed {
	for i := range t.Feeds {
		if t.Feeds[i].Channel == channel {
			return &t.Feeds[i]
		}
	}
	return nil
}

func hasEntries(kind policy.ChannelKind) bool { return kind == policy.Book || kind == policy.Table }

// A Number is finite, and not negative.
type Number float64

func (n Number) String() string { return Figure(float64(n)) }

// Set reads a number as a scenario file writes it.
func (n *Number) Set(text string) error {
	v, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || math.IsNaN(v) || v < 0 || v > policy.MaxFigure {
		return errors.New("want a number such as 2 or 1.5, not negative")
	}
	*n = Number(v)
	return nil
}

// A Rate is so many a second. It is written 20/s, 600/m or 20.
type Rate float64

func (r Rate) String() string { return Figure(float64(r)) + "/s" }

// Set reads a rate as a scenario file writes it.
func (r *Rate) Set(text string) error {
	if (*Number)(r).Set(strings.TrimSuffix(text, "/s")) == nil {
		return nil
	}
	var rate policy.Rate
	err := rate.Set(text)
	*r = Rate(rate.PerSecond())
	return err
}

// Sizes is the range of a feed's payloads. It is written 200, or 100-2KiB.
type Sizes struct{ Min, Max config.Bytes }

func (s Sizes) String() string {
	if s.Min == s.Max {
		return whole(int(s.Min))
	}
	return whole(int(s.Min)) + " to " + whole(int(s.Max))
}

// Set reads sizes as a scenario file writes them.
func (s *Sizes) Set(text string) error {
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	if s.Min.Set(strings.TrimSpace(low)) != nil || s.Max.Set(strings.TrimSpace(high)) != nil || s.Min < 1 {
		return errors.New("want bytes or a range of them, such as 200 or 100-2KiB")
	}
	return nil
}

// of picks the size of one event, so that the publisher and the clients agree on it.
func (s Sizes) of(event stamp) int {
	if s.Min == s.Max {
		return int(s.Min)
	}
	mixed := (uint64(event.stream)<<32 | uint64(event.index)) * 0x9E3779B97F4A7C15 >> 33
	return int(s.Min) + int(mixed%uint64(s.Max-s.Min+1))
}

// A MarketCount is how many markets a client holds, or everyMarket, which is written "*".
type MarketCount int

const (
	everyMarket MarketCount = -1
	// wildcardWeight is what "*" counts as on a broker of the generator's own.
	wildcardWeight = 10
)

func (m MarketCount) String() string {
	if m == everyMarket {
		return frames.Every
	}
	return whole(int(m))
}

// Set reads a count as a scenario file writes it.
func (m *MarketCount) Set(text string) error {
	n, ok := frames.ParseWhole(strings.ReplaceAll(text, "_", ""))
	switch {
	case text == frames.Every:
		*m = everyMarket
	case ok && n >= 1 && n <= maxSubscriptions:
		*m = MarketCount(n)
	default:
		return errors.New(`want how many each client holds, from 1 to 20000, or "*"; their names go under from`)
	}
	return nil
}
