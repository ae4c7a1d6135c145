package budget

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

func TestUDXMembersShareBudgets(t *testing.T) {
	c := newClient(load(t, "policy: udx\nmembers: {acme: [alice, bob]}"), "")
	c.expect(t, "subscribe book", 1, 30, "read")
	c.Account, c.Key, c.Socket = "bob", "k", "2"
	c.expect(t, "GET /markets", 0, 0, "read")
	c.Account = "acme"
	c.expect(t, "GET /markets", 0, 30, "read")
}

func TestUDXHeaders(t *testing.T) {
	c := newClient(load(t, "policy: udx"), "")
	h := http.Header{}
	refusal := c.charge("subscribe book", 17*50).Headers(h, c.now, c.Tier)
	if got, want := fmt.Sprint(h), `map[Ratelimit:["read";r=12;t=1] Ratelimit-Policy:["read";q=30;w=2] X-Ratelimit-Limit:[30] X-Ratelimit-Remaining:[12]]`; got != want || refusal != nil {
		t.Errorf("got %s, %v", got, refusal)
	}
	refusal = c.charge("subscribe book", 29*50).Headers(h, c.now, c.Tier)
	if refusal.Status != 429 || refusal.Tier != "Member" || refusal.Bucket != "read" || millis(refusal.RetryAfter) != 1200 || h.Get("X-RateLimit-Reset") != "1800000002" {
		t.Errorf("%+v, %v", refusal, h)
	}
}

func TestUDXSecondsUntilFullAreTheNearest(t *testing.T) {
	for file, want := range map[string][]string{
		"policy: udx": {"r=29;t=1", "r=8;t=1", "r=7;t=2"},
		"policy: udx\nanswers: {nearest_second: false}": {"r=29;t=1", "r=8;t=2", "r=7;t=2"},
	} {
		c := newClient(load(t, file), "")
		for i, markets := range []int{1, 20 * 50, 1} {
			c.answer("subscribe book", markets).expectHeaders(t, "RateLimit", `"read";`+want[i])
		}
	}
}

func TestUDXRefusalsAreProblemDocuments(t *testing.T) {
	c := newClient(load(t, "policy: udx"), "")
	for _, route := range []string{"GET /markets", "POST /orders", "DELETE /orders/7"} {
		c.exhaust(route, 0)
		refused := c.answer(route, 0)
		refused.expectHeaders(t, "Retry-After", "1", "Cache-Control", "no-store", "Content-Type", "application/problem+json")
		refused.expectRefusal(t, `"type":"urn:udx:problem:member-rate-limit-exceeded"`, `"status":429`, `"code":"RATE_LIMIT_EXCEEDED"`)
	}
}

func TestUDXShowsAStrangerNoBucket(t *testing.T) {
	c := newClient(load(t, "policy: udx"), "")
	c.Account = ""
	none := []string{"RateLimit", "", "RateLimit-Policy", "", "X-RateLimit-Limit", "", "X-RateLimit-Remaining", "", "X-RateLimit-Reset", ""}
	c.answer("?GET /markets", 0).expectHeaders(t, none...)
	c.exhaust("?GET /markets", 0)
	refused := c.answer("?GET /markets", 0)
	refused.expectHeaders(t, append(none, "Retry-After", "1", "Cache-Control", "no-store")...)
	refused.expectRefusal(t, `{"code":"RATE_LIMIT_EXCEEDED","detail":"too many requests",`, `"type":"urn:udx:problem:unauthenticated-rate-limit-exceeded"`)

	// The same route, signed, is a read like any other.
	c.Account = "alice"
	c.expect(t, "GET /markets", 0, 30, "read")
}

func TestUDXCapsAMemberAtTheSubscriptionsOfTwoAccounts(t *testing.T) {
	for own, want := range map[string]int{"50": 100, "4000": 8000} {
		p := load(t, "policy: udx\ntiers: {member: {account_subscriptions: "+own+"}}")
		if got := p.FirstTier().Budget("member_subscriptions").Capacity; int(got) != want {
			t.Errorf("%d for accounts of %s", got, own)
		}
	}
}

func TestUDXCapsAMembersCommandsInFlight(t *testing.T) {
	c := newClient(load(t, "policy: udx\nmembers: {acme: [alice, bob]}"), "")
	var first Result
	for i := range 160 {
		c.now, c.Account = c.now.Add(time.Second), []string{"alice", "bob"}[i%2]
		if r := c.take("order.place"); r.Refused() {
			t.Fatalf("command %d: %+v", i, r)
		} else if i == 0 {
			first = r
		}
	}
	var answer frames.Answer
	if refusal := c.take("order.place").Annotate(&answer); refusal.Code != frames.CapacityExceeded || refusal.Scope != "member" || answer.RateLimit != nil {
		t.Errorf("%+v, %+v", refusal, answer)
	}
	c.pass(t, "order.cancel", 0)
	first.Hold.Release()
	c.pass(t, "order.place", 0)
}
