//go:build unix

package cluster

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"
)

var httpClient = &http.Client{Timeout: 10 * time.Second}

// An answer has the fields of every HTTP body that the tests read. Its Status is zero if none came.
type answer struct {
	Status int `json:"-"`
	Code   string
	Scope  string
	Token  string
	KeyID  string `json:"key_id"`
	Secret string
	Tier   string
	Limits []struct {
		Name string
		Used *int
	}
}

func readAnswer(response *http.Response) (a answer) {
	if response == nil {
		return a
	}
	if response.Body != nil {
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		_ = json.Unmarshal(body, &a) // A body that is not ours leaves the fields empty.
	}
	a.Status = response.StatusCode
	return a
}

func call(method, url, body string, header http.Header) answer {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	request.Header = header
	response, _ := httpClient.Do(request) //nolint:bodyclose // readAnswer does.
	return readAnswer(response)
}

func (b *broker) admin(method, path, body string) answer {
	return call(method, "http://"+b.AdminListen+path, body, http.Header{"Authorization": {"Bearer " + adminSecret}})
}

// patiently repeats a request for as long as it gets 503, as a client should.
func patiently(request func() answer) answer {
	a := request()
	for deadline := time.Now().Add(patience); a.Status == http.StatusServiceUnavailable && time.Now().Before(deadline); a = request() {
		time.Sleep(25 * time.Millisecond)
	}
	return a
}

func (b *broker) mustAdmin(t *testing.T, method, path, body string) answer {
	t.Helper()
	a := patiently(func() answer { return b.admin(method, path, body) })
	if a.Status != http.StatusOK {
		t.Fatalf("%s %s: %+v", method, path, a)
	}
	return a
}

func (b *broker) tryMint(account string) answer {
	return b.admin(http.MethodPost, "/admin/tokens", fmt.Sprintf(`{"account":%q}`, account))
}

func (b *broker) mint(t *testing.T, account string) string {
	t.Helper()
	return b.mustAdmin(t, http.MethodPost, "/admin/tokens", fmt.Sprintf(`{"account":%q}`, account)).Token
}

func (b *broker) createKey(t *testing.T, account string) answer {
	t.Helper()
	return b.mustAdmin(t, http.MethodPost, "/admin/keys", fmt.Sprintf(`{"account":%q}`, account))
}

func (b *broker) mintWithKey(key answer) answer {
	secret, _ := hex.DecodeString(key.Secret)
	timestamp := fmt.Sprint(time.Now().UnixMilli())
	mac := hmac.New(sha256.New, secret)
	fmt.Fprintf(mac, "%s\nPOST\n/ws/token\n\n%x", timestamp, sha256.Sum256(nil))
	return call(http.MethodPost, "http://"+b.Listen+"/ws/token", "", http.Header{
		"X-Api-Key": {key.KeyID}, "X-Timestamp": {timestamp}, "X-Signature": {hex.EncodeToString(mac.Sum(nil))},
		"X-Forwarded-For": {newAddress()},
	})
}

// awaitKey returns a token, minted once the broker has heard of the key.
func (b *broker) awaitKey(t *testing.T, key answer) (token string) {
	t.Helper()
	eventually(t, "the key works", func() bool {
		token = b.mintWithKey(key).Token
		return token != ""
	})
	return token
}

func signJWT(t *testing.T, account string) string {
	t.Helper()
	now := time.Now()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.RegisteredClaims{
		Subject: account, ID: rand.Text(), Audience: jwt.ClaimStrings{"local"},
		IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(now.Add(time.Minute)),
	}).SignedString([]byte(jwtSecret))
	must(t, err)
	return token
}

func (b *broker) awaitUsage(t *testing.T, account string, sockets, subscriptions int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s holds %d sockets and %d subscriptions", account, sockets, subscriptions), func() bool {
		used := map[string]int{"sockets": -1}
		for _, limit := range b.admin(http.MethodGet, "/admin/accounts/"+account, "").Limits {
			if limit.Used != nil {
				used[limit.Name] = *limit.Used
			}
		}
		return used["sockets"] == sockets && used["account_subscriptions"] == subscriptions
	})
}

