package specs

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestFramesMatchAsyncAPI(t *testing.T) {
	t.Parallel()
	spec := loadAsyncAPI(t)
	streams(t, spec)
	mistakes(t, spec)
	commands(t, spec)
	floods(t, spec)
	viewFrames(t, spec)
	accountFrames(t, spec)
	sessionFrames(t, spec)

	b, link := startReplica(t)
	s := b.Connect("alice", "")
	link.Cut()
	spec.exchange(s, `{"op":"subscribe","channel":"engine"}`, "admission_unavailable")

	spec.expectAllSeen()
}

func streams(t *testing.T, spec asyncAPI) {
	b := brokertest.Start(t, "policy: novig\nsequence: publisher")
	b.AwaitReady()
	s := b.Connect("alice", "")
	spec.exchange(s, `{"op":"ping","id":"a"}`, "pong")
	spec.exchange(s, `{"op":"subscribe","id":1,"channel":"trades","market":"A"}`, "subscribed")
	b.PublishSeq("md.trades.A", 1, `{"price":"1"}`)
	spec.expect(s, "event")
	b.PublishSeq("md.trades.A", 5, `[]`)
	spec.expect(s, "out_of_sync", "event")
	spec.exchange(s, `{"op":"unsubscribe","id":2,"channel":"trades","market":"A"}`, "unsubscribed")
	spec.exchange(s, `{"op":"subscribe","channel":"trades","market":"A","since":4}`, "event", "subscribed")
	spec.exchange(s, `{"op":"subscribe","channel":"trades","markets":["B","C"],"since":{"B":9}}`, "out_of_sync", "subscribed", "subscribed")
	spec.exchange(s, `{"op":"unsubscribe","channel":"trades","markets":["B","C"]}`, "unsubscribed", "unsubscribed")
	spec.exchange(s, `{"op":"subscribe","channel":"fills","market":null}`, "subscribed")
	b.PublishSeq("acct.fills.alice", 1, `{}`)
	spec.expect(s, "event")
}

func mistakes(t *testing.T, spec asyncAPI) {
	b := brokertest.Start(t, "anonymous: Pro\nmarkets: [A, B]\ntiers: {pro: {subscriptions: 1}}")
	s := b.Open("")
	s.Send(`[]`)
	s.Send(`{"op":"dance","id":1}`)
	spec.expect(s, "invalid_frame", "unknown_op")
	spec.exchange(s, `{"op":"subscribe","channel":"gossip"}`, "unknown_channel")
	spec.exchange(s, `{"op":"subscribe","channel":"trades"}`, "invalid_market")
	spec.exchange(s, `{"op":"subscribe","channel":"trades","market":"C"}`, "unknown_market")
	spec.exchange(s, `{"op":"subscribe","channel":"fills"}`, "unauthorized")
	spec.exchange(s, `{"op":"subscribe","channel":"trades","markets":["A","B"]}`, "subscription_limit_exceeded")
}

func commands(t *testing.T, spec asyncAPI) {
	const place, cancel = `{"op":"request","id":7,"method":"order.place","params":{"size":"1"}}`, `{"op":"request","method":"order.cancel"}`
	const settings = "policy: udx\nbudgets: {write: {capacity: 3, refill: 1/h}}\n"
	b := brokertest.Start(t, settings+"backend: {in_flight: 1, timeout: 1m}")
	serve := func(subject string, handle nats.MsgHandler) {
		_, err := b.NATS().Subscribe(subject, handle)
		must(t, err)
		must(t, b.NATS().Flush())
	}
	s := b.Connect("alice", "")
	spec.exchange(s, `{"op":"request","method":"order.dance"}`, "unknown_method")
	spec.exchange(s, place, "backend_unavailable")
	replies := make(chan string, 2)
	replies <- `{"order_id":"1"}`
	replies <- `not JSON`
	serve("cmd.order.place", func(m *nats.Msg) { _ = m.Respond([]byte(<-replies)) })
	spec.exchange(s, place, "response")
	spec.exchange(s, place, "backend_error")
	spec.exchange(s, place, "rate_limit_exceeded")

	serve("cmd.order.cancel", func(*nats.Msg) {})
	spec.exchange(s, cancel)
	spec.exchange(s, cancel, "capacity_exceeded")
	b.Reload(settings + "backend: {timeout: 10ms}")
	spec.exchange(s, cancel, "backend_timeout")
}

func floods(t *testing.T, spec asyncAPI) {
	s := brokertest.Start(t, "").Connect("alice", "")
	for range 500 {
		s.Send(`{"op":"ping"}`)
	}
	for _, frame := range s.ExpectClose(1008, "rate_limit_exceeded") {
		spec.check(frame.Text, false)
	}
}

