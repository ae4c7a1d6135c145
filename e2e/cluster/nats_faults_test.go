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
)

func TestTokensThroughARollingNATSRestart(t *testing.T) {
	t.Parallel()
	f := startFleet(t, nil)
	ctx, stop := context.WithCancel(t.Context())
	var redeemed atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for id := range 6 {
		clients.Go(func() {
			for i := id; ctx.Err() == nil; i++ {
				token := patiently(func() answer { return f.broker(i).tryMint(fmt.Sprint("client", id, "-", i)) }).Token
				// After a 503, the same token goes to the next replica.
				var s *socket
				a := patiently(func() (a answer) {
					i++
					s, a = f.broker(i).dial(t, token, newAddress())
					return a
				})
				if s == nil {
					t.Errorf("a fresh token got %+v", a)
					return
				}
				if _, a := f.broker(i+1).dialPatiently(t, token, newAddress()); a.Code != "ws_token_invalid" {
					t.Errorf("a spent token got %+v", a)
					return
				}
				s.close()
				redeemed.Add(1)
				time.Sleep(10 * time.Millisecond) // Bounds the load.
			}
		})
	}
	progress := func() {
		goal := redeemed.Load() + 60
		eventually(t, "tokens are redeemed", func() bool { return redeemed.Load() >= goal || t.Failed() })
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
	f := startFleet(t, func(_ int, urls []string) []string { return urls[:1] })
	publisher, b := connectNATS(t, f.nats.URLs()[:1]), f.broker(0)
	s, token := b.open(t, "steady").subscribe(t, "A"), b.mint(t, "newcomer")
	leaver := b.open(t, "leaver")

	f.nats.Kill(1)
	f.nats.Kill(2)
	leaver.close()
	refusesInTime := func(what string, try func() (code string)) {
		started := time.Now()
		// The broker's own bound is 2 s. The rest is for a busy machine.
		if code, took := try(), time.Since(started); code != "admission_unavailable" || took > 3*time.Second {
			t.Errorf("%s: %q after %v", what, code, took)
		}
	}
	for seq := 1; seq <= 3; seq++ {
		refusesInTime("upgrade", func() string {
			_, a := f.broker(seq).dial(t, token, newAddress())
			return a.Code
		})
		refusesInTime("subscribe", func() string {
			s.send(subscribeTo("B"))
			return s.next().Code
		})
		must(t, publish(publisher, "md.trades.A", seq))
		if event := s.next(); event.Op != "event" || event.Seq != seq {
			t.Fatalf("got %+v during the outage", event)
		}
	}

	f.nats.Restart(1)
	f.nats.Restart(2)
	b.awaitUsage(t, "leaver", 0, 0)
	b.awaitUsage(t, "steady", 1, 1)
	f.broker(1).redeem(t, token)
	s.subscribe(t, "B")
}

func TestNATSRestartsWithoutItsStore(t *testing.T) {
	t.Parallel()
	f := startFleet(t, nil)
	key := f.broker(0).createKey(t, "keyed")
	f.broker(0).mustAdmin(t, http.MethodPut, "/admin/bans/outcast", "")
	spent := []string{f.broker(0).mint(t, "full"), signJWT(t, "full")}
	held := []*socket{f.broker(0).redeem(t, spent[0]), f.broker(1).redeem(t, spent[1])}
	for i := range 3 {
		held = append(held, f.broker(i).open(t, "full").subscribe(t, "A"))
	}
	unspent := []string{f.broker(0).mint(t, "early"), signJWT(t, "early"), f.broker(1).awaitKey(t, key)}

	for node := range 3 {
		f.nats.Kill(node)
		f.nats.Wipe(node)
	}
	for node := range 3 {
		f.nats.Restart(node)
	}

	for i, token := range append(spent, unspent...) {
		f.broker(i).wantRefusal(t, token, "ws_token_invalid")
	}
	f.broker(2).wantRefusal(t, f.broker(0).mint(t, "full"), "ws_conn_limit_exceeded")
	f.broker(2).awaitUsage(t, "full", 5, 3)
	for _, s := range held {
		s.wantOpen(t)
	}
	newcomer := startReplica(t, f.nats.URLs())
	f.broker(0).redeem(t, newcomer.awaitKey(t, key))
	f.broker(1).redeem(t, signJWT(t, "late"))
	eventually(t, "the ban is back", func() bool {
		s, a := newcomer.dial(t, newcomer.mint(t, "outcast"), newAddress())
		if s != nil {
			s.close()
		}
		return a.Code == "account_banned"
	})
}
