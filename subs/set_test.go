package subs

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/internal/metrics"
	"github.com/wsbroker/wsbroker/internal/natstest"
	"github.com/wsbroker/wsbroker/internal/policy"
)

const venue = `
tiers: {pro: {subscriptions: 6, account_subscriptions: 8}}
channels:
  paid: {scope: market, requires: data, wildcard: 3}
`

// A socket is a Set on a real hub and ledger. It keeps the op, market and account of what it is sent.
type socket struct {
	*Set
	t      *testing.T
	ledger ledger.Ledger
	rules  Rules
	// crowded, if set, is called in place of waiting for room.
	crowded func()
	broke   bool

	mu   sync.Mutex
	sent []string
}

func newSocket(t *testing.T) *socket {
	cfg, err := config.Parse("test.yaml", []byte(venue), config.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	counts, _, err := ledger.OpenLocal(t.TempDir(), func(string, bool) {})
	if err != nil {
		t.Fatal(err)
	}
	url := natstest.Configure(t, "").ClientURL()
	hub := fanout.NewHub(cfg, metrics.New())
	feed := fanout.StartFeed(hub, cfg, func(_ string, options ...nats.Option) (*nats.Conn, error) { return nats.Connect(url, options...) }, zerolog.Nop())
	t.Cleanup(func() { feed.Close(); hub.Close(); _ = counts.Close() })
	natstest.Eventually(t, "the feed", feed.Started)

	s := &socket{t: t, ledger: counts}
	s.rules = Rules{Policy: &cfg.Policy, Tier: cfg.FirstTier(), MaxPerSocket: 100, Account: "alice", Accounts: []string{"sub1"}, Permissions: []string{"data"}, Socket: s}
	s.Set = NewSet("alice", s.seat("alice"), hub, feed, s)
	return s
}

func (s *socket) seat(account string) ledger.Seat {
	seat, err := s.ledger.Seat(s.t.Context(), ledger.Claim{IP: account, IPLimit: 9, Account: account, AccountLimit: 9})
	if err != nil {
		s.t.Fatal(err)
	}
	return seat
}

func (s *socket) Rules() Rules             { return s.rules }
func (s *socket) Context() context.Context { return s.t.Context() }
func (s *socket) Crowded() bool            { return s.crowded != nil }
func (s *socket) AwaitRoom() bool          { s.crowded(); return true }
func (s *socket) Offer([]byte) bool        { return true }
func (s *socket) Room() <-chan struct{}    { return nil }
func (s *socket) Flush()                   {}
func (s *socket) Deflates() bool           { return false }

func (s *socket) Pay(policy.Operation, int, *frames.Answer) *frames.Error {
	if s.broke {
		return frames.Errorf(frames.RateLimit, "no budget")
	}
	return nil
}

var telling = regexp.MustCompile(`"(?:op|market|account|reason)":"([^"]*)"`)

func (s *socket) Put(frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, match := range telling.FindAllSubmatch(frame, -1) {
		s.sent = append(s.sent, string(match[1]))
	}
}

// do applies a request, and checks what it was answered and what the account then holds.
func (s *socket) do(op, fields, want string, held int) {
	s.t.Helper()
	request, refusal := frames.ParseRequest(fmt.Appendf(nil, `{"op":%q,%s}`, op, fields))
	if op == frames.OpSubscribe {
		refusal = s.Subscribe(request, s.rules)
	} else if refusal == nil {
		refusal = s.Unsubscribe(request, s.rules)
	}
	if refusal != nil {
		s.sent = append(s.sent, string(refusal.Code))
	}
	s.expect(want, "alice", held)
}

func (s *socket) expect(want, account string, held int) {
	s.t.Helper()
	if got := strings.Join(s.sent, " "); got != want {
		s.t.Fatalf("\n got %s\nwant %s", got, want)
	}
	s.sent = nil
	natstest.Eventually(s.t, fmt.Sprint(account, " to hold ", held), func() bool {
		usage, _ := s.ledger.Usage(s.t.Context(), account)
		return usage.Subscriptions == held
	})
}

func TestARefusedBatchHoldsNothing(t *testing.T) {
	s := newSocket(t)
	s.do("subscribe", `"channel":"paid","markets":["A","*","A"]`, "subscribed A subscribed *", 4)
	s.do("subscribe", `"channel":"trades","markets":["A","B","C"]`, "subscription_limit_exceeded", 4)
	s.broke = true
	s.do("subscribe", `"channel":"trades","markets":["A","B"]`, "rate_limit_exceeded", 4)
	s.do("subscribe", `"channel":"paid","market":"A"`, "subscribed A", 4)
	s.broke = false
	s.do("unsubscribe", `"channel":"paid","markets":["*","Z"]`, "unsubscribed * unsubscribed Z", 1)
	s.Close()
	s.expect("", "alice", 0)
}

func TestAccountsAreNamedOnlyWhenTheRequestNamesThem(t *testing.T) {
	s := newSocket(t)
	s.do("subscribe", `"channel":"fills","account":""`, "subscribed", 1)
	s.do("subscribe", `"channel":"fills","account":"*"`, "subscribed alice subscribed sub1", 2)
	s.do("subscribe", `"channel":"fills","account":"bob"`, "forbidden", 2)
	s.do("unsubscribe", `"channel":"fills","account":"sub1"`, "unsubscribed sub1", 1)
}

func TestAReviewEndsWhatIsNoLongerAllowed(t *testing.T) {
	s := newSocket(t)
	s.do("subscribe", `"channel":"paid","markets":["A","*"]`, "subscribed A subscribed *", 4)
	s.do("subscribe", `"channel":"fills","account":"*"`, "subscribed alice subscribed sub1", 6)
	s.rules.Permissions, s.rules.Banned = nil, func(string) bool { return true }
	s.Review(s.rules)
	s.expect("unsubscribed * forbidden unsubscribed sub1 forbidden unsubscribed A forbidden", "alice", 1)
}

func TestARevocationStopsABatchThatIsWaiting(t *testing.T) {
	s := newSocket(t)
	waits := 0
	s.crowded = func() {
		if waits++; waits == 2 {
			s.rules.Permissions = nil
			s.Review(s.rules)
		}
	}
	s.do("subscribe", `"channel":"paid","markets":["A","B","C"]`, "subscribed A unsubscribed A forbidden forbidden", 0)
}

func TestAMoveNeedsRoomUnderTheNewAccount(t *testing.T) {
	s := newSocket(t)
	s.do("subscribe", `"channel":"trades","markets":["A","B"]`, "subscribed A subscribed B", 2)
	sibling, seat := s.seat("bob"), s.seat("bob")
	if err := sibling.Reserve(t.Context(), 7, 8); err != nil {
		t.Fatal(err)
	}
	if refusal := s.Move(seat, s.rules); refusal == nil || refusal.Scope != "account" {
		t.Fatalf("got %v", refusal)
	}
	s.expect("", "alice", 2)
	sibling.Release(1)
	if refusal := s.Move(seat, s.rules); refusal != nil {
		t.Fatal(refusal.Message)
	}
	s.expect("", "alice", 0)
	s.expect("", "bob", 8)
}
