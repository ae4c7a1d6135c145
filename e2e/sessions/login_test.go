package sessions

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestAuthKeepsEveryEventAndMovesTheCounts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "anonymous: Pro\nsockets: {per_ip: 1}")
	s := b.Open("")
	seq := s.Subscribe("trades", "A").SeqAtJoin
	feed(t, b, "md.trades.A")
	seq = max(seq+1, s.Expect("event").Seq)

	s.Send(fmt.Sprintf(`{"op":"auth","id":1,"token":%q}`, b.Token("alice", "MarketMaker")+"\n"))
	for after := -1; after < 100; {
		switch frame := s.Next(); frame.Op {
		case "event":
			seq++
			equal(t, frame.Seq, seq)
			if after >= 0 {
				after++
			}
		default:
			equal(t, frame.Text, `{"op":"authenticated","account":"alice","tier":"MarketMaker","id":1}`)
			after = 0
		}
	}
	equal(t, holds(b, "alice"), "1/1")
	equal(t, holds(b, "~127.0.0.1"), "0/0")
	_, refused := b.Dial("", nil)
	equal(t, refused.Code(), "ws_conn_limit_exceeded")

	b.MustAdmin(http.MethodPut, "/admin/bans/alice", "")
	s.ExpectClose(1008, "revoked")
	equal(t, holds(b, "alice"), "0/0")
	b.Open("")
}

func TestARefusedAuthLeavesTheSocketAsItWas(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy+"anonymous: MarketMaker\ntiers: {Pro: {sockets: 1, account_subscriptions: 1}}")
	spent, banned := b.Token("full", ""), b.Token("banned", "")
	b.Open(spent)
	b.MustAdmin(http.MethodPut, "/admin/bans/banned", "")
	s := b.Open("")
	s.Subscribe("trades", "A")
	s.Subscribe("trades", "B")

	for frame, want := range map[string]string{
		`{"op":"auth"}`:            "ws_token_missing",
		auth(" "):                  "ws_token_missing",
		`{"op":"auth","token":7}`:  "invalid_frame",
		auth("wsb1_unknown"):       "ws_token_invalid",
		auth(spent):                "ws_token_invalid",
		auth(banned):               "account_banned",
		auth(b.Token("full", "")):  "ws_conn_limit_exceeded",
		auth(b.Token("small", "")): "subscription_limit_exceeded",
	} {
		s.Send(frame)
		refusal := s.ExpectError(want)
		if want == "ws_conn_limit_exceeded" {
			equal(t, fmt.Sprint(refusal.Scope, refusal.Limit), "account1")
		}
		equal(t, strings.Contains(refusal.Text, "wsb1_"), false)
	}
	equal(t, holds(b, "~127.0.0.1"), "1/2")
	equal(t, holds(b, "small"), "0/0")
	b.Publish("md.trades.B", "1")
	s.Expect("event")
	equal(t, strings.Contains(b.Log(), "wsb1_"), false)
}

func TestASecondAuthDoesNotSpendItsToken(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "anonymous: Pro")
	s, second := b.Open(""), b.Token("bob", "")
	s.Send(auth(b.Token("alice", "")))
	s.Send(auth(second))
	s.Send(`{"op":"subscribe","channel":"fills"}`)
	equal(t, outline(untilPong(s)), "authenticated:alice already_authenticated subscribed")
	b.Publish("acct.fills.alice", "1")
	s.Expect("event")
	b.Open(second)
}

func TestAuthEndsWhatTheAccountsTierMayNotHold(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "anonymous: Pro\nchannels: {teaser: {scope: public, tiers: [Pro]}}")
	s := b.Open("")
	s.Subscribe("teaser", "")
	equal(t, outline(answers(s, auth(b.Token("alice", "MarketMaker")))), "authenticated:alice unsubscribed:forbidden")
}

func TestAuthCountsAsAnUpgradeAttempt(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "anonymous: Unlimited\nsockets: {upgrade_rate: 1}")
	s := b.Open("")
	brokertest.Eventually(t, "a refusal for the rate", func() bool {
		s.Send(auth("wsb1_unknown"))
		refusal := s.Expect("error")
		return refusal.Code == "RATE_LIMIT_EXCEEDED" && refusal.RetryAfterMS > 0
	})
}

func TestASocketThatHangsUpDuringAuthLeavesNothingHeld(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, venue)
	for range 50 {
		s := b.Open("")
		s.Subscribe("engine", "")
		s.Send(auth(b.Token("alice", "")))
		go s.Drop()
		b.MustAdmin(http.MethodPut, "/admin/ip-bans", `{"cidr":"127.0.0.1/32"}`)
		b.MustAdmin(http.MethodDelete, "/admin/ip-bans?cidr=127.0.0.1/32", "")
	}
	b.AwaitMetric("wsbroker_sockets", 0)
	brokertest.Eventually(t, "the counts to clear", func() bool { return holds(b, "alice")+holds(b, "~127.0.0.1") == "0/00/0" })
}
