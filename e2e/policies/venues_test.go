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

func TestNexusSocketIsFreeAndReadOnly(t *testing.T) {
	t.Parallel()
	s := brokertest.Start(t, "").Connect("alice", "")
	equal(t, left(t, s.Subscribe("trades", "A")), "free")
	s.Send(request(1, "order.place", "{}"))
	equal(t, string(s.ExpectError("unknown_method").ID), "1")
}

func TestUDXMemberSharesOneBucketOverRESTAndSockets(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: udx\nmembers: {acme: [alice, bob]}\n"+slowed("read"))
	alice, bob := b.Connect("alice", ""), b.Connect("bob", "")
	alice.Send(subscribeTo("trades", 50))
	ack := lastOf(alice, 50, "subscribed")
	contains(t, ack.Text, `"rate_limit":{"bucket":"read","capacity":30,"refill_tokens_per_minute":0.016666667,"remaining":28,"full_after_ms":7`)
	equal(t, left(t, alice.Subscribe("trades", "M0")), "free")
	equal(t, left(t, bob.Subscribe("trades", "M0")), "read 27/30")
	b.Publish("md.trades.M0", "1")
	equal(t, left(t, bob.Expect("event")), "free")

	for range 27 {
		equal(t, charge(b, `"account":"alice","operation":"GET /markets"`).Status, 200)
	}
	bob.Send(brokertest.Request("subscribe", "trades", "M1", `,"id":9`))
	refusal := bob.ExpectError("rate_limit_exceeded")
	equal(t, left(t, refusal)+" "+string(refusal.ID), "read 0/30 9")
	equal(t, left(t, b.Connect("carol", "").Subscribe("trades", "M0")), "read 29/30")
	contains(t, b.MustAdmin("GET", "/admin/accounts/bob", ""), `"name":"account_subscriptions","used":1,`,
		`{"bucket":"read","capacity":30,`, `"remaining":0,`, "the read budget of 30 has too little left")
}

func TestWaitingAsToldSucceeds(t *testing.T) {
	t.Parallel()
	s := brokertest.Start(t, "policy: udx\nbudgets: {read: {capacity: 1, refill: 4/s}}").Connect("alice", "")
	for i, refusals := 0, 0; refusals < 3; i++ {
		subscribe := brokertest.Request("subscribe", "trades", fmt.Sprint("M", i), "")
		s.Send(subscribe)
		if frame := s.Next(); frame.Op == "error" {
			refusals++
			time.Sleep(time.Duration(frame.RetryAfterMS) * time.Millisecond)
			s.Send(subscribe)
			s.Expect("subscribed")
		}
	}
}

func TestHypercallWindowsAreSharedWithREST(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: hypercall")
	serve(b, "cmd.>", echo)
	s := b.Connect("alice", "")
	orders := func(n int) string { return `{"orders":[` + strings.Repeat("{},", n-1) + "{}]}" }
	awaitRoomIn(time.Minute)

	s.Send(request(1, "order.place", orders(51)))
	contains(t, s.ExpectError("invalid_frame").Message, "51 items, and the most is 50")
	equal(t, charge(b, `"account":"alice","operation":"order.place","items":51`).Status, 400)
	s.Send(request(2, "order.place", orders(50)))
	equal(t, left(t, s.Expect("response")), "order 10/60")
	equal(t, charge(b, `"account":"alice","operation":"order.place","items":10`).Header.Get("RateLimit-Policy"), `"order";q=60;w=60`)
	s.Send(request(3, "order.place", "{}"))
	equal(t, left(t, s.ExpectError("rate_limit_exceeded")), "order 0/60")
	s.Send(request(4, "order.cancel", orders(7)))
	equal(t, left(t, s.Expect("response")), "cancel 113/120")
	s.Send(request(5, "rfq.request", "{}"))
	equal(t, left(t, s.Expect("response")), "rfq 9/10")

	b.MustAdmin("PUT", "/admin/tiers", `{"address":"alice","tier":"tier2"}`)
	s.Send(request(6, "order.place", "{}"))
	equal(t, left(t, s.Expect("response")), "order 59/120")
}

func TestOneHypercallAccountCannotSpendEverybodysCancels(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: hypercall")
	serve(b, "cmd.>", echo)
	awaitRoomIn(time.Minute)
	greedy := b.Connect("bob", "")
	greedy.Send(request(1, "order.cancel", `{"orders":[`+strings.Repeat("0,", 59_999)+"0]}"))
	greedy.Next()
	equal(t, charge(b, `"account":"alice","ip":"192.0.2.1","operation":"order.cancel"`).Status, 200)
}

