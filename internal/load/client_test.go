package load

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/internal/seeded"
)

type discardLink struct{}

func (discardLink) write([]byte) error { return nil }
func (discardLink) close()             {}

// loneClient is a client on one of two markets, with no socket under it.
func loneClient(t testing.TB) *Client {
	f, err := newFleet(Target{URLs: []string{"ws://127.0.0.1"}, Dialect: &Native{}}, Shape{1, 2, 1, payloadSize})
	if err != nil {
		t.Fatal(err)
	}
	f.cancel()
	c := f.clients[0]
	c.link, c.subs[0].market = discardLink{}, 0
	return c
}

func eventFrame(c *Client, market, index uint32, seq uint64) string {
	payload := blankPayload(payloadSize)
	stamp{market, index, 0}.put(payload)
	return fmt.Sprintf(`%s%d,"payload":%s}`, c.fleet.markets[market].envelope, seq, payload)
}

func serverFrames(messages ...string) (data []byte) {
	for _, message := range messages {
		data = append(data, serverFrame(finBit|opText, []byte(message))...)
	}
	return data
}

func TestClientJudgesSequences(t *testing.T) {
	c := loneClient(t)
	name := c.fleet.markets[0].name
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
				c.consume(serverFrames(event(1), event(2), event(3), event(4), event(5)), 0)
			}
			c.subs[0], c.reader.tally = subscription{}, tally{}
			c.consume(serverFrames(test.messages...), 0)
			if got := c.reader.tally.faults; got != test.want {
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
	c := loneClient(t)
	data := burst(c, 100)
	allocations := testing.AllocsPerRun(10, func() {
		c.subs[0] = subscription{}
		c.consume(data[:1000], 5)
		c.consume(data[1000:], 5)
	})
	if got := &c.reader.tally; allocations != 0 || got.deliveries != 1100 || got.faults != (Faults{}) {
		t.Errorf("%v allocations, %d deliveries, %+v", allocations, got.deliveries, got.faults)
	}
}

func BenchmarkDelivery(b *testing.B) {
	c := loneClient(b)
	data := burst(c, 100)
	for b.Loop() {
		c.subs[0] = subscription{}
		c.consume(data, 5000)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(c.reader.tally.deliveries), "ns/delivery")
}

// FuzzDecode checks that any message counts as at most one delivery, and never panics.
func FuzzDecode(f *testing.F) {
	c := loneClient(f)
	f.Add([]byte(eventFrame(c, 0, 1, 1)))
	f.Add([]byte(`{"op":"event","market":"` + c.fleet.markets[0].name + `","seq":1,"payload":{}}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		c.subs[0], c.reader.tally.deliveries = subscription{}, 0
		c.handle(opText, message)
		if c.reader.tally.deliveries > 1 {
			t.Fatal("one message was several deliveries")
		}
	})
}

func TestStampsRoundTripAsJSON(t *testing.T) {
	seeded.Check(t, 100, func(t *rapid.T) {
		want := stamp{rapid.Uint32().Draw(t, "market"), rapid.Uint32().Draw(t, "index"), micros(rapid.Uint32().Draw(t, "due"))}
		size := rapid.IntRange(minPayload, 300).Draw(t, "size")
		payload := blankPayload(size)
		want.put(payload)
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
	seeded.Check(t, 100, func(t *rapid.T) {
		shape := Shape{Markets: rapid.IntRange(1, 50).Draw(t, "markets")}
		shape.Subscriptions = rapid.IntRange(1, shape.Markets).Draw(t, "subscriptions")
		markets := newMarkets("run", shape)
		for band, sub := range chooseMarkets(rapid.IntRange(0, 1000).Draw(t, "client"), shape) {
			if markets[sub.market].band != band {
				t.Fatalf("market %d is held at %d", sub.market, band)
			}
		}
	})
}
