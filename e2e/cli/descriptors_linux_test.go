package cli

import (
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestSilentConnectionsLeaveDescriptorsForEverythingElse(t *testing.T) {
	t.Parallel()
	const limit, silent = 400, 1000
	p := serve(t, t.TempDir(), "").Ready()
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