func TestNovigChargesUpgradesChannelsAndEvents(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: novig\nmarket_groups: {FINAL: [M0, M1, M2]}\n"+slowed("stream"))
	s, upgrade := b.Dial(b.Token("alice", ""), nil)
	equal(t, upgrade.Header.Get("X-RateLimit-Remaining"), "480")
	equal(t, left(t, s.Subscribe("book", "M0")), "stream 464/512")
	s.Send(brokertest.Request("subscribe", "book", "FINAL", ""))
	last := lastOf(s, 3, "subscribed")
	equal(t, last.Market+" "+left(t, last), "M2 stream 432/512")
	s.Resume("trades", "FINAL", 5)
	s.ExpectError("invalid_frame")
	equal(t, left(t, s.Subscribe("fills", "")), "stream 431/512")
	s.Send(brokertest.Request("unsubscribe", "book", "FINAL", ""))
	equal(t, left(t, lastOf(s, 3, "unsubscribed")), "stream 430/512")
	s.Send(brokertest.Request("unsubscribe", "book", "M0", ""))
	equal(t, left(t, s.Expect("unsubscribed")), "free")

	// Past the ceiling takes nothing, and neither does past the budget.
	s.Send(subscribeTo("lifecycle", 2049))
	s.ExpectError("subscription_limit_exceeded")
	s.Send(subscribeTo("bbo", 54))
	equal(t, left(t, s.ExpectError("rate_limit_exceeded")), "stream 430/512")
	s.Send(subscribeTo("bbo", 53))
	equal(t, left(t, lastOf(s, 53, "subscribed")), "stream 6/512")

	_, refused := b.Dial(b.Token("alice", ""), nil)
	equal(t, refused.Status, http.StatusTooManyRequests)
	contains(t, refused.Body, `"code":"RATE_LIMIT_EXCEEDED"`, `"tier":"Standard","bucket":"stream"`)
	equal(t, b.Metric("wsbroker_sockets"), 1)
	_, keyed := b.Dial(b.KeyToken(b.NewKey("alice")), nil)
	equal(t, keyed.Header.Get("X-RateLimit-Remaining"), "480")
}

func TestNovigCountsAMarketOnceOnAnyNumberOfChannels(t *testing.T) {
	t.Parallel()
	const free = "policy: novig\nmarket_groups: {FINAL: [M2047, M2048]}\nbudgets: {stream: {capacity: unlimited}}\n"
	b := brokertest.Start(t, free)
	s := b.Connect("alice", "")
	s.Send(subscribeTo("lifecycle", 2047))
	lastOf(s, 2047, "subscribed")
	s.Send(brokertest.Request("subscribe", "lifecycle", "FINAL", ""))
	contains(t, s.ExpectError("subscription_limit_exceeded").Text, "watches 2047 markets of 2048", `"scope":"connection"`)
	s.Subscribe("trades", "M2048")
	s.Subscribe("trades", "M0")
	s.Subscribe("fills", "")
	s.Send(brokertest.Request("subscribe", "trades", "M2047", ""))
	s.ExpectError("subscription_limit_exceeded")
	b.Connect("alice", "").Subscribe("trades", "M2047")
	contains(t, b.Signed(b.NewKey("alice"), "GET", "/limits").Body, `{"name":"socket_markets","used":null,"limit":2048}`)

	// Under a lowered ceiling, a market that is watched already takes no more room.
	b.Reload(free + "tiers: {standard: {markets: 10}}")
	s.Subscribe("book", "M0")
}

func TestKrakenCountersArePerMarketAndTakeSurcharges(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "policy: kraken\ntiers: {starter: {budgets: {trading: {refill: 1/h}, counter: {refill: 1/h}}}}\n"+slowed("public"))
	serve(b, "cmd.order.place", echo)
	serve(b, "cmd.order.cancel", func(m *nats.Msg) {
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Wsbroker-Surcharge": {"8"}}})
	})
	s := b.Connect("alice", "")
	for i := range 7 {
		s.Send(request(i, "order.cancel", `{"market":"A"}`))
		equal(t, left(t, s.Expect("response")), fmt.Sprintf("trading %d/60", 52-8*i))
	}
	for range 4 {
		equal(t, charge(b, `"account":"alice","operation":"order.place","market":"A"`).Status, 200)
	}
	s.Send(request(7, "order.place", `{"market":"A"}`))
	s.ExpectError("rate_limit_exceeded")
	s.Send(request(8, "order.cancel", `{"market":"A"}`))
	contains(t, s.Expect("response").Text, `"result":null`)
	s.Send(request(9, "order.place", `{"market":"B"}`))
	equal(t, left(t, s.Expect("response")), "trading 59/60")
	contains(t, b.Signed(b.NewKey("alice"), "GET", "/limits").Body, `"scope":"account_market","market":"B"}`, `"penalty_ms":3000`)

	equal(t, charge(b, `"account":"alice","operation":"Ledgers"`).Header.Get("X-RateLimit-Remaining"), "11")
	equal(t, charge(b, `"ip":"2001:db8::1","operation":"Ticker"`).Status, 200)
	equal(t, charge(b, `"ip":"2001:db8::2","operation":"Ticker"`).Status, 200)
	equal(t, charge(b, `"ip":"2001:db8::3","operation":"Ticker"`).Status, 429)
	equal(t, charge(b, `"ip":"2001:db8::2","operation":"Trades","market":"A"`).Status, 200)
}

func TestBudgetsFollowAReload(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	s := b.Connect("alice", "")
	const priced = "costs: {subscribe: {own: 2}}\nbudgets: {own: {scope: socket, refill: 1/h, capacity: %d}}"
	b.Reload(fmt.Sprintf(priced, 5))
	equal(t, left(t, s.Subscribe("trades", "A")), "own 3/5")
	b.Reload(fmt.Sprintf(priced, 9))
	equal(t, left(t, s.Subscribe("trades", "B")), "own 5/9")
	equal(t, left(t, b.Connect("alice", "").Subscribe("trades", "B")), "own 7/9")
	b.Reload("")
	equal(t, left(t, s.Subscribe("trades", "C")), "free")
}
