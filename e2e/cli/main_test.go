//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestMain(m *testing.M) { brokertest.Main(m) }

var freePorts = []string{"--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--nats-listen=127.0.0.1:0"}

// serve starts a broker in dir with a config file's text. Later flags beat earlier ones.
func serve(t *testing.T, dir, yaml string, flags ...string) *brokertest.Process {
	t.Helper()
	writeConfig(t, dir, yaml)
	return brokertest.Run(t, dir, nil, append(append([]string{"serve", "--config=wsbroker.yaml"}, freePorts...), flags...)...)
}

func writeConfig(t *testing.T, dir, yaml string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, "wsbroker.yaml"), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
}

// against runs a client command, pointed at a broker.
func against(t *testing.T, broker *brokertest.Process, arguments ...string) *brokertest.Process {
	t.Helper()
	return brokertest.Run(t, t.TempDir(), nil, append(arguments, "--admin", broker.AdminURL)...)
}

func expectFailure(t *testing.T, p *brokertest.Process, naming string) {
	t.Helper()
	if status := p.AwaitExit(); status == 0 || !strings.Contains(p.Stderr(), naming) {
		t.Errorf("exit status %d, want a failure that names %q", status, naming)
	}
}

func expectSuccess(t *testing.T, p *brokertest.Process) (stdout string) {
	t.Helper()
	if status := p.AwaitExit(); status != 0 {
		t.Fatalf("exit status %d", status)
	}
	return p.Stdout()
}

// publisher returns a function that publishes and waits for NATS to have the message.
func publisher(t *testing.T, url string) func(subject, body string) {
	t.Helper()
	nc, err := nats.Connect(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return func(subject, body string) {
		t.Helper()
		if err := nc.Publish(subject, []byte(body)); err != nil || nc.Flush() != nil {
			t.Fatalf("publishing: %v", err)
		}
	}
}
