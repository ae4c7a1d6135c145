//go:build unix && external

package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

func TestBesideTheFirstRelease(t *testing.T) {
	t.Parallel()
	program := brokertest.BuildFirstRelease(t)
	runOld := func(t *testing.T, urls []string) broker {
		t.Helper()
		arguments := []string{"serve", "--config=wsbroker.yaml", "--cluster", "--nats", strings.Join(urls, ",")}
		return brokerOf(brokertest.RunProgram(t, program, configured(t, "anonymous: Pro"), environment, arguments...).AwaitListening())
	}
	startOld := func(t *testing.T, urls []string) broker {
		old := runOld(t, urls)
		old.AwaitReady()
		return old
	}
	startNew := func(t *testing.T, urls []string) broker { return startReplica(t, urls) }

	for name, start := range map[string][2]func(*testing.T, []string) broker{"upgrade": {startOld, startNew}, "rollback": {startNew, startOld}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			urls := natstest.Start(t, 1).URLs()
			conn := connectNATS(t, urls)
			heard := watchPresence(t, conn)
			first := start[0](t, urls)
			key := first.createKey("keyed")
			watcher := first.openSubscribed("watcher")
			for seq := 1; seq <= 3; seq++ {
				must(t, publish(conn, "acct.fills.trader", seq))
				must(t, publish(conn, "md.trades.A", seq))
				watcher.Expect("event")
			}
			second := start[1](t, urls)

			for i, pair := range [][2]broker{{first, second}, {second, first}} {
				here, there := pair[0], pair[1]
				for _, token := range []string{here.mint("minted"), here.awaitKey(key), signJWT(t, "signed")} {
					there.redeem(token)
					here.wantRefusal(token, "ws_token_invalid")
				}
				account := []string{"mallory", "trudy"}[i]
				banned := there.open(account)
				here.mustAdmin(http.MethodPut, "/admin/bans/"+account, "")
				wantExpelled(t, banned, "revoked")
			}

			for i := range 5 {
				[]broker{first, second}[i%2].openSubscribed("full")
			}
			for _, b := range []broker{first, second} {
				b.wantRefusal(b.mint("full"), "ws_conn_limit_exceeded")
				b.awaitUsage("full", 5, 5)
				brokertest.Eventually(t, "both replicas in the survey", func() bool {
					stats := brokertest.Decode[struct{ Replicas []struct{} }](t, b.mustAdmin(http.MethodGet, "/admin/stats", "").Body)
					return len(stats.Replicas) == 2
				})
			}

			first.process.Signal(syscall.SIGTERM)
			first.process.AwaitExit()
			heard.await(t, "watcher", true, false)
			second.awaitUsage("full", 2, 2)
			s := second.open("trader")
			for channel, market := range map[string]string{"trades": "A", "fills": ""} {
				s.Resume(channel, market, 1)
				for seq := uint64(2); seq <= 3; seq++ {
					if f := s.Expect("event"); f.Seq != seq || string(f.Payload) != fmt.Sprint(seq) {
						t.Fatalf("got %s, want event %d", f.Text, seq)
					}
				}
				s.Expect("subscribed")
			}
			must(t, publish(conn, "md.trades.A", 4))
			if f := s.Expect("event"); f.Seq != 4 {
				t.Errorf("got %s", f.Text)
			}
		})
	}

	t.Run("an old replica is no way round the rules", func(t *testing.T) {
		t.Parallel()
		urls := natstest.Start(t, 1).URLs()
		old, plain := startOld(t, urls), startNew(t, urls)
		for _, call := range [][3]string{
			{http.MethodPost, "/admin/keys", `{"account":"desk","permissions":["data"]}`},
			{http.MethodPost, "/admin/tokens", `{"account":"desk","accounts":["sub1"]}`},
			{http.MethodPut, "/admin/ip-bans", `{"cidr":"192.0.2.0/24"}`},
		} {
			if got := patiently(func() brokertest.Response { return plain.Admin(call[0], call[1], call[2]) }); got.Code() != "old_replica" {
				t.Errorf("%s: %d %s", call, got.Status, got.Body)
			}
		}
		strict := brokerOf(serveWith(t, withRules, "--cluster", "--nats", urls[0]).AwaitListening())
		strict.awaitUnready("waiting for an old replica to go")

		old.process.Signal(syscall.SIGTERM)
		strict.AwaitReady()
		old = runOld(t, urls)
		old.awaitUnready("format 2")
		for _, token := range []string{"", signJWT(t, "desk"), strict.mint("desk")} {
			if _, got := old.dial(token, newAddress()); got.Code() != "admission_unavailable" {
				t.Errorf("the old replica answered %d %s", got.Status, got.Body)
			}
			strict.redeem(token)
		}
	})

	t.Run("a session fires though the oldest replica knows of none", func(t *testing.T) {
		t.Parallel()
		urls := natstest.Start(t, 1).URLs()
		backend := startBackend(t, urls)
		startOld(t, urls)
		victim := startNew(t, urls)
		startNew(t, urls)
		tr := victim.mustTrade("alice", "", time.Minute)
		victim.process.Signal(syscall.SIGKILL)
		brokertest.Eventually(t, "the session to fire", func() bool { return backend.about(tr.session).reason == "replica_lost" })
	})
}
