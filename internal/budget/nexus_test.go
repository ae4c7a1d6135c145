package budget

import (
	"testing"
	"time"
)

func TestNexusRules(t *testing.T) {
	p := load(t, "")
	if len(p.Commands) != 0 {
		t.Error("the socket is read-only")
	}
	c := newClient(p, "Pro")
	c.expect(t, "POST /orders", 0, 20, "order")
	c.expect(t, "GET /fills", 0, 4, "request")
	c.expect(t, "DELETE /orders", 0, 20, "cancel")

	c = newClient(p, "MarketMaker")
	c.Key = "default"
	c.expect(t, "GET /markets", 0, 20, "key")
	c.expect(t, "POST /orders", 0, 2000, "order")
	c.Key, c.KeyRate = "fast", 500
	c.expect(t, "GET /markets", 0, 500, "key")
	c.Key = ""
	c.expect(t, "GET /markets", 0, 1480, "request")

	c = newClient(p, "Unlimited")
	c.Key = "k"
	c.expect(t, "GET /markets", 0, 50, "unlimited_ip")
	c.expect(t, "POST /orders", 0, 0, "unlimited_ip")
	c.expect(t, "DELETE /orders", 0, 0, "unlimited_ip")
	c.IP = "192.0.2.2"
	c.expect(t, "DELETE /orders", 0, 50, "unlimited_ip")
	c.Account, c.IP = "", ""
	c.expect(t, "?GET /markets", 0, 5, "ip")
}

func TestNexusIdlingBanksNoMoreThanASecond(t *testing.T) {
	c := newClient(load(t, ""), "")
	c.now = c.now.Add(time.Hour)
	c.expect(t, "GET /ticker", 0, 20, "request")
	c.now = c.now.Add(time.Second / 2)
	c.expect(t, "GET /ticker", 0, 10, "request")
}

func TestNexusWorkedExamples(t *testing.T) {
	p := load(t, "")

	// The four heavy reads, once each, are a whole second.
	c := newClient(p, "")
	for _, route := range []string{"/fills", "/orders/history", "/account/summary", "/account/portfolio-history"} {
		c.pass(t, route, 0)
	}
	c.expect(t, "GET /markets", 0, 0, "request")

	// A preview before each order leaves ten orders a second.
	for range 10 {
		c.pass(t, "POST /orders/preview", 0)
		c.pass(t, "POST /orders", 0)
	}
	c.expect(t, "PATCH /orders/7", 0, 0, "order")

	// A batch of any size passes on a full bucket, and empties it.
	c.now = c.now.Add(time.Second)
	c.expect(t, "POST /orders/batch", 4000, 1, "order")

	// Ten left is two heavy reads.
	c.pass(t, "GET /fills", 0)
	c.answer("GET /fills", 0).expectHeaders(t, "X-RateLimit-Remaining", "10")
	c.expect(t, "GET /fills", 0, 2, "request")
}

func TestNexusHeaders(t *testing.T) {
	c := newClient(load(t, ""), "")
	c.answer("GET /fills", 0).expectHeaders(t, "X-RateLimit-Limit", "20", "X-RateLimit-Remaining", "15", "X-RateLimit-Reset", "", "Retry-After", "")
	for range 100 {
		c.answer("GET /account/rate-limit", 0).expectHeaders(t, "X-RateLimit-Limit", "20", "X-RateLimit-Remaining", "15", "X-RateLimit-Reset", "")
	}
	c.exhaust("DELETE /orders", 0)
	refused := c.answer("DELETE /orders", 0)
	refused.expectHeaders(t, "X-RateLimit-Limit", "20", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1800000001", "Retry-After", "1")
	refused.expectRefusal(t, `"code":"RATE_LIMIT_EXCEEDED"`, `"tier":"Pro"`, `"bucket":"cancel"`)
}

func TestNexusCallersWithNoKnownIPShareOneBucket(t *testing.T) {
	c := newClient(load(t, ""), "Unlimited")
	c.IP = ""
	c.pass(t, "POST /orders", 0)
	c.pass(t, "GET /markets", 0)
	c.Account, c.Tier = "", c.Policy.FirstTier()
	c.expect(t, "?GET /markets", 0, 3, "ip")
	c.Account, c.Tier = "bob", c.Policy.FirstTier("Unlimited")
	c.expect(t, "DELETE /orders", 0, 0, "ip")
}

func TestNexusSocketCeilings(t *testing.T) {
	p := load(t, "")
	for name, want := range map[string][3]int{"Pro": {5, 50, 10}, "MarketMaker": {100, 1000, 50}} {
		tier := p.FirstTier(name)
		if [3]int{int(tier.Sockets), int(tier.Subscriptions), int(tier.FrameRate)} != want || tier.AccountSubscriptions != tier.Subscriptions {
			t.Errorf("%+v", tier)
		}
	}
	if tier := p.FirstTier("Unlimited"); min(tier.Sockets, tier.Subscriptions, tier.AccountSubscriptions, tier.FrameRate).Finite() != nil {
		t.Errorf("%+v", tier)
	}
}
