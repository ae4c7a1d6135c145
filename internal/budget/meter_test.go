package budget

import (
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/internal/policy"
	"github.com/wsbroker/wsbroker/internal/seeded"
)

// For any two budgets and any schedule: neither gives more than capacity plus
// refill over any span, a refusal debits nothing, and waiting as told succeeds.
func TestAnySchedule(t *testing.T) {
	seeded.Check(t, 100, func(rt *rapid.T) {
		capacity, refill := rapid.IntRange(1, 40).Draw(rt, "capacity"), float64(rapid.IntRange(1, 5000).Draw(rt, "refill"))/100
		count, window := rapid.IntRange(1, 60).Draw(rt, "count"), time.Duration(rapid.IntRange(1, 5).Draw(rt, "window"))*time.Second
		c := newClient(load(t, fmt.Sprintf(`
policy: none
default_tier: T
tiers: {T: {sockets: 1, subscriptions: 1, account_subscriptions: 1, frame_rate: 1}}
budgets:
  bucket: {scope: account, capacity: %d, refill: %g/s, penalty: %s}
  window: {scope: ip, capacity: %d, window: %s}
costs: {requests: {both: {bucket: {per_item: 1}, window: {per_item: 1}}}}
`, capacity, refill, rapid.SampledFrom([]string{"null", "700ms"}).Draw(rt, "penalty"), count, window)), "")
		used := func() (sum [2]float64) {
			draws := c.plan(new([policy.MaxBudgets]draw), c.Policy.Request("both"), 1)
			c.meter.table.close(nil, c.meter.table.open(draws, c.now.UnixNano()))
			return [2]float64{draws[0].tally.used, draws[1].tally.used}
		}
		type grant struct {
			at    time.Time
			items int
		}
		var grants []grant
		for range rapid.IntRange(1, 80).Draw(rt, "steps") {
			c.now = c.now.Add(time.Duration(rapid.Int64Range(0, int64(time.Second)).Draw(rt, "pause")))
			c.meter.Forget(c.now)
			items, before := rapid.IntRange(1, 50).Draw(rt, "items"), used()
			if r := c.charge("both", items); r.Refused() {
				if used() != before {
					rt.Fatalf("a refusal debited: %v, then %v", before, used())
				}
				if !rapid.Bool().Draw(rt, "waits") {
					continue
				}
				if c.now = c.now.Add(r.RetryAfter); c.charge("both", items).Refused() {
					rt.Fatalf("refused after waiting %s", r.RetryAfter)
				}
			}
			grants = append(grants, grant{c.now, items})
			var inSpan, inWindow int
			for i := len(grants) - 1; i >= 0; i-- {
				g := grants[i]
				inSpan += min(g.items, capacity)
				if g.at.UnixNano()/int64(window) == c.now.UnixNano()/int64(window) {
					inWindow += min(g.items, count)
				}
				if float64(inSpan) > float64(capacity)+refill*c.now.Sub(g.at).Seconds()+1e-5 || inWindow > count {
					rt.Fatalf("%d in %s, %d in the window", inSpan, c.now.Sub(g.at), inWindow)
				}
			}
		}
	})
}

func TestConcurrentChargesAreExact(t *testing.T) {
	c := newClient(load(t, ""), "MarketMaker")
	var passed atomic.Int64
	var clients sync.WaitGroup
	for i := range 8 {
		own := *c
		own.Key, own.KeyRate = strconv.Itoa(i), 300
		clients.Go(func() {
			n, _ := own.exhaust("GET /markets", 0)
			passed.Add(int64(n))
		})
	}
	if clients.Wait(); passed.Load() != 2000 {
		t.Errorf("%d passed", passed.Load())
	}
}

func TestUseCarriesOverAChangeOfFigures(t *testing.T) {
	c := newClient(load(t, ""), "Pro")
	c.expect(t, "POST /orders", 0, 20, "order")
	c.Policy = load(t, "budgets: {order: {capacity: 25}}")
	c.Tier = c.Policy.FirstTier()
	c.expect(t, "POST /orders", 0, 5, "order")
	c.Tier = c.Policy.FirstTier("MarketMaker")
	c.expect(t, "POST /orders", 0, 1975, "order")
	// A demotion does not leave 2,000 tokens to be repaid at 20 a second.
	c.Tier = c.Policy.FirstTier()
	if r := c.charge("POST /orders", 0); !r.Refused() || r.RetryAfter > time.Second {
		t.Errorf("%+v", r)
	}
}

func TestARefundRestoresEveryBudget(t *testing.T) {
	c := newClient(load(t, "policy: novig"), "")
	c.pass(t, "upgrade", 1)
	if c.meter.Refund(c.now, &c.Caller, c.Policy.Upgrade(), 1); c.spent() != "" {
		t.Error(c.spent())
	}
}

func TestSocketScope(t *testing.T) {
	c := newClient(load(t, "budgets: {own: {scope: socket, capacity: 3, window: 1s}}\ncosts: {subscribe: {own: 1}}"), "")
	for _, c.Socket = range []string{"1", "2"} {
		c.expect(t, "subscribe book", 1, 3, "own")
	}
}

func TestSurchargeDebtIsBounded(t *testing.T) {
	c := newClient(load(t, "policy: udx"), "")
	for range 10 {
		c.meter.Surcharge(c.now, &c.Caller, c.Policy.Request("order.place"), 1<<30)
	}
	if r := c.charge("order.place", 0); millis(r.RetryAfter) != 1050 {
		t.Errorf("%+v", r)
	}
}

func TestAClockSetBackDoesNotLockClientsOut(t *testing.T) {
	c := newClient(load(t, ""), "")
	c.exhaust("POST /orders", 0)
	c.now = c.now.Add(-time.Hour)
	c.expect(t, "POST /orders", 0, 0, "order")
	c.now = c.now.Add(time.Second)
	c.expect(t, "POST /orders", 0, 20, "order")
}

func TestIdleScopesAreForgotten(t *testing.T) {
	c := newClient(load(t, "policy: kraken"), "")
	c.exhaust("upgrade", 0)
	c.charge("Ledgers", 0)
	for i, after := range []time.Duration{12 * time.Second, 13 * time.Second, 10 * time.Minute} {
		if held := c.meter.Forget(start.Add(after)); held != 2-i {
			t.Errorf("%d held after %s, want %d", held, after, 2-i)
		}
	}
}

func BenchmarkCharge(b *testing.B) {
	for _, c := range []struct{ policy, op string }{{"nexus", "POST /orders"}, {"nexus", "GET /fills"}, {"hypercall", "order.cancel"}} {
		b.Run(c.policy+" "+c.op, func(b *testing.B) {
			client := newClient(load(b, "policy: "+c.policy), "")
			client.Key = "key"
			op := client.Policy.Request(c.op)
			b.ReportAllocs()
			for b.Loop() {
				client.now = client.now.Add(time.Second)
				if client.meter.Charge(client.now, &client.Caller, op, 1).Refused() {
					b.Fatal("refused")
				}
			}
		})
	}
}

func BenchmarkMillionScopesGoIdle(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	c := newClient(load(b, ""), "")
	op := c.Policy.Request("POST /orders")
	for b.Loop() {
		before := heap()
		for i := range 1_000_000 {
			c.Account = strconv.Itoa(i)
			c.meter.Charge(c.now, &c.Caller, op, 0)
		}
		b.ReportMetric((heap()-before)/1e6, "B/active-scope")
		c.now = c.now.Add(time.Second)
		c.meter.Forget(c.now)
		b.ReportMetric((heap()-before)/1e6, "B/idle-scope")
	}
}
