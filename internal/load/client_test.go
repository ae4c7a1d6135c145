package load

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
	"github.com/wsbroker/wsbroker/internal/seeded"
)

// loneClient is the one client of some traffic, with no connection under it.
func loneClient(t testing.TB, traffic *Traffic) *Client {
	f, err := newFleet(Target{URLs: []string{"ws://127.0.0.1"}, Dialect: &Native{}}, traffic)
	if err != nil {
		t.Fatal(err)
	}
	f.cancel()
	c := f.clients[0]
	c.socket = &socket{client: c}
	return c
}

// tradesClient holds the first of two markets.
func tradesClient(t testing.TB) *Client {
	c := loneClient(t, Shape{1, 2, 1, payloadSize}.Traffic())
	c.restart()
	return c
}

func (c *Client) restart() {
	c.subs[0] = newSubscription(c.subs[0].spec, 0, c.fleet.catalog.streams[0].source, true)
}

// consume stands in for the transport, over whole frames.
func (c *Client) consume(data []byte) {
	parser := frames.Parser{Client: true, MaxMessage: maxMessage}
	c.socket.OnRead(len(data))
	defer c.socket.OnReadDone()
	for data = c.socket.Skim(data); len(data) > 0; data = c.socket.Skim(data) {
		var payload []byte
		_, payload, data, _ = parser.Next(data)
		c.socket.OnFrame(frames.Message, payload)
	}
}

func eventFrame(c *Client, stream, index uint32, seq uint64) string {
	payload := appendPadding(stamp{stream, index, 0}.append(nil), payloadSize)
	return fmt.Sprintf(`%s%d,"payload":%s}`, c.fleet.catalog.streams[stream].envelope, seq, payload)
}

func serverFrames(messages ...string) (data []byte) {
	for _, message := range messages {
		data = append(data, frames.TextFrame([]byte(message))...)
	}
	return data
}

func TestClientJudgesSequences(t *testing.T) {
	c := tradesClient(t)
	name := c.fleet.catalog.streams[0].Market
	event := func(index uint32) string { return eventFrame(c, 0, index, 1000+uint64(index)) }
	ack := `{"op":"subscribed","channel":"trades","market":"` + name + `","seq_at_join":1000}`
	outOfSync := `{"op":"out_of_sync","channel":"trades","market":"` + name + `","oldest_seq":null}`
	for name, test := range map[string]struct {
		messages []string
		want     Faults
	}{
		"in order":               {[]string{ack, event(1), event(2), event(3)}, Faults{}},
		"other field order":      {[]string{ack, event(1), `{"x":1,` + event(2)[1:], event(3)}, Faults{}},
		"gap":                    {[]string{ack, event(1), event(4)}, Faults{SilentGaps: 1, Lost: 2}},
		"gap after the ack":      {[]string{ack, event(2)}, Faults{SilentGaps: 1, Lost: 1}},
		"gap that seq hides":     {[]string{ack, event(1), eventFrame(c, 0, 3, 1002)}, Faults{SilentGaps: 1, Lost: 1}},
		"announced gap":          {[]string{ack, event(1), outOfSync, event(4)}, Faults{OutOfSync: 1, Lost: 2}},
		"a notice excuses one":   {[]string{ack, event(1), outOfSync, event(3), event(5)}, Faults{OutOfSync: 1, SilentGaps: 1, Lost: 2}},
		"renumbered with notice": {[]string{ack, event(1), outOfSync, eventFrame(c, 0, 2, 7)}, Faults{OutOfSync: 1}},
		"renumbered silently":    {[]string{ack, event(1), eventFrame(c, 0, 2, 7)}, Faults{Malformed: 1}},
		"duplicate":              {[]string{ack, event(1), event(2), event(2), event(3)}, Faults{Duplicates: 1}},
		"duplicate after notice": {[]string{ack, event(1), outOfSync, event(1)}, Faults{OutOfSync: 1, Duplicates: 1}},
		"swapped":                {[]string{ack, event(1), event(3), event(2)}, Faults{SilentGaps: 1, Lost: 1, Duplicates: 1}},
		"market not held":        {[]string{ack, eventFrame(c, 1, 1, 1001)}, Faults{Malformed: 1}},
		"not JSON":               {[]string{"{"}, Faults{Malformed: 1}},
	} {
		// The verdict is the same whether the events are new, or remembered from this or a sound stream.
		c.reader.memo = memo{}
		for pass := range 3 {
			if pass == 2 {
				c.consume(serverFrames(event(1), event(2), event(3), event(4), event(5)))
			}
			c.restart()
			*c.tally = tally{}
			c.consume(serverFrames(test.messages...))
			if got := c.tally.faults; got != test.want {
				t.Errorf("%s, pass %d: got %+v, want %+v", name, pass, got, test.want)
			}
		}
	}
}

// burst is what one read of a busy socket holds.
func burst(c *Client, events uint32) (data []byte) {
	for i := range events {
		data = append(data, serverFrames(eventFrame(c, 0, i+1, 1e15+uint64(i)))...)
	}
	return data
}

func TestDeliveryAllocatesNothing(t *testing.T) {
	c := tradesClient(t)
	data := burst(c, 100)
	allocations := testing.AllocsPerRun(10, func() {
		c.restart()
		c.consume(data)
	})
	if got := c.tally; allocations != 0 || got.deliveries != 1100 || got.faults != (Faults{}) {
		t.Errorf("%v allocations, %d deliveries, %+v", allocations, got.deliveries, got.faults)
	}
}

