//go:build external

package deploy

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

// firstRelease knows nothing of tiers on channels, permissions, sub-accounts or IP bans.
const firstRelease = "649b4e3"

func buildFirstRelease(t *testing.T) (program string) {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("this checkout lacks the commit " + firstRelease)
	}
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-c", `git archive "$0" | tar -xC "$1" && cd "$1" && go build -trimpath ./cmd/wsbroker`, firstRelease, dir)
	build.Dir = inRepository(".")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return filepath.Join(dir, "wsbroker")
}

// An oldBroker is a process of the first release.
type oldBroker struct {
	brokertest.Endpoint
	logFile string
	stop    func()
}

func runOld(t *testing.T, program, dataDir string, flags ...string) *oldBroker {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	const free = "127.0.0.1:0"
	process := exec.Command(program, append([]string{"serve", "--listen", free, "--admin-listen", free, "--data-dir", dataDir}, flags...)...)
	process.Env, process.Stderr = []string{"WSBROKER_ADMIN_SECRET=" + brokertest.Secret}, log
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	old := &oldBroker{brokertest.Endpoint{T: t, Secret: brokertest.Secret}, log.Name(), sync.OnceFunc(func() {
		_ = process.Process.Signal(syscall.SIGTERM) // it may have exited
		_, _ = process.Wait(), log.Close()
	})}
	t.Cleanup(old.stop)
	return old
}

func (b *oldBroker) awaitLog(t *testing.T, text string) (line string) {
	t.Helper()
	brokertest.Eventually(t, text+" in the old broker's log", func() bool {
		for line = range strings.Lines(read(t, b.logFile)) {
			if strings.Contains(line, text) {
				return true
			}
		}
		return false
	})
	return line
}

func (b *oldBroker) awaitListening(t *testing.T) *oldBroker {
	t.Helper()
	addresses := brokertest.Decode[map[string]string](t, b.awaitLog(t, `"listening"`))
	b.URL, b.AdminURL = "http://"+addresses["listen"], "http://"+addresses["admin_listen"]
	return b
}

func TestUpgradingFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	program := buildFirstRelease(t)
	t.Run("one process", func(t *testing.T) { upgradeOneProcess(t, program) })
	t.Run("a cluster", func(t *testing.T) { upgradeACluster(t, program) })
}

func upgradeOneProcess(t *testing.T, program string) {
	dataDir, embedded := t.TempDir(), "--nats-listen=127.0.0.1:0"
	old := runOld(t, program, dataDir, embedded).awaitListening(t)
	key := old.NewKey("alice")
	old.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"alice","tier":"MarketMaker"}`)
	old.MustAdmin(http.MethodPut, "/admin/bans/mallory", `{"for":"1h"}`)
	want := directoryOf(old.Endpoint)
	old.stop()

	b := brokertest.Start(t, "", func(o *config.Overrides) { o.DataDir = dataDir })
	if got := directoryOf(b.Endpoint); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	b.Open(b.KeyToken(key))
	b.MustAdmin(http.MethodPut, "/admin/ip-bans", `{"cidr":"203.0.113.9"}`)
	b.Stop()
	runOld(t, program, dataDir, embedded).awaitLog(t, "has format 2")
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
	startOld := func() *oldBroker {
		return runOld(t, program, t.TempDir(), "--cluster", "--nats", urls[0]).awaitListening(t)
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
	old.stop()
	eager.AwaitReady()
	expectOfEach(http.StatusOK)
	old = startOld()
	old.awaitLog(t, "has format 2")
	token = b.Token("alice", "")
	if _, got := old.Dial(token, nil); got.Status != http.StatusServiceUnavailable || old.Admin(http.MethodGet, "/readyz", "").Status == http.StatusOK {
		t.Errorf("an old replica that came back is ready, or answered an upgrade with %d", got.Status)
	}
	eager.Open(token)
}
