//go:build unix

package cli

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

// noSecret leaves the admin secret to the data directory.
var noSecret = []string{"WSBROKER_ADMIN_SECRET="}

func TestTheLineThatDemoPrintsShowsEventsFromAnyFolder(t *testing.T) {
	dir := t.TempDir()
	demo := brokertest.Run(t, dir, noSecret, append([]string{"demo"}, freePorts...)...)
	var line string
	brokertest.Eventually(t, "the line to paste", func() bool {
		for line = range strings.Lines(demo.Stdout()) {
			if strings.Contains(line, " tail ") && strings.Contains(line, "trades:BTC-USD") {
				return true
			}
		}
		return false
	})
	if !strings.Contains(demo.Stdout(), "SYNTHETIC") {
		t.Error("the feed is not labelled")
	}
	events := expectSuccess(t, brokertest.Run(t, t.TempDir(), noSecret, append(strings.Fields(line)[1:], "-n", "3")...))
	var seqs []uint64
	for text := range strings.Lines(events) {
		if event := brokertest.Decode[brokertest.Frame](t, text); event.Op == "event" && event.Market == "BTC-USD" {
			seqs = append(seqs, event.Seq)
		}
	}
	if len(seqs) != 3 || seqs[2] != seqs[0]+2 {
		t.Errorf("tail printed:\n%s", events)
	}

	secrets, _ := filepath.Glob(filepath.Join(dir, "wsbroker-data", "*"))
	for _, file := range secrets {
		if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", file, info.Mode(), err)
		}
	}
	if len(secrets) == 0 {
		t.Error("the data directory is empty")
	}
	demo.Signal(os.Interrupt)
	expectSuccess(t, demo)
}

func TestAnExternalNATSReachesASocketOpenedWithAPrintedToken(t *testing.T) {
	url := natstest.Run(t, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}).ClientURL()
	broker := serve(t, t.TempDir(), "", "--nats", url).Ready()
	expectSuccess(t, against(t, broker, "health"))
	s := broker.Open(strings.TrimSpace(expectSuccess(t, against(t, broker, "token", "alice"))))
	s.Subscribe("trades", "BTC-USD")
	publisher(t, url)("md.trades.BTC-USD", `{"price": "1.5"}`)
	if event := s.Expect("event"); string(event.Payload) != `{"price": "1.5"}` {
		t.Errorf("got %s", event.Text)
	}
}

func TestTailResumesWithNothingLost(t *testing.T) {
	broker := serve(t, t.TempDir(), "").Ready()
	publish, link := publisher(t, broker.NATSURL), natstest.NewLink(t, strings.TrimPrefix(broker.URL, "http://"))
	tail := against(t, broker, "tail", "trades:A", "fills", "--account=alice", "--url=ws://"+link.Addr()+"/ws", "-n", "4")
	tail.AwaitLog("subscribed to fills")
	publish("md.trades.A", "1")
	brokertest.Eventually(t, "the first event", func() bool { return tail.Stdout() != "" })
	link.Cut()
	tail.AwaitLog("reconnecting")
	publish("md.trades.A", "{\n}")
	publish("md.trades.A", "3")
	publish("acct.fills.alice", "4")
	link.Mend()

	var got []string
	for text := range strings.Lines(expectSuccess(t, tail)) {
		got = append(got, string(brokertest.Decode[brokertest.Frame](t, text).Payload))
	}
	if !slices.Equal(got, []string{"1", "{}", "3", "4"}) || strings.Contains(tail.Stderr(), "wsb1_") {
		t.Errorf("tail printed:\n%s", tail.Stdout())
	}
}

func TestClientCommandsSayWhatIsWrong(t *testing.T) {
	broker := serve(t, t.TempDir(), "").Ready()
	expectFailure(t, against(t, broker, "tail", "nonsense"), "unknown_channel")
	expectFailure(t, against(t, broker, "token", "a b"), "account")
	expectFailure(t, against(t, broker, "token", "alice", "--tier=Gold"), "Gold")
	expectFailure(t, brokertest.Run(t, t.TempDir(), noSecret, "token", "alice", "--admin", broker.AdminURL), "WSBROKER_ADMIN_SECRET")
	expectFailure(t, brokertest.Run(t, t.TempDir(), []string{"WSBROKER_ADMIN_SECRET=stale"}, "token", "alice", "--admin", broker.AdminURL), "--data-dir")
	broker.Signal(syscall.SIGTERM)
	expectSuccess(t, broker)
	expectFailure(t, brokertest.Run(t, t.TempDir(), noSecret, "tail", "fills", "--admin", broker.AdminURL), "wsbroker demo")
	expectFailure(t, against(t, broker, "health"), strings.TrimPrefix(broker.AdminURL, "http://"))
}

func TestABrokerWithoutItsNATSSaysSo(t *testing.T) {
	link := natstest.NewLink(t, "")
	link.Cut()
	broker := serve(t, t.TempDir(), "", "--nats", link.URL()).AwaitListening()
	broker.AwaitLog("check --nats")
	expectFailure(t, against(t, broker, "health"), "not ready: starting")
	against(t, broker, "tail", "fills").AwaitLog("not ready (starting)")
}

func TestATakenPortNamesTheFlagThatMovesIt(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	for _, flag := range []string{"--listen", "--admin-listen", "--nats-listen"} {
		expectFailure(t, serve(t, t.TempDir(), "", fmt.Sprint(flag, "=", taken.Addr())), " "+flag)
	}
}

func TestVariablesFromComposeAndEchoStartABroker(t *testing.T) {
	t.Parallel()
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, Username: "edge", Password: "hunter2"}
	variables := []string{
		"WSBROKER_NATS=" + natstest.Run(t, options).ClientURL() + "\r", "WSBROKER_NATS_USER=edge\n", "WSBROKER_NATS_PASSWORD=hunter2\n",
		"WSBROKER_CLUSTER=", "WSBROKER_CONFIG=", "WSBROKER_TRUSTED_HOPS=", "WSBROKER_DATA_DIR=",
	}
	broker := brokertest.Run(t, t.TempDir(), variables, append([]string{"serve"}, freePorts...)...).Ready()
	// An empty variable does not hide the one that stands in for it.
	expectSuccess(t, brokertest.Run(t, t.TempDir(), []string{"WSBROKER_ADMIN=", "WSBROKER_ADMIN_LISTEN=" + broker.AdminURL + "\n"}, "health"))
}

func TestABadFileStopsTheStartWithItsLine(t *testing.T) {
	expectFailure(t, serve(t, t.TempDir(), "network: test\nsockets:\n  per_ipp: 5\n"), "wsbroker.yaml:3")
}
