//go:build unix

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/natstest"
)

const (
	patience    = 45 * time.Second
	adminSecret = "the-cluster-tests-admin-secret-0123456789"
	jwtSecret   = "the-cluster-tests-jwt-secret-0123456789"
	// Each client has an address of its own, which a trusted peer reports.
	settings = `
listen: 127.0.0.1:0
admin_listen: 127.0.0.1:0
sequence: publisher
trusted_proxies: [127.0.0.1/32]
sockets: {drain_period: 1s, upgrade_rate: 10000}
`
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "wsbroker-cluster")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "wsbroker")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/wsbroker").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out until %s", what)
		}
	}
}

// A fleet is three brokers on three NATS nodes.
type fleet struct {
	nats    *natstest.Cluster
	brokers []*broker
}

// startFleet gives each broker the NATS addresses that route chooses, or else all of them.
func startFleet(t *testing.T, route func(i int, urls []string) []string) *fleet {
	t.Helper()
	f := &fleet{nats: natstest.Start(t, 3)}
	for i := range 3 {
		urls := f.nats.URLs()
		if route != nil {
			urls = route(i, urls)
		}
		f.brokers = append(f.brokers, startReplica(t, urls))
	}
	return f
}

func (f *fleet) broker(i int) *broker { return f.brokers[i%len(f.brokers)] }

// A broker is a wsbroker process.
type broker struct {
	Listen      string `json:"listen"`
	AdminListen string `json:"admin_listen"`

	process *exec.Cmd
	exited  chan struct{}
	log     transcript
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func startReplica(t *testing.T, urls []string, flags ...string) *broker {
	t.Helper()
	return spawn(t, append([]string{"--cluster", "--nats", strings.Join(urls, ",")}, flags...)...).awaitReady(t)
}

func spawn(t *testing.T, flags ...string) *broker {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "wsbroker.yaml")
	must(t, os.WriteFile(file, []byte(settings), 0o600))
	b := &broker{process: exec.Command(binary, append([]string{"serve", "--config", file}, flags...)...), exited: make(chan struct{})}
	b.process.Dir, b.process.Stderr = dir, &b.log
	b.process.Env = []string{"WSBROKER_ADMIN_SECRET=" + adminSecret, "WSBROKER_JWT_SECRET=" + jwtSecret}
	must(t, b.process.Start())
	go func() {
		defer close(b.exited)
		_ = b.process.Wait() // Tests read ProcessState.
	}()
	t.Cleanup(func() {
		_ = b.process.Process.Kill()
		<-b.exited
		if lines := slices.Collect(strings.Lines(b.log.String())); t.Failed() {
			t.Logf("broker %s:\n%s", b.Listen, strings.Join(lines[max(0, len(lines)-30):], ""))
		}
	})
	return b
}

func (b *broker) awaitListening(t *testing.T) *broker {
	t.Helper()
	eventually(t, "the broker listens", func() bool {
		select {
		case <-b.exited:
			t.Fatal("the broker exited")
		default:
		}
		for line := range strings.Lines(b.log.String()) {
			if strings.Contains(line, `"message":"listening"`) {
				return json.Unmarshal([]byte(line), b) == nil
			}
		}
		return false
	})
	return b
}

func (b *broker) awaitReady(t *testing.T) *broker {
	t.Helper()
	b.awaitListening(t)
	eventually(t, "the broker is ready", func() bool { return b.admin(http.MethodGet, "/readyz", "").Status == http.StatusOK })
	return b
}

func (b *broker) signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	must(t, b.process.Process.Signal(signal))
}

func (b *broker) awaitExit(t *testing.T) (code int) {
	t.Helper()
	select {
	case <-b.exited:
	case <-time.After(patience):
		t.Fatal("the broker did not exit")
	}
	return b.process.ProcessState.ExitCode()
}

func connectNATS(t *testing.T, urls []string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(strings.Join(urls, ","), append(options, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))...)
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func publish(conn *nats.Conn, subject string, seq int) error {
	return conn.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Wsbroker-Seq": {fmt.Sprint(seq)}}, Data: fmt.Append(nil, seq)})
}

// presence records what is announced of each account.
type presence struct {
	mu     sync.Mutex
	states map[string][]bool
}

func watchPresence(t *testing.T, conn *nats.Conn) *presence {
	t.Helper()
	p := &presence{states: map[string][]bool{}}
	_, err := conn.Subscribe("wsbroker.presence", func(msg *nats.Msg) {
		var heard struct {
			Account string
			Online  bool
		}
		if err := json.Unmarshal(msg.Data, &heard); err != nil {
			t.Error(err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.states[heard.Account] = append(p.states[heard.Account], heard.Online)
	})
	must(t, err)
	must(t, conn.Flush())
	return p
}

func (p *presence) await(t *testing.T, account string, want ...bool) {
	t.Helper()
	var got []bool
	eventually(t, fmt.Sprintf("the presence of %s is %v", account, want), func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		got = slices.Clone(p.states[account])
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the presence of %s is %v, want %v", account, got, want)
	}
}
