//go:build unix

package cluster

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/wsbroker/wsbroker/internal/natstest"
)

// race dials once for each token, all at once and over every broker. Those refused must get the code.
func (f *fleet) race(t *testing.T, tokens []string, address func() string, code, scope string) (winners []*socket) {
	var mu sync.Mutex
	var racers sync.WaitGroup
	for i, token := range tokens {
		racers.Go(func() {
			s, a := f.broker(i).dialPatiently(t, token, address())
			mu.Lock()
			defer mu.Unlock()
			if s != nil {
				winners = append(winners, s)
			} else if a.Code != code || a.Scope != scope {
				t.Errorf("got %+v, want %s", a, code)
			}
		})
	}
	racers.Wait()
	return winners
}

func TestOneSetOfLimits(t *testing.T) {
	t.Parallel()
	f := startFleet(t, nil)
	heard := watchPresence(t, connectNATS(t, f.nats.URLs()))

	t.Run("a raced token of each kind opens one socket", func(t *testing.T) {
		for kind, token := range map[string]string{
			"admin":   f.broker(0).mint(t, "racer"),
			"API key": f.broker(1).awaitKey(t, f.broker(0).createKey(t, "racer")),
			"JWT":     signJWT(t, "racer"),
		} {
			copies := strings.Fields(strings.Repeat(token+" ", 50))
			if winners := f.race(t, copies, newAddress, "ws_token_invalid", ""); len(winners) != 1 {
				t.Errorf("%s: %d sockets", kind, len(winners))
			}
		}
	})

	t.Run("raced caps admit exactly five", func(t *testing.T) {
		oneAddress := newAddress()
		for scope, address := range map[string]func() string{"account": newAddress, "ip": func() string { return oneAddress }} {
			var tokens []string
			for i := range 100 {
				account := "capped"
				if scope == "ip" {
					account = fmt.Sprint("neighbour", i)
				}
				tokens = append(tokens, f.broker(i+1).mint(t, account))
			}
			winners := f.race(t, tokens, address, "ws_conn_limit_exceeded", scope)
			if len(winners) != 5 {
				t.Errorf("%d got past the %s cap", len(winners), scope)
			}
			for _, s := range winners {
				s.close()
			}
		}
		f.broker(0).awaitUsage(t, "capped", 0, 0)
		heard.await(t, "capped", true, false)
	})

	// subscribeAll sends every subscribe before it reads an answer.
	subscribeAll := func(t *testing.T, account string, sockets, each int) (granted int) {
		var open []*socket
		for i := range sockets {
			open = append(open, f.broker(i).open(t, account))
		}
		for market := range each {
			for _, s := range open {
				s.send(subscribeTo(fmt.Sprint("M", market)))
			}
		}
		for _, s := range open {
			for range each {
				if reply := s.next(); reply.Op == "subscribed" {
					granted++
				} else if reply.Code != "subscription_limit_exceeded" || reply.Scope != "account" {
					t.Errorf("got %+v", reply)
				}
			}
		}
		f.broker(0).awaitUsage(t, account, sockets, granted)
		return granted
	}

	t.Run("500 concurrent subscribes under the ceiling are all granted", func(t *testing.T) {
		f.broker(0).mustAdmin(t, http.MethodPut, "/admin/tiers", `{"address":"maker","tier":"MarketMaker"}`)
		for _, b := range f.brokers {
			eventually(t, "the tier spreads", func() bool { return b.admin(http.MethodGet, "/admin/accounts/maker", "").Tier == "MarketMaker" })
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

	t.Run("a key deleted on one replica closes its socket on another", func(t *testing.T) {
		key := f.broker(0).createKey(t, "keyed")
		s := f.broker(1).redeem(t, f.broker(1).awaitKey(t, key))
		f.broker(2).mustAdmin(t, http.MethodDelete, "/admin/keys/"+key.KeyID, "")
		s.wantClosed(t, websocket.StatusPolicyViolation, "revoked")
	})

	t.Run("another network shares nothing", func(t *testing.T) {
		other := startReplica(t, f.nats.URLs(), "--network", "testnet")
		token := f.broker(0).mint(t, "both")
		other.wantRefusal(t, token, "ws_token_invalid")
		f.broker(0).redeem(t, token)
		for range 5 {
			other.open(t, "both")
		}
		if a := other.mintWithKey(f.broker(0).createKey(t, "both")); a.Status != http.StatusUnauthorized {
			t.Errorf("the other network's key: %+v", a)
		}
	})

	t.Run("writes are counted", func(t *testing.T) {
		response, err := httpClient.Get("http://" + f.broker(0).AdminListen + "/metrics")
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		if !regexp.MustCompile(`(?m)^wsbroker_ledger_writes_total [1-9]`).Match(body) {
			t.Error("no writes in the metrics")
		}
	})
}

func TestANATSWithoutJetStreamStopsTheStart(t *testing.T) {
	t.Parallel()
	plain := natstest.Run(t, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	b := spawn(t, "--cluster", "--nats", plain.ClientURL())
	if code := b.awaitExit(t); code == 0 || !strings.Contains(b.log.String(), "--cluster needs JetStream") {
		t.Fatalf("exit code %d", code)
	}
}

func TestASingleProcessBecomesACluster(t *testing.T) {
	t.Parallel()
	urls, dataDir := natstest.Start(t, 1).URLs(), t.TempDir()
	single := spawn(t, "--nats", urls[0], "--data-dir", dataDir).awaitReady(t)
	key := single.createKey(t, "mover")
	single.mustAdmin(t, http.MethodPut, "/admin/tiers", `{"address":"mover","tier":"MarketMaker"}`)
	single.mustAdmin(t, http.MethodPut, "/admin/bans/outcast", "")
	single.signal(t, syscall.SIGKILL)
	single.awaitExit(t)

	startReplica(t, urls, "--data-dir", dataDir)
	// A replica that starts before NATS is reachable knows no keys yet, and must not call one bad.
	link := natstest.NewLink(t, urls[0])
	link.Cut()
	second := spawn(t, "--cluster", "--nats", link.URL()).awaitListening(t)
	if a := second.mintWithKey(key); a.Code != "admission_unavailable" {
		t.Errorf("before NATS: %+v", a)
	}
	link.Mend()
	second.awaitReady(t).redeem(t, second.mintWithKey(key).Token)
	second.wantRefusal(t, second.mint(t, "outcast"), "account_banned")
	if a := second.admin(http.MethodGet, "/admin/accounts/mover", ""); a.Tier != "MarketMaker" {
		t.Errorf("the tier is %q", a.Tier)
	}
}
