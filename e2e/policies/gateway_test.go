package policies

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestAGatewayHoldsAPlaceWhileASimulationRuns(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: hypercall")
	const simulate = `"ip":"192.0.2.1","operation":"POST /risk/simulate/orders"`
	// A gateway that never asks for a hold never has to release one.
	for range 5 {
		equal(t, charge(b, simulate).Body, "{}")
	}
	var held struct{ Hold string }
	for range 4 {
		held = brokertest.Decode[struct{ Hold string }](t, charge(b, simulate+`,"hold_ms":60000`).Body)
	}
	busy := charge(b, simulate)
	equal(t, fmt.Sprint(busy.Status, " ", busy.Header.Get("Retry-After")), "429 1")
	contains(t, busy.Body, `"error":"rate_limit_exceeded"`, "allows 4 calls at once")

	for range 2 {
		equal(t, b.Admin(http.MethodDelete, "/admin/holds/"+held.Hold, "").Status, http.StatusNoContent)
	}
	contains(t, charge(b, simulate+`,"hold_ms":1`).Body, `"hold":"hld_`)
	brokertest.Eventually(t, "the short hold to lapse", func() bool { return charge(b, simulate+`,"hold_ms":60000`).Status == 200 })
	equal(t, charge(b, simulate).Status, http.StatusTooManyRequests)
}

func TestAGatewayChecksACancelBeforeItsSignature(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: hypercall")
	const cancel = `"ip":"192.0.2.1","operation":"DELETE /bulk_order","items":3000.0`
	awaitRoomIn(time.Minute)
	for range 3 {
		equal(t, charge(b, cancel+`,"check":true`).Status, 200)
	}
	equal(t, charge(b, cancel).Status, 200)
	equal(t, charge(b, cancel).Status, 200)
	contains(t, charge(b, cancel+`,"check":true`).Body, `"bucket":"ip_cancel"`, `"limit":6000`)
}

func TestAGatewayReportsASurcharge(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: kraken\ntiers: {starter: {budgets: {trading: {refill: 1/h}}}}")
	const cancel = `"account":"alice","operation":"CancelOrder","market":"币安人生USDT"`
	equal(t, charge(b, cancel).Header.Get("X-RateLimit-Remaining"), "60")
	equal(t, charge(b, cancel+`,"surcharge":8`).Header.Get("X-RateLimit-Remaining"), "52")
	equal(t, charge(b, cancel+`,"surcharge":0`).Header.Get("X-RateLimit-Remaining"), "52")
}

func TestAGatewayGivesItsOwnKeyARate(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	const read = `"account":"alice","tier":"MarketMaker","operation":"GET /markets"`
	equal(t, charge(b, read+`,"key":"old"`).Header.Get("X-RateLimit-Limit"), "20")
	equal(t, charge(b, read+`,"key":"new","request_rate":5e2`).Header.Get("X-RateLimit-Limit"), "500")
}

func TestEveryAuthenticatedNexusAnswerHasLimitAndRemaining(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, slowed("request", "key"))
	key := b.NewKey("alice")
	for range 3 {
		b.KeyToken(key)
	}
	for _, answer := range []brokertest.Response{
		b.Signed(key, "GET", "/account/rate-limit"), b.Signed(key, "GET", "/limits"), charge(b, `"account":"alice","operation":"GET /account/rate-limit"`),
	} {
		h := answer.Header
		equal(t, fmt.Sprint(h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"], h["Retry-After"]), "[20] [17] [] []")
	}
}

func TestKrakenPollingNeverHoldsUpAToken(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: kraken\n"+slowed("public"))
	for _, want := range []int{200, 200, 429} {
		equal(t, charge(b, `"ip":"127.0.0.1","operation":"Ticker"`).Status, want)
	}
	key := b.NewKey("alice")
	equal(t, b.Signed(key, "POST", "/ws/token").Status, 200)
	equal(t, b.Signed(key, "GET", "/api/v1/account/rate-limit").Status, 200)
}

const acme = "policy: udx\nmembers: {acme: [alice, bob]}\n"

func TestUDXCapsAMembersSubscriptionsOnEveryReplica(t *testing.T) {
	t.Parallel()
	replicas, _ := startReplicas(t, acme+"budgets: {member_subscriptions: {capacity: 50}}")
	alice, bob := replicas[1].Connect("alice", ""), replicas[2].Connect("bob", "")
	alice.Send(subscribeTo("trades", 49))
	lastOf(alice, 49, "subscribed")
	bob.Subscribe("trades", "A")
	another := brokertest.Request("subscribe", "trades", "B", "")
	bob.Send(another)
	contains(t, bob.ExpectError("subscription_limit_exceeded").Text, `"scope":"member"`, "holds 50 of 50")

	alice.Drop()
	brokertest.Eventually(t, "alice's room to be free", func() bool {
		return strings.Contains(replicas[2].MustAdmin("GET", "/admin/accounts/bob", ""), `"bucket":"member_subscriptions","capacity":50,"refill_tokens_per_minute":0,"remaining":49`)
	})
	bob.Subscribe("trades", "B")
}

func TestUDXCapsAMembersCommandsUntilTheyEnd(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, acme+"budgets: {writes_in_flight: {capacity: 1}}\nbackend: {timeout: 1m}")
	alice, bob := b.Connect("alice", ""), b.Connect("bob", "")
	// One that fails gives its place back too.
	alice.Send(request(0, "order.place", "{}"))
	alice.ExpectError("backend_unavailable")

	stuck := make(chan *nats.Msg, 2)
	serve(b, "cmd.order.place", func(m *nats.Msg) { stuck <- m })
	serve(b, "cmd.order.cancel", echo)
	alice.Send(request(1, "order.place", "{}"))
	first := <-stuck
	bob.Send(request(2, "order.place", "{}"))
	contains(t, bob.ExpectError("capacity_exceeded").Text, `"scope":"member"`)
	bob.Send(request(3, "order.cancel", "{}"))
	bob.Expect("response")

	echo(first)
	alice.Expect("response")
	bob.Send(request(4, "order.place", "{}"))
	echo(<-stuck)
	bob.Expect("response")
}
