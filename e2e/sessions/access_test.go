package sessions

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

const venue = brokertest.Roomy + `
anonymous: Pro
tokens: {jwt: {secret: ` + brokertest.JWTSecret + `}}
tiers:
  Pro: {sockets: unlimited, frame_rate: unlimited, account_subscriptions: unlimited}
  MarketMaker: {frame_rate: unlimited}
budgets:
  request: {capacity: 1000, refill: 1000/s}
  key: {capacity: 1000, refill: 1000/s}
  ip: {capacity: 1000, refill: 1000/s}
channels:
  paid: {scope: market, requires: data, wildcard: 2}
  depth: {scope: market, kind: book, depths: [1], intervals: [10ms], tiers: [MarketMaker]}
  margin: {scope: account, kind: state, requires: risk}
commands:
  order.place: {cost: {order: 1}, requires: trade}
  quote.mass: {cost: free, tiers: [MarketMaker]}
`

// rights is what a token carries.
type rights struct {
	tier                  string
	permissions, accounts []string
}

func (r rights) lists() string {
	list := func(names []string) string { return strings.ReplaceAll(fmt.Sprintf("%q", names), " ", ",") }
	return fmt.Sprintf(`"permissions":%s,"accounts":%s`, list(r.permissions), list(r.accounts))
}

// tokenKinds makes each kind of token for the account desk.
var tokenKinds = map[string]func(*brokertest.Broker, rights) string{
	"admin": func(b *brokertest.Broker, r rights) string {
		return mint(b, fmt.Sprintf(`"account":"desk","tier":%q,%s`, r.tier, r.lists()))
	},
	"key": func(b *brokertest.Broker, r rights) string {
		b.MustAdmin(http.MethodPut, "/admin/tiers", fmt.Sprintf(`{"address":"desk","tier":%q}`, r.tier))
		return b.KeyToken(newKey(b, `"account":"desk",`+r.lists()))
	},
	"JWT": func(b *brokertest.Broker, r rights) string {
		now := time.Now()
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{
			"sub": "desk", "jti": rand.Text(), "aud": "local", "iat": now.Unix(), "exp": now.Add(time.Minute).Unix(),
			"tier": r.tier, "permissions": r.permissions, "accounts": r.accounts,
		}).SignedString([]byte(brokertest.JWTSecret))
		must(b.T, err)
		return token
	},
}

// The holders, in the order of the table's columns.
var holders = [...]rights{
	{tier: "Pro"},
	{tier: "Pro", permissions: []string{"data", "Trade"}},
	{tier: "Pro", permissions: []string{"risk"}, accounts: []string{"sub1"}},
	{tier: "MarketMaker", permissions: []string{"trade"}, accounts: []string{"sub1"}},
}

const (
	no    = "forbidden"
	yes   = "subscribed"
	value = "event subscribed"
	login = "unauthorized"
)

var access = []struct {
	frame     string
	anonymous string
	holders   [len(holders)]string
}{
	{`"op":"subscribe","channel":"trades","market":"A"`, yes, [...]string{yes, yes, yes, yes}},
	{`"op":"subscribe","channel":"paid","market":"A"`, no, [...]string{no, yes, no, no}},
	{`"op":"subscribe","channel":"paid","markets":["A"]`, no, [...]string{no, yes, no, no}},
	{`"op":"subscribe","channel":"paid","market":"*"`, no, [...]string{no, yes, no, no}},
	{`"op":"subscribe","channel":"paid","market":"A","since":1`, no, [...]string{no, value, no, no}},
	{`"op":"subscribe","channel":"paid","market":"*","since":{"A":1}`, no, [...]string{no, value, no, no}},
	{`"op":"subscribe","channel":"paid","market":"A","last":1`, no, [...]string{no, value, no, no}},
	{`"op":"subscribe","channel":"depth","market":"A"`, no, [...]string{no, no, no, value}},
	{`"op":"subscribe","channel":"depth","market":"A","depth":1,"interval_ms":10`, no, [...]string{no, no, no, value}},
	{`"op":"subscribe","channel":"fills"`, login, [...]string{yes, yes, yes, yes}},
	{`"op":"subscribe","channel":"fills","account":"sub1"`, login, [...]string{no, no, "subscribed:sub1", "subscribed:sub1"}},
	{`"op":"subscribe","channel":"fills","account":"SUB1"`, login, [...]string{no, no, no, no}},
	{`"op":"subscribe","channel":"fills","account":"other","last":1`, login, [...]string{no, no, no, no}},
	{`"op":"subscribe","channel":"fills","account":"*"`, login,
		[...]string{"subscribed:desk", "subscribed:desk", "subscribed:desk subscribed:sub1", "subscribed:desk subscribed:sub1"}},
	{`"op":"subscribe","channel":"margin","account":"sub1"`, login, [...]string{no, no, "event:sub1 subscribed:sub1", no}},
	{`"op":"subscribe","channel":"margin","account":"*"`, login, [...]string{no, no, "subscribed:desk event:sub1 subscribed:sub1", no}},
	{`"op":"request","method":"order.place"`, login, [...]string{no, no, no, "response"}},
	{`"op":"request","method":"order.place","account":"sub1"`, login, [...]string{no, no, no, "response:sub1"}},
	{`"op":"request","method":"order.place","account":"other"`, login, [...]string{no, no, no, no}},
	{`"op":"request","method":"order.place","account":"*"`, login, [...]string{no, no, no, no}},
	{`"op":"request","method":"order.place","account":""`, login, [...]string{no, no, no, "response"}},
	{`"op":"request","method":"quote.mass"`, login, [...]string{no, no, no, "response"}},
	{`"op":"arm","timeout_ms":60000`, login, [...]string{"armed", "armed", "armed", "armed"}},
}

