package budget

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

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

func TestHypercallRoutes(t *testing.T) {
	p := load(t, "policy: hypercall")
	for _, group := range []struct {
		bucket    string
		perMinute int
		routes    []string
	}{
		{"order", 60, []string{"POST /order", "PUT /order", "PlaceOrder", "POST /v1/tee-perp/orders/submit", "POST /bulk_order", "PUT /bulk_order"}},
		{"order", 60, []string{"POST /v1/tee-perp/orders/submit-trigger", "POST /v1/tee-perp/orders/submit-batch"}},
		{"cancel", 120, []string{"POST /v1/tee-perp/cancels/submit", "POST /v1/tee-perp/cancels/submit-by-oid"}},
		{"cancel", 120, []string{"DELETE /order", "DELETE /order_cloid", "DELETE /bulk_order", "DELETE /bulk_order_cloid"}},
		{"request", 600, []string{"GET /orders?wallet=0x1", "GET /order", "POST /margin-mode"}},
		{"rfq", 10, []string{"POST /rfq/request"}},
	} {
		for _, route := range group.routes {
			newClient(p, "").expect(t, route, 0, group.perMinute, group.bucket)
		}
	}
}

func TestHypercallLimitsBySourceAndProcess(t *testing.T) {
	p := load(t, "policy: hypercall")
	for _, group := range []struct {
		name              string
		items             int
		source, inProcess int
		routes            []string
	}{
		{"cancel", 100, 6000, 60_000, []string{"DELETE /bulk_order", "DELETE /bulk_order_cloid", "DELETE /order", "DELETE /order_cloid"}},
		{"simulation", 1, 60, 600, []string{"POST /risk/simulate/portfolio", "POST /risk/simulate/orders", "POST /v1/tee-perp/preview"}},
		{"agent", 1, 120, 1200, []string{"POST /approve-agent", "DELETE /revoke-agent", "DELETE /revoke-all-agents"}},
		{"mmp", 1, 120, 1200, []string{"mmp.write"}},
	} {
		for _, route := range group.routes {
			// Calls with no valid signature spend it all, and then signed ones are refused too.
			c := newClient(p, "")
			c.Account = ""
			for ip := range group.inProcess / group.source {
				c.IP = fmt.Sprint("192.0.2.", ip)
				c.expect(t, "?"+route, group.items, group.source/group.items, "ip_"+group.name)
			}
			c.Account = "alice"
			c.expect(t, route, 1, 0, "ip_"+group.name)
			c.IP = "192.0.2.99"
			c.expect(t, route, 1, 0, "process_"+group.name)
		}
	}
}

func TestHypercallSignedWritesAlsoSpendTheWalletsRequests(t *testing.T) {
	c := newClient(load(t, "policy: hypercall"), "")
	c.answer("mmp.write", 0).expectHeaders(t, "X-RateLimit-Limit", "600", "X-RateLimit-Remaining", "599")
	c.answer("POST /approve-agent", 0).expectHeaders(t, "X-RateLimit-Limit", "600", "X-RateLimit-Remaining", "598")
	c.pass(t, "POST /risk/simulate/orders", 0)
	c.expect(t, "GET /orders", 0, 598, "request")
}

func TestHypercallRunsFourSimulationsAtOnce(t *testing.T) {
	c := newClient(load(t, "policy: hypercall"), "")
	var running []Result
	for i := range 4 {
		c.IP = fmt.Sprint("192.0.2.", i)
		running = append(running, c.take("?POST /risk/simulate/portfolio"))
	}
	c.answer("POST /v1/tee-perp/preview", 0).expectRefusal(t, `"bucket":"simulations_in_flight"`, `"limit":4`)
	running[2].Hold.Release()
	c.pass(t, "POST /v1/tee-perp/preview", 0)
}

func TestHypercallBulkNeverPassesASmallerWindow(t *testing.T) {
	p := load(t, "policy: hypercall")
	c := newClient(p, "Tier1")
	c.answer("POST /bulk_order", 50).expectRefusal(t, "waiting will not help", `"limit":30`)
	if refusal := c.charge("order.place", 31).Annotate(new(frames.Answer)); refusal.Code != frames.RateLimit || refusal.RetryAfterMS != 0 {
		t.Errorf("%+v", refusal)
	}
	c.expect(t, "PUT /bulk_order", 30, 1, "order")

	if p.Request("PUT /bulk_order").CheckItems(51) == nil || p.Request("DELETE /bulk_order").CheckItems(120) != nil {
		t.Error("a bulk order holds at most 50, and a bulk cancel has no such maximum")
	}
	newClient(p, "").expect(t, "DELETE /bulk_order", 120, 1, "cancel")
}

func TestHypercallHeadersAndBody(t *testing.T) {
	const windowEnd = 1737312060
	c := newClient(load(t, "policy: hypercall"), "")
	c.now = time.Unix(windowEnd-46, 999_999_999)
	c.pass(t, "POST /bulk_order", 17)
	c.answer("POST /order", 0).expectHeaders(t,
		"X-RateLimit-Limit", "60", "X-RateLimit-Remaining", "42", "X-RateLimit-Reset", strconv.Itoa(windowEnd), "Retry-After", "")

	c.now = time.Unix(windowEnd-45, 0)
	refused := c.answer("POST /bulk_order", 43)
	refused.expectHeaders(t, "Retry-After", "45", "X-RateLimit-Limit", "60", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "")
	refused.expectRefusal(t, `"error":"rate_limit_exceeded"`, `"retry_after_secs":45`, `"limit":60`, `"message":"`, `"code":"RATE_LIMIT_EXCEEDED"`)
}
