//go:build unix

package cluster

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

// A cluster's client differs from a single broker's: it has an address of its own, and waits out a 503.

var addresses atomic.Uint32

// newAddress is header text only.
func newAddress() string {
	n := addresses.Add(1)
	return fmt.Sprintf("2001:db8:%x:%x::1", n>>16, n&0xffff)
}

// patiently repeats a request for as long as it gets 503.
func patiently(request func() brokertest.Response) brokertest.Response {
	got := request()
	for deadline := time.Now().Add(brokertest.Patience); got.Status == http.StatusServiceUnavailable && time.Now().Before(deadline); got = request() {
		time.Sleep(25 * time.Millisecond)
	}
	return got
}

// An answer has the fields of every HTTP body that the tests read.
type answer struct {
	Scope, Token, Tier string
	Limits             []struct {
		Name string
		Used *int
	}
}

func fields(response brokertest.Response) (a answer) {
	_ = json.Unmarshal([]byte(response.Body), &a) // Any other body leaves the fields empty.
	return a
}

func (b broker) mustAdmin(method, path, body string) brokertest.Response {
	b.T.Helper()
	got := patiently(func() brokertest.Response { return b.Admin(method, path, body) })
	if got.Status != http.StatusOK {
		b.T.Errorf("%s %s: %d %s", method, path, got.Status, got.Body)
	}
	return got
}

func (b broker) mint(account string) string {
	b.T.Helper()
	return fields(b.mustAdmin(http.MethodPost, "/admin/tokens", fmt.Sprintf(`{"account":%q}`, account))).Token
}

func (b broker) createKey(account string) brokertest.Key {
	b.T.Helper()
	return brokertest.Decode[brokertest.Key](b.T, b.mustAdmin(http.MethodPost, "/admin/keys", fmt.Sprintf(`{"account":%q}`, account)).Body)
}

func (b broker) mintWithKey(key brokertest.Key) brokertest.Response {
	header := key.Sign(http.MethodPost, "/ws/token", time.Now())
	header.Set("X-Forwarded-For", newAddress())
	return b.Do(http.MethodPost, b.URL+"/ws/token", "", header)
}

// awaitKey returns a token, minted once the broker has heard of the key.
func (b broker) awaitKey(key brokertest.Key) (token string) {
	b.T.Helper()
	brokertest.Eventually(b.T, "the key to work", func() bool {
		token = fields(b.mintWithKey(key)).Token
		return token != ""
	})
	return token
}

func signJWT(t *testing.T, account string) string {
	t.Helper()
	return brokertest.JWT(t, account, rand.Text())
}

func (b broker) account(name string) answer {
	return fields(b.Admin(http.MethodGet, "/admin/accounts/"+name, ""))
}

func (b broker) awaitUsage(account string, sockets, subscriptions int) {
	b.T.Helper()
	brokertest.Eventually(b.T, fmt.Sprintf("%s to hold %d sockets and %d subscriptions", account, sockets, subscriptions), func() bool {
		used := map[string]int{"sockets": -1}
		for _, limit := range b.account(account).Limits {
			if limit.Used != nil {
				used[limit.Name] = *limit.Used
			}
		}
		return used["sockets"] == sockets && used["account_subscriptions"] == subscriptions
	})
}

func (b broker) dial(token, address string) (*brokertest.Socket, brokertest.Response) {
	return b.Dial(token, http.Header{"X-Forwarded-For": {address}})
}

func (b broker) dialPatiently(token, address string) (s *brokertest.Socket, got brokertest.Response) {
	got = patiently(func() brokertest.Response {
		s, got = b.dial(token, address)
		return got
	})
	return s, got
}

func (b broker) open(account string) *brokertest.Socket {
	b.T.Helper()
	return b.redeem(b.mint(account))
}

// openSubscribed opens a socket that holds the trades of market A.
func (b broker) openSubscribed(account string) *brokertest.Socket {
	b.T.Helper()
	s := b.open(account)
	s.Subscribe("trades", "A")
	return s
}

func (b broker) redeem(token string) *brokertest.Socket {
	b.T.Helper()
	s, got := b.dialPatiently(token, newAddress())
	if s == nil {
		b.T.Fatalf("refused: %d %s", got.Status, got.Body)
	}
	return s
}

func (b broker) wantRefusal(token, code string) {
	b.T.Helper()
	if _, got := b.dialPatiently(token, newAddress()); got.Code() != code {
		b.T.Fatalf("got %d %s, want %s", got.Status, got.Body, code)
	}
}

func subscribeTo(market string) string { return brokertest.Request("subscribe", "trades", market, "") }

// ask sends a request, and skips the out_of_sync that follows any break in a broker's link to NATS.
func ask(t *testing.T, s *brokertest.Socket, request, wantOp string) {
	t.Helper()
	s.Send(request)
	f := s.Next()
	for f.Op == "out_of_sync" {
		f = s.Next()
	}
	if f.Op != wantOp {
		t.Fatalf("got %s, want %s", f.Text, wantOp)
	}
}

func wantOpen(t *testing.T, s *brokertest.Socket) {
	t.Helper()
	ask(t, s, `{"op":"ping"}`, "pong")
}

func wantExpelled(t *testing.T, s *brokertest.Socket, reason string) {
	t.Helper()
	for _, f := range s.ExpectClose(int(websocket.StatusPolicyViolation), reason) {
		if f.Op != "out_of_sync" {
			t.Errorf("got %s before the close", f.Text)
		}
	}
}
