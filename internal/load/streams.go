package load

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// A stream is one that clients can hold. Its place in catalog.streams is its number.
type stream struct {
	frames.Stream
	// source is nil for a stream of the venue's own.
	source *source
	// envelope is how wsbroker starts a stamped event of the stream, up to the digits of seq.
	envelope string
}

// A source is a feed and its streams, whose numbers run from first.
type source struct {
	*Feed
	first, count int
	// popularity holds the running sums of the streams' weights. It is nil if they are even.
	popularity []float64
	// depths are those of the views that clients take of a book, after a 0 for the whole of it.
	depths []int
}

// pick draws one of the source's streams, counted from 0.
func (s *source) pick(random *rand.Rand) int {
	if s.popularity == nil {
		return random.IntN(s.count)
	}
	i, _ := slices.BinarySearch(s.popularity, random.Float64()*s.popularity[s.count-1])
	return i
}

// share is the part of the source's events that fall on its stream i.
func (s *source) share(i int) float64 {
	if s.popularity == nil {
		return 1 / float64(s.count)
	}
	return s.weight(i) / s.popularity[s.count-1]
}

func (s *source) weight(i int) float64 { return math.Pow(float64(i+1), -float64(s.Skew)) }

// A catalog numbers every stream of a fleet. It does not change once the clients have chosen theirs.
type catalog struct {
	streams []stream
	sources []*source
	// numbers finds a stream by what its frames say. For a fed account channel, that is the first account's.
	numbers map[frames.Topic]uint32
	kinds   map[string]policy.ChannelKind
}

// newCatalog makes up the feeds' markets, whose names start with run.
func newCatalog(t *Traffic, run string, account func(client int) string) *catalog {
	c := &catalog{numbers: map[frames.Topic]uint32{}, kinds: map[string]policy.ChannelKind{}}
	for i := range t.Feeds {
		s := &source{Feed: &t.Feeds[i], first: len(c.streams), depths: []int{0}}
		width := len(strconv.Itoa(s.Markets - 1))
		for market := range s.Markets {
			c.add(frames.Stream{Topic: frames.Topic{Channel: s.Channel, Market: fmt.Sprintf("%s-%0*d", run, width, market)}, Interval: s.Period}, s)
		}
		firstClient := 0
		for _, group := range t.Groups {
			for _, held := range group.Subscribe {
				if held.Channel != s.Channel {
					continue
				}
				s.depths = including(s.depths, held.Depth, true)
				for client := 0; s.Scope == policy.PerAccount && client < group.Clients; client++ {
					c.add(frames.Stream{Topic: frames.Topic{Channel: s.Channel}, Interval: s.Period, Account: account(firstClient + client)}, s)
				}
			}
			firstClient += group.Clients
		}
		s.count = len(c.streams) - s.first
		for i, sum := 0, 0.0; s.Skew > 0 && i < s.count; i++ {
			sum += s.weight(i)
			s.popularity = append(s.popularity, sum)
		}
		c.sources = append(c.sources, s)
	}
	for _, group := range t.Groups {
		for _, held := range group.Subscribe {
			c.kinds[held.Channel] = held.channel.Kind
			markets := held.From
			if held.channel.Scope != policy.PerMarket {
				markets = []string{""}
			}
			for _, market := range markets {
				topic := frames.Topic{Channel: held.Channel, Market: market}
				if _, known := c.numbers[topic]; !known {
					c.add(frames.Stream{Topic: topic}, nil)
				}
			}
		}
	}
	return c
}

func (c *catalog) add(name frames.Stream, from *source) {
	s := stream{Stream: name, source: from}
	if from != nil && !hasEntries(from.Kind) {
		market := "null"
		if name.Market != "" {
			market = `"` + name.Market + `"`
		}
		s.envelope = `{"op":"event","channel":"` + name.Channel + `","market":` + market + `,"seq":`
	}
	if _, known := c.numbers[name.Topic]; !known {
		c.numbers[name.Topic] = uint32(len(c.streams))
	}
	c.streams = append(c.streams, s)
}

func (c *catalog) source(channel string) *source {
	for _, s := range c.sources {
		if s.Channel == channel {
			return s
		}
	}
	return nil
}

// choose picks a client's subscriptions, the same ones in every run, in the order of their streams' numbers.
// A fed account channel gives its streams out in the order of the clients, and taken counts those.
func (c *catalog) choose(group *Group, client int, taken map[*source]int) (subs []subscription) {
	random := newRandom(client)
	for i := range group.Subscribe {
		spec := &group.Subscribe[i]
		from := c.source(spec.Channel)
		hold := func(stream int) {
			subs = append(subs, newSubscription(spec, uint32(stream), from, client%max(group.RebuildEvery, 1) == 0))
		}
		switch {
		case spec.Markets == everyMarket:
			for market := 0; from != nil && market < from.count; market++ {
				hold(from.first + market)
			}
		case from != nil && from.Scope == policy.PerAccount:
			hold(from.first + taken[from])
			taken[from]++
		case from != nil:
			for _, market := range distinct(spec.count(), from.count, func() int { return from.pick(random) }) {
				hold(from.first + market)
			}
		case len(spec.From) > 0:
			for _, market := range random.Perm(len(spec.From))[:spec.count()] {
				hold(int(c.numbers[frames.Topic{Channel: spec.Channel, Market: spec.From[market]}]))
			}
		default:
			hold(int(c.numbers[frames.Topic{Channel: spec.Channel}]))
		}
	}
	slices.SortFunc(subs, func(a, b subscription) int { return cmp.Compare(a.stream, b.stream) })
	return slices.Clip(subs)
}

// distinct draws n different numbers below limit. A draw that repeats takes the lowest that is left.
func distinct(n, limit int, draw func() int) []int {
	chosen, drawn := make([]int, 0, n), make(map[int]bool, n)
	for lowest := 0; len(chosen) < min(n, limit); {
		i := draw()
		if drawn[i] {
			i = draw()
		}
		for drawn[i] {
			i, lowest = lowest, lowest+1
		}
		chosen, drawn[i] = append(chosen, i), true
	}
	return chosen
}

// newRandom gives the same numbers in every run, so that two runs can be compared.
func newRandom(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 1)) }