func BenchmarkDelivery(b *testing.B) {
	c := tradesClient(b)
	data := burst(c, 100)
	for b.Loop() {
		c.restart()
		c.consume(data)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(c.tally.deliveries), "ns/delivery")
}

// FuzzDecode checks that any message counts as at most one delivery, and never panics.
func FuzzDecode(f *testing.F) {
	c := tradesClient(f)
	f.Add([]byte(eventFrame(c, 0, 1, 1)))
	f.Add([]byte(`{"op":"event","market":"` + c.fleet.catalog.streams[0].Market + `","seq":1,"payload":{}}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		c.restart()
		c.tally.deliveries = 0
		c.socket.OnFrame(frames.Message, message)
		if c.tally.deliveries > 1 {
			t.Fatal("one message was several deliveries")
		}
	})
}

func TestStampsRoundTripAsJSON(t *testing.T) {
	seeded.Check(t, 100, func(t *rapid.T) {
		want := stamp{rapid.Uint32().Draw(t, "market"), rapid.Uint32().Draw(t, "index"), micros(rapid.Uint32().Draw(t, "due"))}
		size := rapid.IntRange(minPayload, 3000).Draw(t, "size")
		payload := appendPadding(want.append(nil), size)
		if got := readStamp(payload); got != want || len(payload) != size || !json.Valid(payload) {
			t.Fatalf("%s reads as %+v, want %+v in %d bytes", payload, got, want, size)
		}
	})
}

func TestQuantilesAreCloseAndNeverLow(t *testing.T) {
	seeded.Check(t, 100, func(t *rapid.T) {
		delays := rapid.SliceOfN(rapid.Uint32(), 100, 100).Draw(t, "delays")
		var h histogram
		for _, delay := range delays {
			h.record(micros(delay), 1)
		}
		slices.Sort(delays)
		for rank, q := range map[int]float64{49: 0.5, 98: 0.99, 99: 1} {
			exact := millis(time.Duration(delays[rank]) * time.Microsecond)
			if got := h.quantile(q); got < exact || got > exact*1.016 {
				t.Fatalf("quantile %v is %v, want %v", q, got, exact)
			}
		}
	})
}

func TestClientsHoldDistinctMarkets(t *testing.T) {
	seeded.Check(t, 100, func(rt *rapid.T) {
		shape := Shape{Sockets: 1, Markets: rapid.IntRange(1, 50).Draw(rt, "markets"), Payload: payloadSize}
		shape.Subscriptions = rapid.IntRange(1, shape.Markets).Draw(rt, "subscriptions")
		traffic := shape.Traffic()
		traffic.Feeds[0].Skew = Number(rapid.IntRange(0, maxSkew).Draw(rt, "skew"))
		held := map[uint32]bool{}
		for _, sub := range newCatalog(traffic, "run", nil).choose(&traffic.Groups[0], rapid.IntRange(0, 1000).Draw(rt, "client"), nil) {
			held[sub.stream] = int(sub.stream) < shape.Markets
		}
		if len(held) != shape.Subscriptions || slices.Contains(slices.Collect(maps.Values(held)), false) {
			rt.Fatalf("holds %v", held)
		}
	})
}

func TestStateMaySkipButNotGoBack(t *testing.T) {
	traffic := Shape{1, 1, 1, payloadSize}.Traffic()
	traffic.Feeds[0].Kind = policy.State
	c := loneClient(t, traffic)
	c.consume(serverFrames(eventFrame(c, 0, 1, 11), eventFrame(c, 0, 5, 15), eventFrame(c, 0, 4, 14)))
	if c.tally.faults != (Faults{Duplicates: 1}) || c.tally.deliveries != 2 {
		t.Errorf("%d deliveries, with %+v", c.tally.deliveries, c.tally.faults)
	}
}

func TestLiveStreamsAreJudgedByTheirNumbers(t *testing.T) {
	c := loneClient(t, &Traffic{Groups: []Group{{Clients: 1, Subscribe: []Subscription{{Channel: "trades", Markets: everyMarket}}}}})
	event := func(market string, seq int) string {
		return fmt.Sprintf(`{"op":"event","channel":"trades","market":%q,"seq":%d,"payload":{}}`, market, seq)
	}
	c.consume(serverFrames(event("A", 7), event("B", 1), event("A", 8), event("B", 4), event("A", 8),
		`{"op":"out_of_sync","channel":"trades","market":"*"}`, event("A", 2), event("B", 90)))
	if want := (Faults{SilentGaps: 1, Lost: 2, Duplicates: 1, OutOfSync: 1}); c.tally.faults != want || c.tally.deliveries != 6 {
		t.Errorf("%d deliveries, with %+v", c.tally.deliveries, c.tally.faults)
	}
}

func TestFairnessComparesTheOuterTenths(t *testing.T) {
	clients := []delaySum{{}}
	for i := range uint64(20) {
		clients = append(clients, delaySum{total: 3000 * (20 - i), count: 3})
	}
	if got := fairnessOf(clients); *got != (Fairness{Luckiest: 1.5, Unluckiest: 19.5, Ratio: 13}) {
		t.Errorf("got %+v", got)
	}
	if got := fairnessOf(clients[:10]); got != nil {
		t.Errorf("nine clients gave %+v", got)
	}
}
