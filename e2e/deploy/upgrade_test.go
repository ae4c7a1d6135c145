//go:build external

package deploy

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

// runOld starts the first release, which knows nothing of tiers on channels, permissions, sub-accounts or IP bans.
func runOld(t *testing.T, program, dataDir string, flags ...string) *brokertest.Process {
	t.Helper()
	const free = "127.0.0.1:0"
	return brokertest.RunProgram(t, program, dataDir, nil, append([]string{"serve", "--listen", free, "--admin-listen", free, "--data-dir", dataDir}, flags...)...)
}

func stop(p *brokertest.Process) {
	p.Signal(syscall.SIGTERM)
	p.AwaitExit()
}

func TestUpgradingFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	program := brokertest.BuildFirstRelease(t)
	t.Run("one process", func(t *testing.T) { upgradeOneProcess(t, program) })
	t.Run("a cluster", func(t *testing.T) { upgradeACluster(t, program) })
}

func upgradeOneProcess(t *testing.T, program string) {
	dataDir, embedded := t.TempDir(), "--nats-listen=127.0.0.1:0"
	old := runOld(t, program, dataDir, embedded).AwaitListening()
	key := old.NewKey("alice")
	old.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"alice","tier":"MarketMaker"}`)
	old.MustAdmin(http.MethodPut, "/admin/bans/mallory", `{"for":"1h"}`)
	want := directoryOf(old.Endpoint)
	stop(old)

	b := brokertest.Start(t, "", func(o *config.Overrides) { o.DataDir = dataDir })
	if got := directoryOf(b.Endpoint); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	b.Open(b.KeyToken(key))
	b.MustAdmin(http.MethodPut, "/admin/ip-bans", `{"cidr":"203.0.113.9"}`)
	b.Stop()
	runOld(t, program, dataDir, embedded).AwaitLog("has format 2")
}

func directoryOf(e brokertest.Endpoint) (listed string) {
	for _, path := range []string{"/admin/keys", "/admin/tiers", "/admin/bans"} {
		listed += e.MustAdmin(http.MethodGet, path, "")
	}
	return listed
}

func upgradeACluster(t *testing.T, program string) {
	const rules = "channels: {paid: {scope: public, tiers: [MarketMaker]}}"
	urls := natstest.Start(t, 1).URLs()
	startOld := func() *brokertest.Process {
		return runOld(t, program, t.TempDir(), "--cluster", "--nats", urls[0]).AwaitListening()
	}
	clustered := func(o *config.Overrides) { o.NATS, o.Cluster = urls, new(true) }

	old := startOld()
	old.AwaitReady()
	oldKey := old.NewKey("alice")
	b := brokertest.Start(t, "", clustered)
	b.AwaitReady()

	// Side by side, each honours the other's keys and tokens, once.
	onOld, token := old.Open(b.KeyToken(oldKey)), old.Token("alice", "")
	b.Open(token)
	if _, again := old.Dial(token, nil); again.Code() != "ws_token_invalid" {
		t.Errorf("a token that was spent on the new replica: %d %s", again.Status, again.Body)
	}
	for _, e := range []brokertest.Endpoint{old.Endpoint, b.Endpoint} {
		brokertest.Eventually(t, "both sockets in the account view", func() bool {
			return strings.Count(e.MustAdmin(http.MethodGet, "/admin/accounts/alice", ""), `"opened_at"`) == 2
		})
	}
	b.MustAdmin(http.MethodDelete, "/admin/keys/"+oldKey.ID, "")
	onOld.ExpectClose(1008, "revoked")

	// No rule can be turned on.
	uses := map[string]string{
		"PUT /admin/ip-bans":                      `{"cidr":"203.0.113.0/24"}`,
		"POST /admin/keys":                        `{"account":"desk","permissions":["trade"]}`,
		"POST /admin/tokens":                      `{"account":"desk","accounts":["sub1"]}`,
		"PATCH /admin/keys/" + b.NewKey("bob").ID: `{"accounts":["sub1"]}`,
	}
	expectOfEach := func(status int) {
		t.Helper()
		for route, body := range uses {
			method, path, _ := strings.Cut(route, " ")
			if got := b.Admin(method, path, body); got.Status != status {
				t.Errorf("%s: got %d %s, want %d", route, got.Status, got.Body, status)
			}
		}
	}
	expectOfEach(http.StatusConflict)
	if b.Reload(rules); !strings.Contains(b.Log(), "cannot turn on tiers or requires") {
		t.Error("a reload turned a rule on")
	}
	eager := brokertest.Start(t, rules, clustered)
	brokertest.Eventually(t, "the replica with rules to say why it waits", func() bool {
		return strings.Contains(eager.Admin(http.MethodGet, "/readyz", "").Body, "older release")
	})
	if _, got := eager.Dial(b.Token("alice", ""), nil); got.Status != http.StatusServiceUnavailable {
		t.Errorf("the replica with rules answered %d", got.Status)
	}

	// Once it has gone they can, and it cannot come back.
	stop(old)
	eager.AwaitReady()
	expectOfEach(http.StatusOK)
	old = startOld()
	old.AwaitLog("has format 2")
	token = b.Token("alice", "")
	if _, got := old.Dial(token, nil); got.Status != http.StatusServiceUnavailable || old.Admin(http.MethodGet, "/readyz", "").Status == http.StatusOK {
		t.Errorf("an old replica that came back is ready, or answered an upgrade with %d", got.Status)
	}
	eager.Open(token)
}
