// Package sessions tests from outside who may do what on a socket, logging in, notices, and cancel on disconnect.
package sessions

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

func TestMain(m *testing.M) {
	natstest.OverlapWaits()
	goleak.VerifyTestMain(m)
}

// trading is a venue with one command, which anyone with a token may send.
const trading = "commands: {order.place: {cost: free}}\n"

// roomy is Roomy with more settings under sockets.
func roomy(sockets string) string {
	return "sockets: {per_ip: unlimited, upgrade_rate: unlimited, " + sockets + "}\n"
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mint makes a token from the fields of POST /admin/tokens.
func mint(b *brokertest.Broker, fields string) string {
	b.T.Helper()
	return brokertest.Decode[struct{ Token string }](b.T, b.MustAdmin(http.MethodPost, "/admin/tokens", "{"+fields+"}")).Token
}

func newKey(b *brokertest.Broker, fields string) brokertest.Key {
	b.T.Helper()
	return brokertest.Decode[brokertest.Key](b.T, b.MustAdmin(http.MethodPost, "/admin/keys", "{"+fields+"}"))
}

func auth(token string) string { return fmt.Sprintf(`{"op":"auth","token":%q}`, token) }

const order = `{"op":"request","method":"order.place"}`

// A backend answers commands and cancel requests. It keeps them, and any other subjects that it is given, in the order of their arrival.
type backend struct {
	t    testing.TB
	seen chan arrival
}

type arrival struct {
	*nats.Msg
	at time.Time
}

func startBackend(b *brokertest.Broker, subjects ...string) *backend {
	const room = 1 << 14
	be, incoming := &backend{b.T, make(chan arrival, room)}, make(chan *nats.Msg, room)
	for _, subject := range append(subjects, "cmd.>", "wsbroker.cancel") {
		_, err := b.NATS().ChanSubscribe(subject, incoming)
		must(b.T, err)
	}
	must(b.T, b.NATS().Flush())
	go func() {
		fired := map[string]bool{}
		for {
			select {
			case <-b.T.Context().Done():
				return
			case m := <-incoming:
				at := time.Now()
				_ = m.Respond([]byte("{}")) // presence takes no answer
				// A busy machine can be slow enough for a cancel request to be repeated.
				if m.Subject == "wsbroker.cancel" {
					if fired[string(m.Data)] {
						continue
					}
					fired[string(m.Data)] = true
				}
				be.seen <- arrival{m, at}
			}
		}
	}()
	return be
}

func (be *backend) next() arrival {
	be.t.Helper()
	select {
	case m := <-be.seen:
		return m
	case <-time.After(brokertest.Patience):
		be.t.Fatal("nothing reached the backend")
		return arrival{}
	}
}

func (be *backend) expect(subject string) arrival {
	be.t.Helper()
	m := be.next()
	if m.Subject != subject {
		be.t.Fatalf("the backend got %s %s, want %s", m.Subject, m.Data, subject)
	}
	return m
}

func (be *backend) expectCancel(session, reason string) arrival {
	be.t.Helper()
	m := be.expect("wsbroker.cancel")
	equal(be.t, string(m.Data), fmt.Sprintf(`{"session":%q,"account":"alice","reason":%q}`, session, reason))
	return m
}

type socketView struct {
	Session               string
	ClientIP              string `json:"client_ip"`
	Permissions, Accounts []string
	Subscriptions         []string
	ArmedTimeoutMS        int     `json:"armed_timeout_ms"`
	BytesPerSecond        float64 `json:"bytes_per_second"`
	FrameBurstUsed        float64 `json:"frame_burst_used"`
	FramesDropped         int     `json:"frames_dropped"`
}

type accountView struct {
	Limits []struct {
		Name string
		Used int
	}
	Sockets  []socketView
	Refusals []struct{ Code, IP string }
}

func inspect(b *brokertest.Broker, account string) accountView {
	b.T.Helper()
	return brokertest.Decode[accountView](b.T, b.MustAdmin(http.MethodGet, "/admin/accounts/"+account, ""))
}

// holds writes the ledger's counts for an account as "sockets/subscriptions".
func holds(b *brokertest.Broker, account string) string {
	used := map[string]int{}
	for _, limit := range inspect(b, account).Limits {
		used[limit.Name] = limit.Used
	}
	return fmt.Sprintf("%d/%d", used["sockets"], used["account_subscriptions"])
}

// answers sends a frame, and returns what comes before the pong of a ping that follows it.
func answers(s *brokertest.Socket, frame string) (got []brokertest.Frame) {
	s.Send(frame)
	return untilPong(s)
}

func untilPong(s *brokertest.Socket) (got []brokertest.Frame) {
	s.Send(`{"op":"ping"}`)
	for next := s.Next(); next.Op != "pong"; next = s.Next() {
		got = append(got, next)
	}
	return got
}

// outline writes frames as their error codes or ops, each with any account and reason.
func outline(frames []brokertest.Frame) string {
	var words []string
	for _, frame := range frames {
		word := frame.Op
		if frame.Op == "error" {
			word = frame.Code
		}
		for _, detail := range []string{frame.Account, frame.Reason} {
			if detail != "" {
				word += ":" + detail
			}
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
