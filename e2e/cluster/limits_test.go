//go:build unix

package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

// race dials once for each token, all at once and over every broker. Those refused must get the code.
func (f *fleet) race(t *testing.T, tokens []string, address func() string, code, scope string) (winners []*brokertest.Socket) {
	var mu sync.Mutex
	var racers sync.WaitGroup
	for i, token := range tokens {
		racers.Go(func() {
			s, a := f.broker(i).dialPatiently(token, address())
			mu.Lock()
			defer mu.Unlock()
			if s != nil {
				winners = append(winners, s)
			} else if a.Code() != code || fields(a).Scope != scope {
				t.Errorf("got %+v, want %s", a, code)
			}
		})
	}
	racers.Wait()
	return winners
}

func TestOneSetOfLimits(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, nil)
	heard := watchPresence(t, connectNATS(t, f.nats.URLs()))

	t.Run("a raced token of each kind opens one socket", func(t *testing.T) {
		f := f.in(t)
		for kind, token := range map[string]string{
			"admin":   f.broker(0).mint("racer"),
			"API key": f.broker(1).awaitKey(f.broker(0).createKey("racer")),
			"JWT":     signJWT(t, "racer"),
		} {
			copies := strings.Fields(strings.Repeat(token+" ", 50))
			if winners := f.race(t, copies, newAddress, "ws_token_invalid", ""); len(winners) != 1 {
				t.Errorf("%s: %d sockets", kind, len(winners))
			}
		}
	})

	t.Run("raced caps admit exactly five", func(t *testing.T) {
		f := f.in(t)
		oneAddress := newAddress()
		for scope, address := range map[string]func() string{"account": newAddress, "ip": func() string { return oneAddress }} {
			var tokens []string
			for i := range 100 {
				account := "capped"
				if scope == "ip" {
					account = fmt.Sprint("neighbour", i)
				}
				tokens = append(tokens, f.broker(i+1).mint(account))
			}
			winners := f.race(t, tokens, address, "ws_conn_limit_exceeded", scope)
			if len(winners) != 5 {
				t.Errorf("%d got past the %s cap", len(winners), scope)
			}
			for _, s := range winners {
				s.Drop()
			}
		}
		f.broker(0).awaitUsage("capped", 0, 0)
		heard.await(t, "capped", true, false)
	})

	// subscribeAll sends every subscribe before it reads an answer.
	subscribeAll := func(t *testing.T, account string, sockets, each int) (granted int) {
		f := f.in(t)
		var open []*brokertest.Socket
		for i := range sockets {
			open = append(open, f.broker(i).open(account))
		}
		for market := range each {
			for _, s := range open {
				s.Send(subscribeTo(fmt.Sprint("M", market)))
			}
		}
		for _, s := range open {
			for range each {
				if reply := s.Next(); reply.Op == "subscribed" {
					granted++
				} else if reply.Code != "subscription_limit_exceeded" || reply.Scope != "account" {
					t.Errorf("got %+v", reply)
				}
			}
		}
		f.broker(0).awaitUsage(account, sockets, granted)
		return granted
	}

	t.Run("500 concurrent subscribes under the ceiling are all granted", func(t *testing.T) {
		f := f.in(t)
		f.broker(0).mustAdmin(http.MethodPut, "/admin/tiers", `{"address":"maker","tier":"MarketMaker"}`)
		for _, b := range f.brokers {
			brokertest.Eventually(t, "the tier to spread", func() bool { return b.account("maker").Tier == "MarketMaker" })
		}
		if granted := subscribeAll(t, "maker", 50, 10); granted != 500 {
			t.Errorf("%d granted", granted)
		}
	})

	t.Run("a raced ceiling grants exactly fifty", func(t *testing.T) {
		if granted := subscribeAll(t, "greedy", 5, 18); granted != 50 {
			t.Errorf("%d granted", granted)
		}
	})

	t.Run("a new key's first token is good on another replica", func(t *testing.T) {
		f := f.in(t)
		for i := range 10 {
			f.broker(i + 1).redeem(f.broker(i).awaitKey(f.broker(i).createKey(fmt.Sprint("hasty", i))))
		}
	})

	t.Run("a key deleted on one replica closes its socket on another", func(t *testing.T) {
		f := f.in(t)
		key := f.broker(0).createKey("keyed")
		s := f.broker(1).redeem(f.broker(1).awaitKey(key))
		f.broker(2).mustAdmin(http.MethodDelete, "/admin/keys/"+key.ID, "")
		wantExpelled(t, s, "revoked")
	})

	t.Run("another network shares nothing", func(t *testing.T) {
		f := f.in(t)
		other := startReplica(t, f.nats.URLs(), "--network", "testnet")
		token := f.broker(0).mint("both")
		other.wantRefusal(token, "ws_token_invalid")
		f.broker(0).redeem(token)
		for range 5 {
			other.open("both")
		}
		if a := other.mintWithKey(f.broker(0).createKey("both")); a.Status != http.StatusUnauthorized {
			t.Errorf("the other network's key: %+v", a)
		}
	})

	t.Run("writes are counted", func(t *testing.T) {
		f := f.in(t)
		if f.broker(0).Metric("wsbroker_ledger_writes_total") == 0 {
			t.Error("no writes in the metrics")
		}
	})
}

