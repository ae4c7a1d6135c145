package sessions

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func armFrame(timeoutMS int, session string) string {
	return fmt.Sprintf(`{"op":"arm","timeout_ms":%d,"session":%q}`, timeoutMS, session)
}

// arm sets the longest timeout, and returns the socket's session.
func arm(s *brokertest.Socket) string {
	s.Send(`{"op":"arm","timeout_ms":60000}`)
	return s.Expect("armed").Session
}

func armRaw(r *brokertest.Raw, timeoutMS int) string {
	r.Send(brokertest.Masked(brokertest.Text, armFrame(timeoutMS, "")))
	for {
		if first, payload, err := r.Receive(); err != nil || first == brokertest.Text {
			_, session, _ := bytes.Cut(payload, []byte(`"session":"`))
			session, _, _ = bytes.Cut(session, []byte(`"`))
			return string(session)
		}
	}
}

// expectNoCancel fires another session, which must be the next thing that the backend gets.
func expectNoCancel(b *brokertest.Broker, be *backend) {
	b.T.Helper()
	s := b.Connect("alice", "")
	session := arm(s)
	s.Drop()
	be.expectCancel(session, "connection_lost")
}

func TestEveryEndingFiresWithItsReason(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy+trading)
	be := startBackend(b)
	for reason, end := range map[string]func(s *brokertest.Socket, session string){
		"client_closed":   func(s *brokertest.Socket, _ string) { _ = s.Close(websocket.StatusNormalClosure, "") },
		"connection_lost": func(s *brokertest.Socket, _ string) { s.Drop() },
		"binary_message":  func(s *brokertest.Socket, _ string) { _ = s.Write(t.Context(), websocket.MessageBinary, nil) },
		"revoked": func(s *brokertest.Socket, session string) {
			b.MustAdmin(http.MethodDelete, "/admin/sockets/"+session, "")
			s.ExpectClose(1008, "revoked")
		},
	} {
		s := b.Connect("alice", "")
		s.Send(order)
		s.Expect("response")
		session := arm(s)
		equal(t, be.expect("cmd.order.place").Header.Get("Wsbroker-Session"), session)
		end(s, session)
		be.expectCancel(session, reason)
	}
}

func TestSilenceFiresAfterTheTimeoutAndClosesTheSocket(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	be, r := startBackend(b), b.ConnectRaw("alice", "")
	// The kernel of a client that has hung goes on taking events.
	r.Send(brokertest.Masked(brokertest.Text, `{"op":"subscribe","channel":"engine"}`))
	equal(t, r.Next().Op, "subscribed")
	session := armRaw(r, 60_000)
	feed(t, b, "md.engine")
	lastWord := time.Now()
	r.Send(brokertest.Masked(brokertest.Text, armFrame(500, "")))

	equal(t, r.Closed(), "1001 idle_timeout")
	if silence := be.expectCancel(session, "idle_timeout").at.Sub(lastWord); silence < 500*time.Millisecond {
		t.Errorf("fired after %s", silence)
	}
}

func TestAClientThatOnlyAnswersPingsStaysArmed(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "tiers: {Pro: {frame_rate: 1}}")
	be, r := startBackend(b), b.ConnectRaw("alice", "")
	armRaw(r, 2000)
	for range 6 {
		first, _, err := r.Receive()
		must(t, err)
		equal(t, first, brokertest.Ping)
		r.Send(brokertest.Masked(brokertest.Pong, ""))
	}
	equal(t, b.Metric(`wsbroker_drops_total{reason="frame_rate"}`), 0)
	expectNoCancel(b, be)
}

func TestDisarmingJustBeforeAHangUpCancelsNothing(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy+trading)
	be := startBackend(b)
	for range 20 {
		r := b.ConnectRaw("alice", "")
		armRaw(r, 60_000)
		r.Send(slices.Concat(
			brokertest.Masked(brokertest.Text, order), brokertest.Masked(brokertest.Text, `{"op":"disarm"}`), brokertest.Masked(brokertest.Close, "")))
		r.Closed()
		be.expect("cmd.order.place")
	}
	expectNoCancel(b, be)
}

func TestArmsFieldsAreChecked(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	s := b.Connect("alice", "Unlimited")
	for _, step := range [][2]string{
		{`"op":"disarm"`, "disarmed"},
		{`"op":"arm"`, "invalid_frame"},
		{`"op":"arm","timeout_ms":499`, "invalid_frame"},
		{`"op":"arm","timeout_ms":60001`, "invalid_frame"},
		{`"op":"arm","timeout_ms":"3000"`, "invalid_frame"},
		{`"op":"arm","timeout_ms":3000.5`, "invalid_frame"},
		{`"op":"arm","timeout_ms":60000,"session":7`, "invalid_frame"},
		{`"op":"arm","timeout_ms":60000,"session":"ses_unknown"`, "session_ended"},
		{`"op":"arm","timeout_ms":60000,"session":"ses.> *"`, "session_ended"},
		{`"op":"arm","timeout_ms":6e4,"session":null`, "armed"},
		{`"op":"arm","timeout_ms":50000.0`, "armed"},
		{`"op":"arm","timeout_ms":60000,"session":"ses_unknown"`, "invalid_frame"},
		{`"op":"disarm"`, "disarmed"},
		{`"op":"arm","timeout_ms":60000`, "armed"},
	} {
		if got := outline(answers(s, "{"+step[0]+"}")); got != step[1] {
			t.Errorf("%s: got %s, want %s", step[0], got, step[1])
		}
	}
}

func TestATakeoverMovesTheSessionAndClosesTheOldSocket(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, trading)
	be, old, next, stranger := startBackend(b), b.Connect("alice", ""), b.Connect("alice", ""), b.Connect("bob", "")
	session := arm(old)
	equal(t, outline(answers(stranger, armFrame(60_000, session))), "session_ended")
	old.ExpectNothing()

	next.Send(armFrame(50_000, session))
	equal(t, next.Next().Text, fmt.Sprintf(`{"op":"armed","session":%q,"timeout_ms":50000}`, session))
	old.ExpectClose(1008, "session_taken_over")
	next.Send(order)
	equal(t, be.expect("cmd.order.place").Header.Get("Wsbroker-Session"), session)

	next.Drop()
	be.expectCancel(session, "connection_lost")
	equal(t, outline(answers(b.Connect("alice", ""), armFrame(60_000, session))), "session_ended")
}

func TestTheBrokersOwnCloseWaitsForATakeover(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "sockets: {max_age: 3s}")
	be, kept := startBackend(b), b.Connect("alice", "")
	session := arm(kept)
	kept.ExpectClose(1001, "max_age")
	b.Reload("")
	next := b.Connect("alice", "")
	next.Send(armFrame(2000, session))
	next.Expect("armed")

	began := time.Now()
	go b.Drain(t.Context())
	next.ExpectClose(1012, "draining")
	if waited := be.expectCancel(session, "draining").at.Sub(began); waited < 2*time.Second {
		t.Errorf("fired after %s", waited)
	}
}

func TestNoCommandFollowsItsSessionsCancel(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy+trading)
	be := startBackend(b)
	for range 30 {
		r := b.ConnectRaw("alice", "Unlimited")
		session := armRaw(r, 60_000)
		r.Send(bytes.Repeat(brokertest.Masked(brokertest.Text, order), 50))
		b.MustAdmin(http.MethodDelete, "/admin/sockets/"+session, "")
		for m := be.next(); m.Subject != "wsbroker.cancel"; m = be.next() {
			equal(t, m.Header.Get("Wsbroker-Session"), session)
		}
		must(t, r.Close())
	}
	expectNoCancel(b, be)
}
