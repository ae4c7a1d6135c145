package sessions

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

const maintenance = `{"code":"maintenance","message":"Back at <b>12:00</b>"}`

func TestNoticesAreFreeAndReachOnlyThoseWhoAsk(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "anonymous: Pro\ntiers: {Pro: {subscriptions: 1}}")
	listener, other := b.Open(""), b.Connect("alice", "")
	listener.Subscribe("engine", "")
	equal(t, listener.Subscribe("notices", "").Text, `{"op":"subscribed","channel":"notices","market":null,"seq_at_join":0}`)

	b.MustAdmin(http.MethodPost, "/admin/notices", maintenance)
	equal(t, listener.Next().Text, `{"op":"notice",`+maintenance[1:])
	other.ExpectNothing()

	equal(t, outline(answers(listener, `{"op":"unsubscribe","channel":"notices"}`)), "unsubscribed")
	b.MustAdmin(http.MethodPost, "/admin/notices", maintenance)
	listener.ExpectNothing()
}

func TestAConfigsOwnNoticesChannelComesFirst(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "channels: {notices: {scope: public}}")
	s := b.Connect("alice", "")
	s.Subscribe("notices", "")
	b.MustAdmin(http.MethodPost, "/admin/notices", maintenance)
	b.Publish("md.notices", "1")
	s.Expect("event")
}

func TestADrainWarnsThoseWhoAskAndLeavesThemTheTime(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	listener, other := b.Connect("alice", ""), b.Connect("alice", "")
	listener.Subscribe("notices", "")
	began := time.Now()
	go b.Drain(t.Context())

	equal(t, len(other.ExpectClose(1012, "draining")), 0)
	warning := listener.Expect("notice")
	listener.ExpectClose(1012, "draining")
	if took := time.Since(began); warning.Code != "draining" || *warning.InMS > 1000 || took < time.Second {
		t.Errorf("closed %s after %s", took, warning.Text)
	}
}

func TestAnIPBanClosesItsRangeAndSpendsNoToken(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "anonymous: Pro\ntrusted_proxies: [127.0.0.1/32]")
	from := func(ip string) http.Header { return http.Header{"X-Forwarded-For": {ip}} }
	anonymous, _ := b.Dial("", from("2001:db8::1"))
	neighbour, _ := b.Dial("", from("2001:db8::2"))
	b.MustAdmin(http.MethodPut, "/admin/ip-bans", `{"cidr":"2001:db8::1/128"}`)
	anonymous.ExpectClose(1008, "revoked")
	neighbour.ExpectNothing()

	token := b.Token("alice", "")
	_, refused := b.Dial(token, from("2001:db8::1"))
	equal(t, fmt.Sprint(refused.Status, " ", refused.Code()), "403 ip_banned")
	b.Open(token)
}

func TestInspectionShowsASocketAsItIsNow(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "tiers: {Pro: {frame_rate: 1, sockets: 1}}\nsockets: {frame_burst: 100}")
	r, _ := b.DialRaw(brokertest.Handshake(mint(b, `"account":"alice","permissions":["trade"],"accounts":["sub1"]`)))
	session := armRaw(r, 60_000)
	r.Send(bytes.Repeat(brokertest.Masked(brokertest.Text, `{"op":"ping","id":"`+strings.Repeat("x", 200)+`"}`), 108))
	for r.Next().Op == "pong" {
	}
	view := inspect(b, "alice").Sockets[0]
	equal(t, fmt.Sprintln(view.Session, view.ClientIP, view.Permissions, view.Accounts, view.ArmedTimeoutMS), session+" 127.0.0.1 [trade] [sub1] 60000\n")
	if view.BytesPerSecond < 500 || view.FrameBurstUsed < 0.5 || view.FramesDropped == 0 {
		t.Errorf("after a burst: %+v", view)
	}
	// An average over the socket's life would never fall so low.
	brokertest.Eventually(t, "the rate to fall", func() bool {
		time.Sleep(100 * time.Millisecond)
		return inspect(b, "alice").Sockets[0].BytesPerSecond < 5
	})

	b.Dial(b.Token("alice", ""), nil)
	equal(t, fmt.Sprint(inspect(b, "alice").Refusals[0]), "{ws_conn_limit_exceeded 127.0.0.1}")
}