var addresses atomic.Uint32

// newAddress is header text only.
func newAddress() string {
	n := addresses.Add(1)
	return fmt.Sprintf("2001:db8:%x:%x::1", n>>16, n&0xffff)
}

type frame struct {
	Op, Code, Scope, Channel, Market string
	Seq                              int
	SeqAtJoin                        int `json:"seq_at_join"`
}

// A socket reads all the time. Its frames are closed, and err is set, when it ends.
type socket struct {
	conn   *websocket.Conn
	frames chan frame
	err    error
}

// dial returns a nil socket and the refusal, or a socket that is closed when the test ends.
func (b *broker) dial(t *testing.T, token, address string) (*socket, answer) {
	ctx, cancel := context.WithTimeout(t.Context(), httpClient.Timeout)
	defer cancel()
	//nolint:bodyclose // readAnswer does.
	conn, response, err := websocket.Dial(ctx, "ws://"+b.Listen+"/ws?token="+token,
		&websocket.DialOptions{HTTPHeader: http.Header{"X-Forwarded-For": {address}}})
	if err != nil {
		return nil, readAnswer(response)
	}
	s := &socket{conn: conn, frames: make(chan frame, 256)}
	go func() {
		defer close(s.frames)
		defer s.close()
		for {
			var f frame
			var data []byte
			if _, data, s.err = conn.Read(t.Context()); s.err != nil {
				return
			}
			if s.err = json.Unmarshal(data, &f); s.err != nil {
				return
			}
			select {
			case s.frames <- f:
			case <-t.Context().Done():
				return
			}
		}
	}()
	return s, answer{Status: http.StatusSwitchingProtocols}
}

func (b *broker) dialPatiently(t *testing.T, token, address string) (s *socket, a answer) {
	a = patiently(func() answer {
		s, a = b.dial(t, token, address)
		return a
	})
	return s, a
}

func (b *broker) open(t *testing.T, account string) *socket {
	t.Helper()
	return b.redeem(t, b.mint(t, account))
}

func (b *broker) redeem(t *testing.T, token string) *socket {
	t.Helper()
	s, refusal := b.dialPatiently(t, token, newAddress())
	if s == nil {
		t.Fatalf("refused: %+v", refusal)
	}
	return s
}

func (b *broker) wantRefusal(t *testing.T, token, code string) {
	t.Helper()
	if _, a := b.dialPatiently(t, token, newAddress()); a.Code != code {
		t.Fatalf("got %+v, want %s", a, code)
	}
}

func (s *socket) close() { _ = s.conn.CloseNow() }

// send leaves a failure for the reader to find.
func (s *socket) send(text string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = s.conn.Write(ctx, websocket.MessageText, []byte(text))
}

// next returns a frame with no Op if the socket has ended, or is silent for too long.
func (s *socket) next() frame {
	select {
	case f := <-s.frames:
		return f
	case <-time.After(patience):
		return frame{}
	}
}

// expect skips out_of_sync, which follows any break in a broker's link to NATS.
func (s *socket) expect(t *testing.T, op string) frame {
	t.Helper()
	f := s.next()
	for f.Op == "out_of_sync" {
		f = s.next()
	}
	if f.Op != op {
		t.Fatalf("got %+v, want %s", f, op)
	}
	return f
}

func subscribeTo(market string) string {
	return fmt.Sprintf(`{"op":"subscribe","channel":"trades","market":%q}`, market)
}

func (s *socket) subscribe(t *testing.T, market string) *socket {
	t.Helper()
	s.send(subscribeTo(market))
	s.expect(t, "subscribed")
	return s
}

func (s *socket) wantOpen(t *testing.T) {
	t.Helper()
	s.send(`{"op":"ping"}`)
	s.expect(t, "pong")
}

func (s *socket) wantClosed(t *testing.T, code websocket.StatusCode, reason string) {
	t.Helper()
	s.expect(t, "")
	if want := (websocket.CloseError{Code: code, Reason: reason}); s.err == nil || !strings.Contains(s.err.Error(), want.Error()) {
		t.Fatalf("got %v, want %v", s.err, want)
	}
}
