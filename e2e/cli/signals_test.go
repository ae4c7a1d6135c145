//go:build unix

package cli

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestKeysTiersAndBansSurviveAKill(t *testing.T) {
	dir := t.TempDir()
	first := serve(t, dir, "").Ready()
	key, deleted := first.NewKey("alice"), first.NewKey("alice")
	first.MustAdmin(http.MethodDelete, "/admin/keys/"+deleted.ID, "")
	first.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"alice","tier":"MarketMaker"}`)
	first.MustAdmin(http.MethodPut, "/admin/bans/mallory", "")
	first.Signal(syscall.SIGKILL)
	first.AwaitExit()

	second := serve(t, dir, "").Ready()
	second.Open(second.KeyToken(key)).ExpectNothing()
	if got := second.Signed(key, http.MethodGet, "/account/rate-limit"); !strings.Contains(got.Body, `"tier":"marketmaker"`) {
		t.Errorf("the override is gone: %s", got.Body)
	}
	if got := second.Signed(deleted, http.MethodPost, "/ws/token"); got.Status != http.StatusUnauthorized {
		t.Errorf("a deleted key got %d", got.Status)
	}
	if _, got := second.Dial(second.Token("mallory", ""), nil); got.Code() != "account_banned" {
		t.Errorf("a banned account got %d %s", got.Status, got.Body)
	}
}

func TestADrainIsSpreadOutAndFeedsTheRest(t *testing.T) {
	const count = 5000
	broker := serve(t, t.TempDir(), "anonymous: Unlimited\nsockets: {per_ip: unlimited, upgrade_rate: unlimited, drain_period: 6s}").Ready()
	publish, unspent := publisher(t, broker.NATSURL), broker.Token("alice", "")
	type outcome struct {
		fed    bool
		closed string
	}
	outcomes := make(chan outcome, count)
	for range count {
		r, _ := broker.DialRaw(brokertest.Handshake(""))
		r.Send(brokertest.Masked(brokertest.Text, brokertest.Request("subscribe", "trades", "A", "")))
		r.Next()
		go func() {
			defer r.Close()
			first, payload, _ := r.Receive()
			for first == brokertest.Ping {
				first, payload, _ = r.Receive()
			}
			if first == brokertest.Text {
				outcomes <- outcome{true, r.Closed()}
			} else {
				outcomes <- outcome{false, brokertest.CloseText(payload)}
			}
		}()
	}

	broker.Signal(syscall.SIGTERM)
	ended := map[outcome]int{<-outcomes: 1}
	if got := broker.Admin(http.MethodGet, "/readyz", ""); got.Status != http.StatusServiceUnavailable {
		t.Errorf("after the first close, /readyz answers %d", got.Status)
	}
	if _, got := broker.Dial(unspent, nil); got.Code() != "admission_unavailable" || got.Header.Get("Retry-After") == "" {
		t.Errorf("an upgrade got %d %s", got.Status, got.Body)
	}
	publish("md.trades.A", "1")
	for range count - 1 {
		ended[<-outcomes]++
	}
	// Were they all closed at once, none would be left to get the event.
	fed, unfed := ended[outcome{true, "1012 draining"}], ended[outcome{false, "1012 draining"}]
	if fed == 0 || fed+unfed != count {
		t.Errorf("the sockets ended as %+v", ended)
	}
	expectSuccess(t, broker)
}

func TestASecondSignalDoesNotWaitForTheDrain(t *testing.T) {
	broker := serve(t, t.TempDir(), "sockets: {close_timeout: 10m}").Ready()
	silent := broker.ConnectRaw("alice", "")
	broker.Signal(syscall.SIGTERM)
	if got := silent.Closed(); got != "1012 draining" {
		t.Errorf("got %s", got)
	}
	broker.Signal(syscall.SIGTERM)
	expectFailure(t, broker, "second signal")
}

func TestAHangupReloadsTheFile(t *testing.T) {
	dir := t.TempDir()
	broker := serve(t, dir, "").Ready()
	s := broker.Connect("alice", "")
	reload := func(yaml, result string, times float64) {
		writeConfig(t, dir, yaml)
		broker.Signal(syscall.SIGHUP)
		broker.AwaitMetric(fmt.Sprintf(`wsbroker_reloads_total{result=%q}`, result), times)
	}

	reload("network: other\nchannels:\n  funding: {scope: market, kind: events}\n", "applied", 1)
	s.Subscribe("funding", "A")
	if line := broker.AwaitLog("restart"); !strings.Contains(line, "network") {
		t.Errorf("the log does not name the setting: %s", line)
	}
	reload("tiers:\n  Pro: {sockets: -1}\n", "refused", 1)
	broker.AwaitLog("wsbroker.yaml:2")
	s.Subscribe("funding", "B")
}
