package edge

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestFramesAreExactlyAsDocumented(t *testing.T) {
	b := brokertest.Start(t, "", publisherSeq)
	s := b.Connect("alice", "")
	expect := func(want string) {
		t.Helper()
		if got := s.Next().Text; got != want {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	}
	s.Send(`{"op":"subscribe","channel":"trades","market":"BRK.B","interval":"1m","id":"a"}`)
	expect(`{"op":"subscribed","channel":"trades","market":"BRK.B","seq_at_join":0,"id":"a"}`)
	b.PublishSeq("md.trades.BRK.B", 43, "{ \"p\": 1.50,\n\"s\":\"<é>\" }")
	expect("{\"op\":\"event\",\"channel\":\"trades\",\"market\":\"BRK.B\",\"seq\":43,\"payload\":{ \"p\": 1.50,\n\"s\":\"<é>\" }}")
	s.Send(`{"op":"subscribe","channel":"engine","market":null,"since":7}`)
	expect(`{"op":"out_of_sync","channel":"engine","market":null,"oldest_seq":null}`)
	expect(`{"op":"subscribed","channel":"engine","market":null,"seq_at_join":0}`)
	s.Send(`{"op":"unsubscribe","channel":"trades","markets":["BRK.B","NOT-HELD"],"id":7}`)
	expect(`{"op":"unsubscribed","channel":"trades","market":"BRK.B","id":7}`)
	expect(`{"op":"unsubscribed","channel":"trades","market":"NOT-HELD","id":7}`)
	b.PublishSeq("md.trades.BRK.B", 44, "{}")
	b.Settle()
	s.Send(`{"op":"ping"}`)
	expect(`{"op":"pong"}`)
}

func TestABadFrameGetsAnErrorAndHarmsNobody(t *testing.T) {
	b := brokertest.Start(t, "markets: [A, B]")
	s, bystander := b.Connect("alice", "Unlimited"), b.Connect("bob", "")
	joined := bystander.Subscribe("trades", "A")
	cases := map[string]string{
		``: "invalid_frame", `null`: "invalid_frame", `[]`: "invalid_frame", `{`: "invalid_frame", `{} {}`: "invalid_frame",
		strings.Repeat("[", 100_000):                                "invalid_frame",
		`{"op":"ping","id":"` + strings.Repeat("x", 300) + `"}`:     "invalid_frame",
		`{"op":7,"id":1}`:                                           "invalid_frame",
		`{"op":"dance","id":1}`:                                     "unknown_op",
		`{"op":"subscribe","id":1}`:                                 "invalid_frame",
		`{"op":"subscribe","channel":"news","id":1}`:                "unknown_channel",
		`{"op":"unsubscribe","channel":"news","id":1}`:              "unknown_channel",
		`{"op":"subscribe","channel":"trades","id":1}`:              "invalid_market",
		`{"op":"subscribe","channel":"trades","market":""}`:         "invalid_market",
		`{"op":"subscribe","channel":"trades","markets":[]}`:        "invalid_market",
		`{"op":"subscribe","channel":"fills","market":"A"}`:         "invalid_market",
		`{"op":"subscribe","channel":"trades","markets":["A","C"]}`: "unknown_market",

		`{"op":"subscribe","channel":"trades","market":"A","markets":["B"]}`:  "invalid_frame",
		`{"op":"subscribe","channel":"trades","markets":["A","B"],"since":1}`: "invalid_frame",
	}
	for _, since := range []string{`-1`, `1.5`, `"1"`, `9007199254740992`, `1e400`, `{"A":-1}`, `[1]`} {
		cases[`{"op":"subscribe","channel":"trades","market":"A","since":`+since+`,"id":1}`] = "invalid_frame"
	}
	for _, hostile := range []string{"a b", "a\r\nPUB x 0\r\n", "*", ">", strings.Repeat("x", 5000), "\u00a0", "\u202e"} {
		quoted, _ := json.Marshal(hostile)
		cases[fmt.Sprintf(`{"op":"subscribe","channel":%s}`, quoted)] = "unknown_channel"
		cases[fmt.Sprintf(`{"op":"subscribe","channel":"trades","market":%s}`, quoted)] = "invalid_market"
		expectRefusal(t, b.Admin("POST", "/admin/tokens", fmt.Sprintf(`{"account":%s}`, quoted)), 400, "invalid_request")
	}
	for frame, code := range cases {
		s.Send(frame)
		got := s.Next()
		if got.Code != code || !strings.HasPrefix(got.Message, code+": ") || len(got.Text) > 500 || strings.Contains(frame, `"id":1`) != (string(got.ID) == "1") {
			t.Errorf("%.100s: got %.300s, want %s", frame, got.Text, code)
		}
	}
	if got := held(b, "alice"); got != [2]int{1, 0} {
		t.Errorf("refused frames left the account with %v", got)
	}
	b.Publish("md.trades.A", "1")
	expectEvent(t, bystander, joined.SeqAtJoin+1, "1")
}

func TestCeilingsBindOnTheSocketAndTheAccount(t *testing.T) {
	b := brokertest.Start(t, "")
	first, second := b.Connect("alice", ""), b.Connect("alice", "")
	subscribeAll(first, 30)
	subscribeAll(second, 19) // the same keys count again

	second.Send(brokertest.Request("subscribe", "trades", "", markets(19, 21)))
	if got := second.ExpectError("subscription_limit_exceeded"); got.Scope != "account" || !strings.HasSuffix(got.Message, "the account holds 49 of 50, and asked for 2 more") {
		t.Fatal(got.Text)
	}
	first.Send(brokertest.Request("subscribe", "trades", "", markets(1, 51)))
	if got := first.ExpectError("subscription_limit_exceeded"); got.Scope != "connection" {
		t.Fatal(got.Text)
	}
	second.Send(`{"op":"subscribe","channel":"trades","markets":["M19","M20","M20"]}`)
	second.Expect("subscribed")
	joined := second.Expect("subscribed")

	second.Subscribe("trades", "M20") // free at the ceiling
	b.Publish("md.trades.M20", "1")
	expectEvent(t, second, joined.SeqAtJoin+1, "1")
	second.ExpectNothing()

	second.Send(brokertest.Request("unsubscribe", "trades", "M1", ""))
	second.Expect("unsubscribed")
	first.Expect("event")
	first.Subscribe("engine", "")
	if got := held(b, "alice"); got != [2]int{2, 50} {
		t.Errorf("the account holds %v", got)
	}
}

func TestSubscribesThatArriveTogetherStopAtTheCeiling(t *testing.T) {
	b := brokertest.Start(t, "")
	subscribeAll(b.Connect("alice", ""), 45)
	r := b.ConnectRaw("alice", "")
	var burst []byte
	for i := range 8 {
		burst = append(burst, brokertest.Masked(brokertest.Text, brokertest.Request("subscribe", "trades", fmt.Sprint("M", i), ""))...)
	}
	r.Send(burst)
	for i := range 8 {
		if got := r.Next(); (got.Op == "subscribed") != (i < 5) {
			t.Fatalf("answer %d is %s", i, got.Text)
		}
	}
	if got := held(b, "alice"); got != [2]int{2, 50} {
		t.Errorf("the account holds %v", got)
	}
}

func TestNoTierPassesTheSocketsOwnCeiling(t *testing.T) {
	b := brokertest.Start(t, "sockets: {max_subscriptions: 2000}")
	s := b.Connect("whale", "unlimited")
	subscribeAll(s, 2000)
	s.Send(brokertest.Request("subscribe", "engine", "", ""))
	s.ExpectError("subscription_limit_exceeded")
}

func TestAccountChannelsReachTheirAccountInOrder(t *testing.T) {
	const address = "0xabcdef0123456789abcdef0123456789abcdef01"
	shouted := "0x" + strings.ToUpper(address[2:])
	b := brokertest.Start(t, "")
	owner, other := b.Connect(shouted, ""), b.Connect("bob", "")
	channels := []string{"orders", "fills", "positions"}
	for _, channel := range channels {
		owner.Subscribe(channel, "")
		other.Subscribe(channel, "")
	}
	b.Publish("md.fills."+address, `"not from the account prefix"`)
	for n := range 900 {
		b.Publish("acct."+channels[n*n%7%3]+"."+[]string{address, shouted}[n%2], fmt.Sprint(n))
	}
	for n := range 900 {
		if got := owner.Expect("event"); string(got.Payload) != fmt.Sprint(n) || got.Market != "" {
			t.Fatalf("event %d is %s", n, got.Text)
		}
	}
	other.ExpectNothing()
}

func TestOneUnsubscribeCannotAskForEndlessAcks(t *testing.T) {
	s := brokertest.Start(t, "").Connect("alice", "")
	s.Send(brokertest.Request("unsubscribe", "trades", "", markets(1, 1001)+`,"id":"<>"`))
	if refusal := s.ExpectError("capacity_exceeded"); string(refusal.ID) != `"<>"` {
		t.Errorf("the id came back as %s", refusal.ID)
	}
	s.ExpectNothing()
}