func viewFrames(t *testing.T, spec asyncAPI) {
	b := brokertest.Start(t, `
sequence: publisher
channels:
  depth: {scope: market, kind: book, depths: [1], intervals: [10ms]}
  bars: {scope: market, periods: [1m, 5m], wildcard: 2}`)
	b.AwaitReady()
	s := b.Connect("alice", "")
	spec.exchange(s, `{"op":"subscribe","channel":"depth","market":"A","depth":2}`, "invalid_view")
	spec.exchange(s, `{"op":"subscribe","channel":"depth","market":"A","depth":1,"interval_ms":10}`, "subscribed")
	b.PublishSeq("md.depth.A", 1, `{"type":"snapshot","bids":[["1","1"]],"asks":[]}`)
	spec.expect(s, "event")
	b.PublishSeq("md.depth.A", 2, `{"type":"delta","bids":[["1","2"]]}`)
	spec.expect(s, "event")

	spec.exchange(s, `{"op":"subscribe","channel":"bars","market":"*","interval":"5m"}`, "subscribed")
	b.PublishSeq("md.bars.5m.币安人生USDT", 1, `{}`)
	b.PublishSeq("md.bars.5m.币安人生USDT", 3, `{}`)
	spec.expect(s, "event", "out_of_sync", "event")
	spec.exchange(s, `{"op":"unsubscribe","channel":"bars","market":"*","interval":"5m"}`, "unsubscribed")
	spec.exchange(s, `{"op":"subscribe","channel":"bars","market":"币安人生USDT","interval":"5m","last":1}`, "event", "subscribed")
}

func accountFrames(t *testing.T, spec asyncAPI) {
	b := brokertest.Start(t, "sequence: publisher\ncommands: {order.place: {cost: free}}")
	b.AwaitReady()
	_, err := b.NATS().Subscribe("cmd.>", func(m *nats.Msg) { _ = m.Respond(nil) })
	must(t, err)
	must(t, b.NATS().Flush())
	s := b.Open(b.KeyToken(brokertest.Decode[brokertest.Key](t, b.MustAdmin(http.MethodPost, "/admin/keys", `{"account":"desk","accounts":["sub1"]}`))))
	spec.exchange(s, `{"op":"subscribe","channel":"fills","account":"sub2"}`, "forbidden")
	spec.exchange(s, `{"op":"subscribe","channel":"fills","account":"*"}`, "subscribed", "subscribed")
	b.PublishSeq("acct.fills.sub1", 1, `{}`)
	b.PublishSeq("acct.fills.sub1", 3, `{}`)
	spec.expect(s, "event", "out_of_sync", "event")
	spec.exchange(s, `{"op":"request","method":"order.place","account":"sub1"}`, "response")
	spec.exchange(s, `{"op":"unsubscribe","channel":"fills","account":"desk"}`, "unsubscribed")
	b.MustAdmin(http.MethodPut, "/admin/bans/sub1", "")
	spec.expect(s, "unsubscribed")
}

func sessionFrames(t *testing.T, spec asyncAPI) {
	b := brokertest.Start(t, "anonymous: MarketMaker\ntiers: {Pro: {sockets: 1}}\nsockets: {drain_period: 100ms}\n"+
		"budgets: {logins: {scope: account, capacity: 2, refill: 1/h}}\ncosts: {upgrade: {logins: 1}}")
	auth := func(account string) string {
		return fmt.Sprintf(`{"op":"auth","id":1,"token":%q}`, b.Token(account, ""))
	}
	b.MustAdmin(http.MethodPut, "/admin/bans/mallory", "")
	b.Connect("bob", "")
	s := b.Open("")
	spec.exchange(s, `{"op":"auth","token":""}`, "ws_token_missing")
	spec.exchange(s, `{"op":"auth","token":"stale"}`, "ws_token_invalid")
	spec.exchange(s, auth("mallory"), "account_banned")
	spec.exchange(s, auth("bob"), "ws_conn_limit_exceeded")
	spec.exchange(s, auth("bob"), "RATE_LIMIT_EXCEEDED")
	spec.exchange(s, auth("alice"), "authenticated")
	spec.exchange(s, auth("alice"), "already_authenticated")

	spec.exchange(s, `{"op":"arm","timeout_ms":60000,"session":"ses_unknown"}`, "session_ended")
	spec.exchange(s, `{"op":"arm","id":2,"timeout_ms":60000}`, "armed")
	spec.exchange(s, `{"op":"disarm","id":3}`, "disarmed")

	spec.exchange(s, `{"op":"subscribe","channel":"notices"}`, "subscribed")
	go b.Drain(t.Context())
	spec.expect(s, "notice")
}
