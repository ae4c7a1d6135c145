//go:build unix

package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

// A follower holds two markets and its account's fills through any number of reconnects.
type follower struct {
	account string
	key     brokertest.Key
	// cursors is by market, with the fills under the empty name.
	cursors    map[string]uint64
	caughtUpTo atomic.Int64
	sockets    atomic.Int64
}

// follow mints on one replica and connects to another, as it would behind a balancer.
func (c *follower) follow(ctx context.Context, t *testing.T, anyBroker func() broker) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		var s *brokertest.Socket
		a := anyBroker().mintWithKey(c.key)
		if a.Status == http.StatusOK {
			s, a = anyBroker().dial(fields(a).Token, newAddress())
		}
		if s != nil {
			c.sockets.Add(1)
			c.read(ctx, t, s)
		} else if a.Status != 0 && a.Status != http.StatusServiceUnavailable && a.Code() != "RATE_LIMIT_EXCEEDED" {
			t.Errorf("%s got %+v", c.account, a)
		}
	}
}

func (c *follower) read(ctx context.Context, t *testing.T, s *brokertest.Socket) {
	defer s.Drop()
	defer context.AfterFunc(ctx, s.Drop)()
	for market, cursor := range c.cursors {
		channel := "trades"
		if market == "" {
			channel = "fills"
		}
		// The broker may be draining already. Receive then says how the socket ended.
		_ = s.Write(t.Context(), websocket.MessageText, []byte(brokertest.Request("subscribe", channel, market, fmt.Sprint(`,"since":`, cursor))))
	}
	f, err := s.Receive()
	for ; err == nil; f, err = s.Receive() {
		switch {
		case f.Op == "subscribed":
		case f.Code == "admission_unavailable":
			return
		case f.Op == "event" && f.Seq == c.cursors[f.Market]+1:
			c.cursors[f.Market] = f.Seq
			lowest := f.Seq
			for _, cursor := range c.cursors {
				lowest = min(lowest, cursor)
			}
			c.caughtUpTo.Store(int64(lowest))
		default:
			t.Errorf("%s at %v got %+v", c.account, c.cursors, f)
			return
		}
	}
	if ctx.Err() == nil && websocket.CloseStatus(err) != websocket.StatusServiceRestart {
		t.Errorf("%s was cut off: %v", c.account, err)
	}
}

func TestReplacingEveryBrokerLosesNothing(t *testing.T) {
	t.Parallel()
	const clients, markets = 24, 6
	f := startFleet(t, 1, nil)
	var replicas [3]atomic.Pointer[broker]
	for i := range replicas {
		replicas[i].Store(new(f.broker(i)))
	}
	anyBroker := func() broker {
		b := *replicas[rand.N(len(replicas))].Load()
		b.MayBeDown = true
		return b
	}

	var subjects []string
	for market := range markets {
		subjects = append(subjects, fmt.Sprint("md.trades.M", market))
	}
	var followers []*follower
	for i := range clients {
		c := &follower{account: fmt.Sprint("client", i), cursors: map[string]uint64{
			"": 0, fmt.Sprint("M", i%markets): 0, fmt.Sprint("M", (i+1)%markets): 0,
		}}
		c.key = f.broker(0).createKey(c.account)
		followers, subjects = append(followers, c), append(subjects, "acct.fills."+c.account)
	}
	for _, b := range f.brokers {
		b.awaitKey(followers[clients-1].key)
	}

	// These are published once, so only a handover can bring them to the last replica.
	publisher := connectNATS(t, f.nats.URLs())
	must(t, publish(publisher, "md.trades.QUIET", 1))
	must(t, publish(publisher, "md.trades.QUIET", 2))
	must(t, publish(publisher, "md.book.QUIET", 7))

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var published atomic.Int64
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			seq := int(published.Add(1))
			for _, subject := range subjects {
				if err := publish(publisher, subject, seq); err != nil {
					t.Error(err)
				}
			}
		}
	})
	for _, c := range followers {
		running.Go(func() { c.follow(ctx, t, anyBroker) })
	}
	catchUp := func() {
		goal := published.Load() + 10
		for _, c := range followers {
			brokertest.Eventually(t, c.account+" to catch up", func() bool { return c.caughtUpTo.Load() >= goal || t.Failed() })
		}
	}

	for i, old := range f.brokers {
		catchUp()
		old.process.Signal(syscall.SIGTERM)
		if code := old.process.AwaitExit(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		replicas[i].Store(new(startReplica(t, f.nats.URLs())))
	}
	catchUp()
	for _, c := range followers {
		if c.sockets.Load() < 2 {
			t.Errorf("%s never had to resume", c.account)
		}
	}
	anyBroker().awaitUsage(followers[0].account, 1, 3)
	t.Logf("%d events on each of %d streams", published.Load(), len(subjects))

	s := replicas[2].Load().open("latecomer")
	for request, want := range map[string]uint64{
		`{"op":"subscribe","channel":"trades","market":"QUIET","since":1}`: 2,
		`{"op":"subscribe","channel":"book","market":"QUIET"}`:             7,
	} {
		s.Send(request)
		if event := s.Next(); event.Op != "event" || event.Seq != want {
			t.Errorf("%s got %+v", request, event)
		}
		s.Expect("subscribed")
	}
}
