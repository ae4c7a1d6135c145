package admin_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestTheAccountViewCountsAMarketOnce(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "tiers: {pro: {markets: 2}}")
	s := b.Connect("alice", "")
	for _, topic := range [][2]string{{"trades", "X:A"}, {"book", "X:A"}, {"trades", "X:B"}, {"fills", ""}} {
		s.Subscribe(topic[0], topic[1])
	}
	if view := b.MustAdmin(http.MethodGet, "/admin/accounts/alice", ""); !strings.Contains(view, `{"name":"socket_markets","used":2,"limit":2}`) {
		t.Error(view)
	}
}
