//go:build unix

package cluster

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestTokensThroughARollingNATSRestart(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, nil)
	ctx, stop := context.WithCancel(t.Context())
	var redeemed atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for id := range 6 {
		clients.Go(func() {
			for i := id; ctx.Err() == nil; i++ {
				token := f.broker(i).mint(fmt.Sprint("client", id, "-", i))
				// After a 503, the same token goes to the next replica.
				var s *brokertest.Socket
				a := patiently(func() (a brokertest.Response) {
					i++
					s, a = f.broker(i).dial(token, newAddress())
					return a
				})
				if s == nil {
					t.Errorf("a fresh token got %+v", a)
					return
				}
				if _, a := f.broker(i+1).dialPatiently(token, newAddress()); a.Code() != "ws_token_invalid" {
					t.Errorf("a spent token got %+v", a)
					return
				}
				s.Drop()
				redeemed.Add(1)
				time.Sleep(10 * time.Millisecond) // Bounds the load.
			}
		})
	}
	progress := func() {
		goal := redeemed.Load() + 60
		brokertest.Eventually(t, "tokens to be redeemed", func() bool { return redeemed.Load() >= goal || t.Failed() })
	}
	for node := range 3 {
		progress()
		f.nats.Stop(node)
		progress()
		f.nats.Restart(node)
		f.nats.AwaitHealthy()
	}
	progress()
	t.Logf("%d tokens", redeemed.Load())
}

// One node of three keeps core NATS going, and JetStream without a quorum.
func TestJetStreamUnreachable(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, func(_ int, urls []string) []string { return urls[:1] })
	publisher, b := connectNATS(t, f.nats.URLs()[:1]), f.broker(0)
	s, token := b.openSubscribed("steady"), b.mint("newcomer")
	leaver := b.open("leaver")

	f.nats.Kill(1)
	f.nats.Kill(2)
	leaver.Drop()
	for seq := 1; seq <= 3; seq++ {
		if _, got := f.broker(seq).dial(token, newAddress()); got.Code() != "admission_unavailable" {
			t.Errorf("an upgrade got %d %s", got.Status, got.Body)
		}
		s.Send(subscribeTo("B"))
		s.ExpectError("admission_unavailable")
		must(t, publish(publisher, "md.trades.A", seq))
		if event := s.Next(); event.Op != "event" || event.Seq != uint64(seq) {
			t.Fatalf("got %+v during the outage", event)
		}
	}

	f.nats.Restart(1)
	f.nats.Restart(2)
	b.awaitUsage("leaver", 0, 0)
	b.awaitUsage("steady", 1, 1)
	f.broker(1).redeem(token)
	ask(t, s, subscribeTo("B"), "subscribed")
}

func TestNATSRestartsWithoutItsStore(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, nil)
	key := f.broker(0).createKey("keyed")
	f.broker(0).mustAdmin(http.MethodPut, "/admin/bans/outcast", "")
	spent := []string{f.broker(0).mint("full"), signJWT(t, "full")}
	held := []*brokertest.Socket{f.broker(0).redeem(spent[0]), f.broker(1).redeem(spent[1])}
	for i := range 3 {
		held = append(held, f.broker(i).openSubscribed("full"))
	}
	unspent := []string{f.broker(0).mint("early"), signJWT(t, "early"), f.broker(1).awaitKey(key)}

	for node := range 3 {
		f.nats.Kill(node)
		f.nats.Wipe(node)
	}
	for node := range 3 {
		f.nats.Restart(node)
	}

	for i, token := range append(spent, unspent...) {
		f.broker(i).wantRefusal(token, "ws_token_invalid")
	}
	f.broker(2).wantRefusal(f.broker(0).mint("full"), "ws_conn_limit_exceeded")
	f.broker(2).awaitUsage("full", 5, 3)
	for _, s := range held {
		wantOpen(t, s)
	}
	newcomer := startReplica(t, f.nats.URLs())
	f.broker(0).redeem(newcomer.awaitKey(key))
	f.broker(1).redeem(signJWT(t, "late"))
	brokertest.Eventually(t, "the ban to be back", func() bool {
		s, a := newcomer.dial(newcomer.mint("outcast"), newAddress())
		if s != nil {
			s.Drop()
		}
		return a.Code() == "account_banned"
	})
}
