package fanout

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/metrics"
)

func newTestHub(t testing.TB, yaml string) (*Hub, *config.Config) {
	t.Helper()
	cfg, err := config.Parse("test.yaml", []byte(yaml), config.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	hub := NewHub(cfg, metrics.New())
	t.Cleanup(hub.Close)
	return hub, cfg
}

func trades(market string) Key { return Key{Topic: frames.Topic{Channel: "trades", Market: market}} }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A tape is a sink that keeps everything.
type tape struct {
	mu    sync.Mutex
	bytes strings.Builder
}

func (s *tape) Offer(frames []byte) bool { s.Put(frames); return true }
func (s *tape) Flush()                   {}

func (s *tape) Put(frames []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes.Write(frames)
}

func (s *tape) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes.String()
}

func (s *tape) await(t testing.TB, text string) {
	t.Helper()
	eventually(t, text, func() bool { return strings.Contains(s.String(), text) })
}

func join(hub *Hub, key Key, since *uint64) *tape {
	sink := &tape{}
	hub.NewReceiver(sink).Join(key, since, nil, frames.Answer{})
	return sink
}

func TestMadeUpMarketsHoldBoundedMemoryAndCostNobodyACursor(t *testing.T) {
	hub, _ := newTestHub(t, "")
	live := join(hub, trades("live"), nil)
	receiver := hub.NewReceiver(discard{})
	cursors := make(map[Key]uint64)
	for i := range 40 {
		key := Key{frames.Topic{Channel: "fills"}, fmt.Sprint("account", i)}
		sub := receiver.Join(key, nil, nil, frames.Answer{})
		cursors[key] = sub.last
		receiver.Leave(sub)
	}
	for i := range 2 * maxVacantStreams {
		receiver.Leave(receiver.Join(trades(fmt.Sprint("made-up-", i)), nil, nil, frames.Answer{}))
	}
	eventually(t, "the janitor", func() bool {
		hub.mu.Lock()
		defer hub.mu.Unlock()
		return len(hub.streams) <= maxVacantStreams+len(cursors)+1
	})
	hub.publish(trades("live"), 0, []byte(`"still here"`))
	live.await(t, "still here")
	for key, cursor := range cursors {
		if got := join(hub, key, &cursor).String(); strings.Contains(got, "out_of_sync") {
			t.Fatalf("%v lost its cursor", key)
		}
	}
}

func TestAQuietStreamsCursorResumesWhereNobodyHeldIt(t *testing.T) {
	hub, _ := newTestHub(t, "sequence: publisher\nhistory: {age: 1ms}")
	cursor := uint64(7)
	hub.publish(trades("A"), cursor, []byte("7"))
	published := hub.now()
	eventually(t, "the event to expire", func() bool { return hub.now() > published+2*time.Millisecond })
	hub.tidy(time.Second)
	if got := join(hub, trades("A"), &cursor).String(); strings.Contains(got, "out_of_sync") {
		t.Errorf("got %q", got)
	}
}

// discard is a sink that takes everything at no cost.
type discard struct{}

func (discard) Offer([]byte) bool { return true }
func (discard) Put([]byte)        {}
func (discard) Flush()            {}

// counter is a sink that reports its flushes.
type counter struct {
	discard
	flushes *sync.WaitGroup
}

func (c counter) Flush() { c.flushes.Done() }

// fanOut returns a function that publishes one event, and waits until every subscriber has been flushed.
func fanOut(t testing.TB, subscribers int) func() {
	hub, _ := newTestHub(t, "")
	var flushes sync.WaitGroup
	for range subscribers {
		hub.NewReceiver(counter{flushes: &flushes}).Join(trades("A"), nil, nil, frames.Answer{})
	}
	payload := []byte(`"` + strings.Repeat("x", 198) + `"`)
	return func() {
		flushes.Add(subscribers)
		hub.publish(trades("A"), 0, payload)
		flushes.Wait()
	}
}

func TestAnEventAllocatesNothingForItsSubscribers(t *testing.T) {
	// The average rounds down, which hides the one chunk that about a hundred events share.
	if allocations := testing.AllocsPerRun(2000, fanOut(t, 100)); allocations != 0 {
		t.Errorf("%v allocations for an event", allocations)
	}
}

func BenchmarkFanOut(b *testing.B) {
	for _, subscribers := range []int{1, 1000, 10_000} {
		b.Run(fmt.Sprint(subscribers), func(b *testing.B) {
			publish := fanOut(b, subscribers)
			b.ReportAllocs()
			for b.Loop() {
				publish()
			}
		})
	}
}
