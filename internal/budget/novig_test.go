package budget

import (
	"strconv"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

func TestNovigRules(t *testing.T) {
	c := newClient(load(t, "policy: novig"), "")
	if c.Tier.Markets != 2048 || c.Tier.Subscriptions != policy.Unlimited || c.Tier.AccountSubscriptions != policy.Unlimited {
		t.Errorf("%+v", c.Tier)
	}
	for _, c.Key = range []string{"", "alice", "other"} {
		c.expect(t, "upgrade", 0, 16, "stream")
	}
	c.Key, c.Account = "", "bob"
	c.expect(t, "upgrade", 0, 16, "stream")
}

func TestNovigRoutes(t *testing.T) {
	p := load(t, "policy: novig")
	for _, group := range []struct {
		bucket   string
		capacity int
		routes   []string
	}{
		{"place", 256, []string{"place", "POST /v3/orders"}},
		{"cancel", 256, []string{"cancel", "DELETE /v3/orders/7"}},
		{"read", 64, []string{"read", "GET /v3/limits", "GET /v3/orders"}},
		{"account", 64, []string{"GET /v3/keys", "DELETE /v3/keys/7", "POST /v3/account/subaccounts", "POST /v3/account/subaccounts/7/transfer", "transfer", "POST /transfer"}},
		{"history", 512, []string{"fills", "GET /fills", "GET /v3/transactions?limit=50", "GET /v3/portfolio/fills", "GET /v3/account/subaccounts/7/transactions", "settled_orders", "GET /v3/history/markets"}},
	} {
		for _, route := range group.routes {
			newClient(p, "").expect(t, route, 0, group.capacity, group.bucket)
		}
	}
}

func TestNovigRefillsUpToTheCapacity(t *testing.T) {
	c := newClient(load(t, "policy: novig"), "")
	c.exhaust("place", 0)
	c.now = c.now.Add(2500 * time.Millisecond)
	c.expect(t, "place", 0, 20, "place")
	c.now = c.now.Add(time.Hour)
	c.expect(t, "place", 0, 256, "place")

	refused := c.answer("place", 24)
	refused.expectHeaders(t, "Retry-After", "3")
	refused.expectRefusal(t, `"code":"RATE_LIMIT_EXCEEDED"`)
}

func TestNovigEdgeCountsEveryRequestOfAnIP(t *testing.T) {
	p := load(t, "policy: novig")
	c := newClient(p, "")
	for route, capacity := range map[string]int{"place": 256, "cancel": 256, "read": 64, "account": 64, "history": 512} {
		c.expect(t, route, 0, capacity, route)
	}
	c.Key = "second"
	c.expect(t, "place", 0, 48, "ip")
	c.expect(t, "upgrade", 0, 0, "ip")
	c.Account, c.Key = "", ""
	c.expect(t, "?GET /v3/limits", 0, 0, "ip")

	// A gateway that gives no address does not put its accounts into the strangers' bucket.
	c = newClient(p, "")
	for i := range 6 {
		c.IP, c.Key = "", strconv.Itoa(i)
		c.expect(t, "place", 0, 256, "place")
	}
	c.Account, c.Key = "", ""
	c.expect(t, "?GET /v3/limits", 0, 5, "ip")
}
