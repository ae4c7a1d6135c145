package cli

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestSilentConnectionsLeaveDescriptorsForEverythingElse(t *testing.T) {
	t.Parallel()
	const limit, silent = 256, 1000
	// Each processor has a loop, and each loop holds descriptors.
	p := brokertest.Run(t, t.TempDir(), []string{"GOMAXPROCS=16"}, append([]string{"serve"}, freePorts...)...).Ready()
	p.LimitDescriptors(limit)
	open := p.Connect("alice", "")
	for range silent {
		connection, err := net.Dial("tcp", strings.TrimPrefix(p.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer connection.Close()
	}
	if got := p.Admin(http.MethodGet, "/healthz", ""); got.Status != http.StatusOK {
		t.Errorf("/healthz answered %d", got.Status)
	}
	p.Connect("bob", "").ExpectNothing()
	open.ExpectNothing()
	if drops := p.Metric(`wsbroker_drops_total{reason="pending_connections"}`); drops < silent-limit || strings.Contains(p.Stderr(), "too many open files") {
		t.Errorf("%v connections were dropped; the log must not show descriptors running out", drops)
	}
}