func TestWhoMayDoWhat(t *testing.T) {
	t.Parallel()
	for kind, token := range tokenKinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t, venue+"sequence: publisher")
			startBackend(b)
			b.AwaitReady()
			b.PublishSeq("md.paid.A", 1, "1")
			b.PublishSeq("md.paid.A", 2, "2")
			b.PublishSeq("md.depth.A", 1, `{"type":"snapshot","bids":[["1","1"]],"asks":[]}`)
			b.PublishSeq("acct.margin.sub1", 1, "1")
			b.PublishSeq("acct.fills.other", 1, "1")
			b.Settle()

			for _, row := range access {
				try := func(who string, s *brokertest.Socket, want string) {
					defer s.Drop()
					if got := outline(ask(s, "{"+row.frame+"}")); got != want {
						t.Errorf("%s, %s: got %q, want %q", who, row.frame, got, want)
					}
				}
				try("anonymous", b.Open(""), row.anonymous)
				for i, holder := range holders {
					try(fmt.Sprint(holder), b.Open(token(b, holder)), row.holders[i])
					s := b.Open("")
					s.Send(auth(token(b, holder)))
					s.Expect("authenticated")
					try(fmt.Sprint(holder, " by auth"), s, row.holders[i])
				}
			}
		})
	}
}

// ask is answers for any frame. A command's one answer may come after a later pong.
func ask(s *brokertest.Socket, frame string) []brokertest.Frame {
	if !strings.Contains(frame, `"request"`) {
		return answers(s, frame)
	}
	s.Send(frame)
	return []brokertest.Frame{s.Next()}
}

const oneOrder = "budgets: {order: {capacity: 1, refill: 1/h}}\ncommands: {order.place: {cost: {order: 1}, requires: trade}}"

func TestForbiddenNamesWhatIsMissingAndCostsNothing(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, oneOrder)
	startBackend(b)
	reader, trader := b.Connect("alice", ""), b.Open(mint(b, `"account":"alice","permissions":["trade"]`))
	reader.Send(order)
	equal(t, reader.ExpectError("forbidden").Message, "forbidden: order.place needs the permission trade, which the token lacks")
	trader.Send(order)
	trader.Expect("response")
}

func TestACommandIsChargedToTheAccountThatItActsFor(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, oneOrder)
	be := startBackend(b)
	key := newKey(b, `"account":"desk","permissions":["trade"],"accounts":["sub1"]`)
	desk, sub := b.Open(b.KeyToken(key)), b.Open(mint(b, `"account":"sub1","permissions":["trade"]`))

	desk.Send(`{"op":"request","method":"order.place","account":"sub1"}`)
	desk.Expect("response")
	equal(t, fmt.Sprint(be.next().Header), fmt.Sprintf(
		"map[Wsbroker-Account:[sub1] Wsbroker-IP:[127.0.0.1] Wsbroker-Key:[%s] Wsbroker-Principal:[desk] Wsbroker-Session:[%s] Wsbroker-Tier:[Pro]]",
		key.ID, inspect(b, "desk").Sockets[0].Session))
	sub.Send(order)
	sub.ExpectError("rate_limit_exceeded")
	desk.Send(order)
	desk.Expect("response")
}

func TestABackendsReplyIsReadAsItIsReallyWritten(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "budgets: {order: {capacity: 20, refill: 1/h}}\ncommands: {order.place: {cost: {order: 1}}}")
	_, err := b.NATS().Subscribe("cmd.>", func(m *nats.Msg) {
		_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"wsbroker-surcharge": {"3.0"}}, Data: []byte("\ufeff{}")})
	})
	must(t, err)
	must(t, b.NATS().Flush())
	s := b.Connect("alice", "")
	s.Send(order)
	if response := s.Expect("response"); string(response.Result) != "{}" || !strings.Contains(response.Text, `"remaining":16`) {
		t.Error(response.Text)
	}
}