func TestANATSWithoutJetStreamStopsTheStart(t *testing.T) {
	t.Parallel()
	plain := natstest.Run(t, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	p := serve(t, "--cluster", "--nats", plain.ClientURL())
	if code := p.AwaitExit(); code == 0 || !strings.Contains(p.Stderr(), "--cluster needs JetStream") {
		t.Fatalf("exit code %d", code)
	}
}

func TestALateNATSWithoutJetStreamIsNamedAndWaitedOut(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink(t, "")
	p := serve(t, "--cluster", "--nats", link.URL()).AwaitListening()
	link.Redirect(natstest.Run(t, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}).ClientURL())
	p.AwaitLog("--cluster needs JetStream")
	if got := p.Admin(http.MethodGet, "/readyz", ""); got.Status != http.StatusServiceUnavailable {
		t.Errorf("/readyz answers %d", got.Status)
	}
	link.Redirect(natstest.Start(t, 1).URLs()[0])
	brokerOf(p.Ready()).open("patient")
}

func TestASingleProcessBecomesACluster(t *testing.T) {
	t.Parallel()
	urls, dataDir := natstest.Start(t, 1).URLs(), t.TempDir()
	single := brokerOf(serve(t, "--nats", urls[0], "--data-dir", dataDir).Ready())
	key := single.createKey("mover")
	single.mustAdmin(http.MethodPut, "/admin/tiers", `{"address":"mover","tier":"MarketMaker"}`)
	single.mustAdmin(http.MethodPut, "/admin/bans/outcast", "")
	single.process.Signal(syscall.SIGKILL)
	single.process.AwaitExit()

	startReplica(t, urls, "--data-dir", dataDir)
	// A replica that starts before NATS is reachable knows no keys yet, and must not call one bad.
	link := natstest.NewLink(t, urls[0])
	link.Cut()
	second := brokerOf(serve(t, "--cluster", "--nats", link.URL()).AwaitListening())
	if a := second.mintWithKey(key); a.Code() != "admission_unavailable" {
		t.Errorf("before NATS: %+v", a)
	}
	link.Mend()
	second.AwaitReady()
	second.redeem(fields(second.mintWithKey(key)).Token)
	second.wantRefusal(second.mint("outcast"), "account_banned")
	if a := second.account("mover"); a.Tier != "MarketMaker" {
		t.Errorf("the tier is %q", a.Tier)
	}
}

func TestAReplicaWithOtherSettingsWarns(t *testing.T) {
	t.Parallel()
	urls := natstest.Start(t, 1).URLs()
	startReplica(t, urls)
	if alike := serve(t, "--cluster", "--nats", urls[0]).Ready(); strings.Contains(alike.Stderr(), "other settings") {
		t.Error("a replica with the same settings warned")
	}
	// A replica asks once, and on a busy machine its peers can answer too late.
	brokertest.Eventually(t, "a warning", func() bool {
		other := serve(t, "--cluster", "--nats", urls[0], "--policy", "udx").AwaitListening()
		other.Signal(syscall.SIGKILL)
		return strings.Contains(other.Stderr(), `"sequence_differs":false,"limits_differ":true`)
	})
}
