package budget

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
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

func (c *client) take(name string) Result {
	return c.meter.Take(c.now, &c.Caller, operation(c.Policy, name), 0)
}

func (c *client) pass(t *testing.T, name string, items int) {
	t.Helper()
	if r := c.charge(name, items); r.Refused() {
		t.Fatalf("%s was refused at %s: %+v", name, c.now.Sub(start), r)
	}
}

// A relayed is what a gateway is given for a call.
type relayed struct{ *httptest.ResponseRecorder }

func (c *client) answer(name string, items int) relayed {
	w, result := httptest.NewRecorder(), c.charge(name, items)
	if refusal := result.Headers(w.Header(), c.now, c.Tier); refusal != nil {
		result.WriteForGateway(w, refusal)
	} else if operation(c.Policy, name).Free() {
		c.meter.DescribeFreeCall(w.Header(), c.now, &c.Caller)
	}
	return relayed{w}
}

// expectHeaders takes names and values in turn. An empty value is a header that is absent.
func (r relayed) expectHeaders(t *testing.T, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := r.Header().Get(pairs[i]); got != pairs[i+1] {
			t.Errorf("%s is %q, want %q", pairs[i], got, pairs[i+1])
		}
	}
}

func (r relayed) expectRefusal(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if r.Code != http.StatusTooManyRequests || !strings.Contains(r.Body.String(), part) {
			t.Errorf("want 429 with %s, got %d %s", part, r.Code, r.Body)
		}
	}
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
		{"kraken", "Starter", "order.place", "trading", 60, 60, second},
		{"kraken", "Intermediate", "order.place", "trading", 125, 140.4, 428 * ms},
		{"kraken", "Pro", "order.place", "trading", 180, 225, 267 * ms},
		{"kraken", "", "?Ticker", "public", 2, 60, 3 * second},
		{"kraken", "", "?Trades", "public_market", 2, 60, 3 * second},
		{"kraken", "", "?OHLC", "public_market", 2, 60, 3 * second},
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
			{"upgrade", 0, "ip:1 stream:32"}, {"subscribe lifecycle", 3, "stream:3"}, {"subscribe trades", 3, "stream:12"},
			{"subscribe bbo", 3, "stream:24"}, {"subscribe book", 3, "stream:48"}, {"subscribe book", 2048, "stream:512"},
			{"subscribe orders", 1, "stream:1"}, {"unsubscribe", 9, "stream:1"}, {"history", 4, "history:5 ip:1"},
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
