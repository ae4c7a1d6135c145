package budget

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestKrakenAllowsAPollASecondWithJitter(t *testing.T) {
	p, jitter := load(t, "policy: kraken"), rand.New(rand.NewPCG(1, 2))
	for _, call := range []string{"?Ticker", "?Trades"} {
		c := newClient(p, "")
		for i := range 3600 {
			c.now = start.Add(time.Duration(i)*time.Second + time.Duration(jitter.Int64N(int64(900*time.Millisecond))))
			c.pass(t, call, 0)
		}
	}
}

func TestKrakenCountsPublicCallsByIPAndSomeByPair(t *testing.T) {
	c := newClient(load(t, "policy: kraken"), "")
	c.expect(t, "?Trades", 0, 2, "public_market")
	c.expect(t, "?OHLC", 0, 0, "public_market")
	c.expect(t, "?Ticker", 0, 2, "public")
	c.Market = "B"
	c.expect(t, "?GET /0/public/OHLC?pair=B", 0, 2, "public_market")
	c.expect(t, "?Depth", 0, 0, "public")
	c.expect(t, "Depth", 0, 0, "public")
	c.expect(t, "Balance", 0, 15, "counter")
	c.pass(t, "?POST /ws/token", 0)
	c.IP = "192.0.2.2"
	c.expect(t, "?Depth", 0, 2, "public")
}

func TestKrakenCounter(t *testing.T) {
	p := load(t, "policy: kraken")
	for call, want := range map[string]string{
		"Stake": "counter:1", "Unstake": "counter:1", "TradeBalance": "counter:1", "POST /0/private/Ledgers": "counter:4",
		"AddOrder": "trading:1", "addOrder": "trading:1", "POST /0/private/AddOrder": "trading:1", "CancelOrder": "", "cancelOrder": "",
	} {
		c := newClient(p, "")
		if c.pass(t, call, 0); c.spent() != want {
			t.Errorf("%s took %q, want %q", call, c.spent(), want)
		}
	}

	// Each key has its own. One that is spent exactly brings no penalty.
	c := newClient(p, "Pro")
	for _, c.Key = range []string{"first", "second"} {
		for range 5 {
			c.pass(t, "ClosedOrders", 0)
		}
	}
	c.now = c.now.Add(time.Second)
	c.expect(t, "Balance", 0, 1, "counter")
	c.pass(t, "AddOrder", 0)
}

func TestKrakenPenalisesPublicAndPrivateCalls(t *testing.T) {
	for _, call := range []string{"?Ticker", "?Trades", "Balance"} {
		c := newClient(load(t, "policy: kraken"), "Pro")
		c.exhaust(call, 0)
		for range 3 {
			c.now = c.now.Add(2 * time.Second)
			if r := c.charge(call, 0); r.RetryAfter != 3*time.Second || r.Remaining != 0 {
				t.Errorf("%s: an attempt must extend the penalty: %+v", call, r)
			}
		}
		c.now = c.now.Add(3 * time.Second)
		c.pass(t, call, 0)
	}
}

func TestKrakenTradingIsByPairWithNoPenalty(t *testing.T) {
	c := newClient(load(t, "policy: kraken"), "Pro")
	c.expect(t, "AddOrder", 0, 180, "trading")
	c.pass(t, "CancelOrder", 0)
	c.now, c.Key = c.now.Add(2*time.Second), "another"
	c.expect(t, "order.place", 0, 7, "trading") // 2 s at 3.75

	c.Market = "B"
	if r := c.meter.Surcharge(c.now, &c.Caller, c.Policy.Request("CancelOrder"), 8); r.Remaining != 172 {
		t.Errorf("%+v", r)
	}
}
