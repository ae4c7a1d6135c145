package budget

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// start is on the edge of every window in the built-in policies.
var start = time.Unix(1_800_000_000, 0)

// A client spends budgets on a fake clock.
type client struct {
	Caller
	meter *Meter
	now   time.Time
}

func load(t testing.TB, text string) *policy.Policy {
	t.Helper()
	c, err := config.Parse("test.yaml", []byte(text), config.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	return &c.Policy
}

func newClient(p *policy.Policy, tier string) *client {
	return &client{Caller{Policy: p, Tier: p.FirstTier(tier), Account: "alice", IP: "192.0.2.1", Socket: "1", Market: "A"}, NewMeter(), start}
}

// operation finds a price by a name in the manner of Policy.Prices. A leading ? is a call with no account.
func operation(p *policy.Policy, name string) policy.Operation {
	var channel string
	switch n, _ := fmt.Sscanf(name, "subscribe %s", &channel); {
	case n == 1:
		return p.Subscribe(channel)
	case name == "upgrade":
		return p.Upgrade()
	case name == "unsubscribe":
		return p.Unsubscribe()
	case name[0] == '?':
		return p.Unauthenticated(name[1:])
	}
	return p.Request(name)
}

func (c *client) charge(name string, items int) Result {
	return c.meter.Charge(c.now, &c.Caller, operation(c.Policy, name), items)
}

// exhaust repeats an operation until it is refused, and returns how many passed.
func (c *client) exhaust(name string, items int) (passed int, refusal Result) {
	for ; passed < 100_000 && !refusal.Refused(); passed++ {
		refusal = c.charge(name, items)
	}
	return passed - 1, refusal
}

func (c *client) expect(t *testing.T, name string, items, want int, bucket string) {
	t.Helper()
	if got, refusal := c.exhaust(name, items); got != want || refusal.Bucket != bucket {
		t.Errorf("%s: %d passed before %q refused; want %d and %q", name, got, refusal.Bucket, want, bucket)
	}
}

func TestSizes(t *testing.T) {
	const second, minute, ms = time.Second, time.Minute, time.Millisecond
	for _, c := range []struct {
		policy, tier, op, bucket string
		burst                    int
		perMinute                float64
		retry                    time.Duration
	}{
		{"nexus", "Pro", "GET /markets", "request", 20, 1200, 50 * ms},
		{"nexus", "Pro", "POST /orders", "order", 20, 1200, 50 * ms},
		{"nexus", "Pro", "DELETE /orders", "cancel", 20, 1200, 50 * ms},
		{"nexus", "MarketMaker", "GET /markets", "request", 2000, 120_000, ms},
		{"nexus", "MarketMaker", "POST /orders", "order", 2000, 120_000, ms},
		{"nexus", "MarketMaker", "DELETE /orders", "cancel", 2000, 120_000, ms},
		{"nexus", "Unlimited", "GET /markets", "unlimited_ip", 50, 3000, 20 * ms},
		{"nexus", "", "?GET /markets", "ip", 50, 3000, 20 * ms},
		{"udx", "", "GET /markets", "read", 30, 900, 67 * ms},
		{"udx", "", "order.place", "write", 20, 1200, 50 * ms},
		{"udx", "", "order.cancel", "cancel", 20, 1200, 50 * ms},
		{"hypercall", "", "order.place", "order", 60, 60, minute},
		{"hypercall", "", "order.cancel", "cancel", 120, 120, minute},
		{"hypercall", "", "GET /markets", "request", 600, 600, minute},
		{"hypercall", "", "rfq.request", "rfq", 10, 10, minute},
		{"hypercall", "Tier1", "order.place", "order", 30, 30, minute},
		{"hypercall", "Tier1", "order.cancel", "cancel", 60, 60, minute},
		{"hypercall", "Tier1", "GET /markets", "request", 300, 300, minute},
		{"hypercall", "Tier2", "order.place", "order", 120, 120, minute},
		{"hypercall", "Tier2", "order.cancel", "cancel", 300, 300, minute},
		{"hypercall", "Tier2", "GET /markets", "request", 1200, 1200, minute},
		{"hypercall", "MarketMaker", "order.place", "order", 1200, 1200, minute},
		{"hypercall", "MarketMaker", "order.cancel", "cancel", 2400, 2400, minute},
		{"hypercall", "MarketMaker", "GET /markets", "request", 6000, 6000, minute},
		{"hypercall", "MarketMaker", "rfq.request", "rfq", 10, 10, minute},
		{"novig", "", "order.place", "place", 256, 8 * 60, 125 * ms},
		{"novig", "", "order.cancel", "cancel", 256, 16 * 60, 63 * ms},
		{"novig", "", "GET /markets", "read", 64, 16 * 60, 63 * ms},
		{"novig", "", "account", "account", 64, 8 * 60, 125 * ms},
		{"novig", "", "unsubscribe", "stream", 512, 4 * 60, 250 * ms},
		{"novig", "", "history", "history", 512, 4 * 60, 250 * ms},
		{"kraken", "Starter", "Balance", "counter", 15, 19.8, 3031 * ms},
		{"kraken", "Intermediate", "Balance", "counter", 20, 30, 3 * second},
		{"kraken", "Pro", "Balance", "counter", 20, 60, 3 * second},
		{"kraken", "Starter", "order.place", "trading", 60, 60, 3 * second},
		{"kraken", "Intermediate", "order.place", "trading", 125, 140.4, 3 * second},
		{"kraken", "Pro", "order.place", "trading", 180, 225, 3 * second},
		{"kraken", "", "?Ticker", "public", 1, 60, second},
		{"kraken", "", "?Trades", "public_market", 1, 60, second},
		{"kraken", "", "?OHLC", "public_market", 1, 60, second},
		{"kraken", "", "upgrade", "upgrades", 150, 15, 10 * minute},
	} {
		client := newClient(load(t, "policy: "+c.policy), c.tier)
		burst, refusal := client.exhaust(c.op, 0)
		retry := time.Duration(millis(refusal.RetryAfter)) * ms
		if burst != c.burst || refusal.Bucket != c.bucket || refusal.Capacity != c.burst || refusal.RefillPerMinute != c.perMinute || retry != c.retry {
			t.Errorf("%+v: %d passed, then %+v", c, burst, refusal)
		}
		if client.now = client.now.Add(retry); client.charge(c.op, 0).Refused() {
			t.Errorf("%+v: refused after the wait", c)
		}
	}
}

func TestWeights(t *testing.T) {
	for name, cases := range map[string][]struct {
		op    string
		items int
		want  string
	}{
		"nexus": {
			{"GET /account/summary", 0, "key:5 request:5"}, {"GET /fills", 0, "key:5 request:5"},
			{"GET /orders/history", 0, "key:5 request:5"}, {"GET /account/portfolio-history", 0, "key:5 request:5"},
			{"get /api/v1//x/../f%69lls/?limit=1", 0, "key:5 request:5"},
			{"POST /orders/batch", 0, "order:1"}, {"POST /orders/batch", 39, "order:1"}, {"POST /orders/batch", 40, "order:2"},
			{"POST /orders/batch", 119, "order:3"}, {"POST /orders/batch", 1 << 30, "order:20"},
			{"POST /orders", 80, "order:1"}, {"POST /orders/preview", 0, "order:1"}, {"PATCH /orders/7", 0, "order:1"},
			{"DELETE /orders", 0, "cancel:1"}, {"DELETE /orders/7", 0, "cancel:1"},
			{"GET /orders", 0, "key:1 request:1"}, {"POST /ordersx", 0, "key:1 request:1"}, {"POST /ws/token", 0, "key:1 request:1"},
			{"GET /account/rate-limit", 0, ""}, {"upgrade", 0, ""}, {"subscribe trades", 50, ""}, {"unsubscribe", 1, ""},
		},
		"udx": {
			{"subscribe book", 1, "read:1"}, {"subscribe book", 49, "read:1"}, {"subscribe book", 50, "read:2"}, {"subscribe book", 5000, "read:30"},
			{"POST /ws/token", 0, "read:1"}, {"POST /orders", 0, "write:1"}, {"DELETE /orders/7", 0, "cancel:1"},
		},
		"hypercall": {
			{"order.place", 0, "order:1"}, {"order.place", 50, "order:50"},
			{"order.cancel", 7, "cancel:7 ip_cancel:7 process_cancel:7"},
		},
		"novig": {
			{"upgrade", 0, "stream:32"}, {"subscribe lifecycle", 3, "stream:3"}, {"subscribe trades", 3, "stream:12"},
			{"subscribe bbo", 3, "stream:24"}, {"subscribe book", 3, "stream:48"}, {"subscribe book", 2048, "stream:512"},
			{"subscribe orders", 1, "stream:1"}, {"unsubscribe", 9, "stream:1"}, {"history", 4, "history:5"},
		},
		"kraken": {
			{"Ledgers", 0, "counter:4"}, {"TradesHistory", 0, "counter:4"}, {"ClosedOrders", 0, "counter:4"}, {"Balance", 0, "counter:1"},
			{"order.place", 0, "trading:1"}, {"order.cancel", 0, ""},
		},
	} {
		p := load(t, "policy: "+name)
		for _, c := range cases {
			client := newClient(p, "")
			client.Key = "k"
			client.charge(c.op, c.items)
			if got := client.spent(); got != c.want {
				t.Errorf("%s: %s of %d took %q, want %q", name, c.op, c.items, got, c.want)
			}
		}
	}
}

// spent lists the budgets that are not full.
func (c *client) spent() (list string) {
	for _, u := range c.meter.Overview(c.now, &c.Caller) {
		if u.Remaining < u.Capacity {
			list += fmt.Sprintf(" %s:%d", u.Bucket, u.Capacity-u.Remaining)
		}
	}
	return list[min(len(list), 1):]
}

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

func TestUDXMembersShareBudgets(t *testing.T) {
	c := newClient(load(t, "policy: udx\nmembers: {acme: [alice, bob]}"), "")
	c.expect(t, "subscribe book", 1, 30, "read")
	c.Account, c.Key, c.Socket = "bob", "k", "2"
	c.expect(t, "GET /markets", 0, 0, "read")
	c.Account = "acme"
	c.expect(t, "GET /markets", 0, 30, "read")
}

func TestHypercallRules(t *testing.T) {
	p := load(t, "policy: hypercall")
	if place := p.Request("order.place"); place.CheckItems(50) != nil || place.CheckItems(51) == nil {
		t.Error("a bulk order holds at most 50")
	}
	c := newClient(p, "")
	c.now = start.Add(59 * time.Second)
	c.expect(t, "order.place", 0, 60, "order")
	c.now = start.Add(time.Minute - 1)
	c.expect(t, "order.place", 0, 0, "order")
	c.now = start.Add(time.Minute)
	c.expect(t, "order.place", 0, 60, "order")

	c = newClient(p, "MarketMaker")
	for ip := range 10 {
		c.IP = fmt.Sprint("192.0.2.", ip)
		for account, want := range []int{24, 24, 12} {
			c.Account = fmt.Sprint(ip, "-", account)
			c.expect(t, "order.cancel", 100, want, []string{"cancel", "cancel", "ip_cancel"}[account])
		}
	}
	c.Account, c.IP = "late", "192.0.2.99"
	c.expect(t, "order.cancel", 1, 0, "process_cancel")
}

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

func TestKrakenRules(t *testing.T) {
	c := newClient(load(t, "policy: kraken"), "Pro")
	c.expect(t, "order.place", 0, 180, "trading")
	for range 3 {
		c.now = c.now.Add(2 * time.Second)
		if r := c.charge("order.place", 0); r.RetryAfter != 3*time.Second || r.Remaining != 0 {
			t.Errorf("an attempt must extend the penalty: %+v", r)
		}
	}
	c.now = c.now.Add(2 * time.Second)
	if c.charge("order.cancel", 0).Refused() {
		t.Error("a penalty on orders refused a cancel")
	}
	c.now = c.now.Add(time.Second)
	c.expect(t, "order.place", 0, 33, "trading") // 9 s at 3.75

	c.Market = "B"
	if r := c.meter.Surcharge(c.now, &c.Caller, c.Policy.Request("order.cancel"), 8); r.Remaining != 172 {
		t.Errorf("%+v", r)
	}
	c.expect(t, "?Trades", 0, 1, "public_market")
	c.Market = "C"
	c.expect(t, "?OHLC", 0, 1, "public_market")
	c.expect(t, "?Ticker", 0, 1, "public")

	// A budget that is spent exactly brings no penalty.
	for range 20 {
		c.charge("Balance", 0)
	}
	c.now = c.now.Add(time.Second)
	c.expect(t, "Balance", 0, 1, "counter")
}

func TestHeaders(t *testing.T) {
	c := newClient(load(t, "policy: udx"), "")
	h := http.Header{}
	refusal := c.charge("subscribe book", 17*50).Headers(h, c.now, c.Tier)
	if got, want := fmt.Sprint(h), `map[Ratelimit:["read";r=12;t=2] Ratelimit-Policy:["read";q=30;w=2] X-Ratelimit-Limit:[30] X-Ratelimit-Remaining:[12]]`; got != want || refusal != nil {
		t.Errorf("got %s, %v", got, refusal)
	}
	refusal = c.charge("subscribe book", 29*50).Headers(h, c.now, c.Tier)
	if refusal.Status != 429 || refusal.Tier != "Member" || refusal.Bucket != "read" || millis(refusal.RetryAfter) != 1200 || h.Get("X-RateLimit-Reset") != "1800000002" {
		t.Errorf("%+v, %v", refusal, h)
	}
}
