package edge

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestRefusalsBeforeTheTokenLeaveItUnspent(t *testing.T) {
	b := brokertest.Start(t, "allowed_origins: ['*.example.com']\nsockets: {max: 1}")
	token := b.Token("alice", "")
	handshake := brokertest.Handshake(token)

	only := b.Connect("bob", "")
	full := refusal(b, token, nil)
	if expectRefusal(t, full, 503, "admission_unavailable"); full.Header.Get("Retry-After") == "" {
		t.Error("no Retry-After on a 503")
	}
	only.Drop()
	brokertest.Eventually(t, "room", func() bool { return refusal(b, "", nil).Status == http.StatusUnauthorized })

	expectRefusal(t, b.Do(http.MethodGet, b.URL+"/ws?token="+token, "", nil), 426, "invalid_handshake")
	for _, change := range [][2]string{{"Version: 13", "Version: 8"}, {"AAAAAAAAAAAAAAAAAAAAAA==", "short"}, {"GET ", "POST "}} {
		_, response := b.DialRaw(strings.Replace(handshake, change[0], change[1], 1))
		expectRefusal(t, response, 400, "invalid_handshake")
	}
	expectRefusal(t, refusal(b, token, http.Header{"Origin": {"https://elsewhere.test"}}), 403, "origin_not_allowed")
	expectRefusal(t, refusal(b, "", nil), 401, "ws_token_missing")
	expectRefusal(t, refusal(b, token[:len(token)-4], nil), 401, "ws_token_invalid")

	if s, response := b.Dial(token, http.Header{"Origin": {"https://app.example.com"}}); s == nil {
		t.Fatalf("a refusal spent the token: %s", response.Body)
	}
}

func TestUpgradeAttemptsAreLimitedForEachIP(t *testing.T) {
	b := brokertest.Start(t, behindProxy+"sockets: {upgrade_rate: 1, unresolved_upgrade_rate: 1}")
	token := b.Token("alice", "")
	for _, clients := range [][2]string{{"192.0.2.1", "192.0.2.1"}, {"unknown", "_hidden"}} {
		var limited brokertest.Response
		brokertest.Eventually(t, "a 429", func() bool {
			refusal(b, "", from(clients[0]))
			limited = refusal(b, "", from(clients[1]))
			return limited.Status == http.StatusTooManyRequests
		})
		if expectRefusal(t, limited, 429, "RATE_LIMIT_EXCEEDED"); limited.Header.Get("Retry-After") != "1" {
			t.Errorf("Retry-After is %q", limited.Header.Get("Retry-After"))
		}
	}
	if s, response := b.Dial(token, from("192.0.2.2")); s == nil {
		t.Fatalf("another IP was refused: %s", response.Body)
	}
}

func TestCapsSpendTheTokenAndNameTheirScope(t *testing.T) {
	b := brokertest.Start(t, behindProxy+"sockets: {per_ip: 2}\ntiers: {pro: {sockets: 2}}")
	first, _ := b.Dial(b.Token("alice", ""), from("192.0.2.1"))
	b.Dial(b.Token("alice", ""), from("192.0.2.1"))

	for ip, want := range map[string]string{"192.0.2.1": `"scope":"ip","limit":2`, "192.0.2.2": `"scope":"account","limit":2`} {
		token := b.Token("alice", "")
		response := refusal(b, token, from(ip))
		if expectRefusal(t, response, 429, "ws_conn_limit_exceeded"); !strings.Contains(response.Body, want) {
			t.Errorf("got %s, want %s", response.Body, want)
		}
		expectRefusal(t, refusal(b, token, from("192.0.2.3")), 401, "ws_token_invalid")
	}
	first.ExpectNothing() // nobody was evicted
	for range 2 {
		if s, response := b.Dial(b.Token("bob", ""), from("192.0.2.2")); s == nil {
			t.Fatalf("a refusal kept a slot: %s", response.Body)
		}
	}
}

// dialAtOnce returns the sockets that got in.
func dialAtOnce(b *brokertest.Broker, n int, request func(i int) (token string, header http.Header)) (admitted []*brokertest.Socket) {
	var mu sync.Mutex
	var dials sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		token, header := request(i)
		dials.Go(func() {
			<-start
			if s, _ := b.Dial(token, header); s != nil {
				mu.Lock()
				defer mu.Unlock()
				admitted = append(admitted, s)
			}
		})
	}
	close(start)
	dials.Wait()
	return admitted
}

func TestExactlyTheCapGetsInUnderARace(t *testing.T) {
	b := brokertest.Start(t, behindProxy+"sockets: {upgrade_rate: unlimited}")
	crowds := map[string]func(int) (string, http.Header){
		"one IP":      func(i int) (string, http.Header) { return b.Token(fmt.Sprint("user", i), ""), from("192.0.2.200") },
		"one account": func(i int) (string, http.Header) { return b.Token("alice", ""), from(fmt.Sprint("192.0.2.", i)) },
	}
	for name, crowd := range crowds {
		for range 2 {
			admitted := dialAtOnce(b, 100, crowd)
			if len(admitted) != 5 {
				t.Fatalf("%s: %d got in, want 5", name, len(admitted))
			}
			for _, s := range admitted {
				s.Drop()
			}
			b.AwaitMetric(sockets, 0)
		}
	}
}

func TestEveryEndingFreesItsSlots(t *testing.T) {
	t.Parallel()
	const text, pong = brokertest.Text, brokertest.Pong
	send := func(frame []byte) func(*brokertest.Broker, *brokertest.Raw) {
		return func(_ *brokertest.Broker, r *brokertest.Raw) { r.Send(frame) }
	}
	wait := func(*brokertest.Broker, *brokertest.Raw) {}
	endings := []struct {
		name, settings, want string
		end                  func(*brokertest.Broker, *brokertest.Raw)
	}{
		{"close frame", "", "4000", send(brokertest.Masked(brokertest.Close, "\x0f\xa0bye"))},
		{"empty close frame", "", "no code", send(brokertest.Masked(brokertest.Close, ""))},
		{"half close", "", "EOF", func(_ *brokertest.Broker, r *brokertest.Raw) { _ = r.CloseWrite() }},
		{"reset", "", "closed", func(_ *brokertest.Broker, r *brokertest.Raw) { _, _ = r.SetLinger(0), r.Close() }},
		{"unmasked", "", "1002 protocol_error", send([]byte{text, 2, '{', '}'})},
		{"reserved bit", "", "1002 protocol_error", send(brokertest.Masked(text|0x40, "{}"))},
		{"binary", "", "1003 binary_message", send(brokertest.Masked(0x82, "{}"))},
		{"bad UTF-8", "", "1007 invalid_utf8", send(brokertest.Masked(text, "\"\xff\""))},
		{"too big", "", "1009 message_too_big", send(brokertest.Masked(text, strings.Repeat(" ", 128<<10+1)))},
		{"flood", "", "1008 rate_limit_exceeded", send([]byte(strings.Repeat(string(brokertest.Masked(pong, "")), 300)))},
		{"unfinished message", "message_timeout: 200ms", "1001 idle_timeout", send(brokertest.Masked(text, "{}")[:7])},
		{"unfinished fragments", "message_timeout: 200ms", "1001 idle_timeout", send(brokertest.Masked(0x01, "{"))},
		{"silence", "ping_interval: 500ms, idle_timeout: 1500ms", "1001 idle_timeout", wait},
		{"age", "max_age: 1500ms", "1001 max_age", wait},
		{"ban", "", "1008 revoked", func(b *brokertest.Broker, _ *brokertest.Raw) {
			b.MustAdmin(http.MethodPut, "/admin/bans/alice", "")
			b.MustAdmin(http.MethodDelete, "/admin/bans/alice", "")
		}},
	}
	for _, ending := range endings {
		t.Run(ending.name, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t, "tiers: {pro: {sockets: 1}}\nsockets: {"+ending.settings+"}")
			for range 2 {
				r := b.ConnectRaw("alice", "")
				r.Send(brokertest.Masked(text, brokertest.Request("subscribe", "trades", "", markets(1, 50))))
				if ack := r.Next(); ack.Op != "subscribed" {
					t.Fatalf("the whole ceiling is not usable: %s", ack.Text)
				}
				ending.end(b, r)
				if got := r.Closed(); !strings.Contains(got, ending.want) {
					t.Fatalf("ended with %q, want %q", got, ending.want)
				}
				if ending.want == "closed" {
					b.AwaitMetric(sockets, 0) // otherwise the slots are free before the close frame is sent
				}
				if got := held(b, "alice"); got != [2]int{} {
					t.Fatalf("the account still holds %v", got)
				}
			}
		})
	}
}

func TestAnUnansweredCloseFreesTheSlotAndThenTheDescriptor(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "tiers: {pro: {sockets: 1}}\nsockets: {max: 2, close_timeout: 500ms}")
	r := b.ConnectRaw("alice", "")
	flood := strings.Repeat(string(brokertest.Masked(brokertest.Text, "x")), 200)
	r.Send(append([]byte(flood), brokertest.Masked(brokertest.Text, "never finished")[:8]...))
	if got := r.Closed(); got != "1008 rate_limit_exceeded" {
		t.Fatal(got)
	}
	b.Connect("alice", "")
	brokertest.Eventually(t, "the descriptor", func() bool { return refusal(b, "", nil).Status == http.StatusUnauthorized })
}

func TestTheBucketFollowsTheTrustedEntry(t *testing.T) {
	const onePerIP = "sockets: {per_ip: 1}\n"
	cases := []struct {
		name, settings string
		first, second  http.Header
		shared         bool
	}{
		{"forged entries on the left", behindProxy, from("198.51.100.1, 192.0.2.1"), from("198.51.100.2, 192.0.2.1"), true},
		{"two header lines", behindProxy, from("192.0.2.1"), from("198.51.100.2", "192.0.2.1"), true},
		{"a trusted hop on the right", behindProxy, from("192.0.2.1"), from("192.0.2.1:4711, 127.0.0.1"), true},
		{"an untrusted peer", "", from("192.0.2.1"), from("192.0.2.2"), true},
		{"one IPv6 /64", behindProxy, from("2001:db8:0:1::1"), from("[2001:db8:0:1:ffff::2]:443"), true},
		{"two IPv6 /64s", behindProxy, from("2001:db8:0:1::1"), from("2001:db8:0:2::1"), false},
		{"two mapped addresses", behindProxy, from("::ffff:192.0.2.1"), from("::ffff:192.0.2.2"), false},
		{"mapped and plain", behindProxy, from("::ffff:192.0.2.1"), from("192.0.2.1"), true},
		{"unresolvable", behindProxy, from("192.0.2.1, unknown"), from("192.0.2.2, nonsense"), true},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			b := brokertest.Start(t, onePerIP+c.settings)
			if s, response := b.Dial(b.Token("alice", ""), c.first); s == nil {
				t.Fatal(response.Body)
			}
			if response := refusal(b, b.Token("bob", ""), c.second); (response.Status == http.StatusTooManyRequests) != c.shared {
				t.Fatalf("the second client got %d %s", response.Status, response.Body)
			}
		})
	}
}

func TestTheNarrowestOverrideSetsAnIPsCap(t *testing.T) {
	b := brokertest.Start(t, behindProxy+`sockets:
  per_ip_overrides: [{cidr: 192.0.2.0/28, sockets: 1}, {cidr: 192.0.2.0/24, sockets: 7}]`)
	for ip, want := range map[string]int{"192.0.2.1": 1, "192.0.2.99": 7, "198.51.100.1": 5} {
		if got := dialAtOnce(b, 10, func(int) (string, http.Header) { return b.Token("whale", "Unlimited"), from(ip) }); len(got) != want {
			t.Errorf("%s got %d sockets, want %d", ip, len(got), want)
		}
	}
}

func TestAnonymousSocketsGetPublicChannelsUnderTheirIP(t *testing.T) {
	b := brokertest.Start(t, "anonymous: pro")
	first, second := b.Open(""), b.Open("")
	first.Send(brokertest.Request("subscribe", "fills", "", ""))
	first.ExpectError("unauthorized")
	subscribeAll(first, 50)
	second.Send(brokertest.Request("subscribe", "engine", "", ""))
	second.ExpectError("subscription_limit_exceeded")
	expectRefusal(t, refusal(b, "wrong", nil), 401, "ws_token_invalid")
	b.Connect("127.0.0.1", "").Subscribe("engine", "") // an account that is named like the IP is another one
}

func TestFramesSentWithTheHandshakeAreRead(t *testing.T) {
	b := brokertest.Start(t, "")
	frame := brokertest.Masked(brokertest.Text, `{"op":"ping","id":2}`)
	r, _ := b.DialRaw(brokertest.Handshake(b.Token("alice", "")) + string(brokertest.Masked(brokertest.Text, `{"op":"ping","id":1}`)) + string(frame[:9]))
	if first := r.Next(); string(first.ID) != "1" {
		t.Fatal(first.Text)
	}
	r.Send(frame[9:])
	if second := r.Next(); string(second.ID) != "2" {
		t.Fatal(second.Text)
	}
}

func TestPresenceFollowsTheFirstAndLastSocket(t *testing.T) {
	b := brokertest.Start(t, "")
	presence, err := b.NATS().SubscribeSync("wsbroker.presence")
	if err != nil || b.NATS().Flush() != nil {
		t.Fatal(err)
	}
	first, second := b.Connect("alice", ""), b.Connect("alice", "")
	first.Drop()
	b.AwaitMetric(sockets, 1)
	b.Connect("bob", "")
	second.Drop()
	for _, want := range []string{`{"account":"alice","online":true}`, `{"account":"bob","online":true}`, `{"account":"alice","online":false}`} {
		if msg, err := presence.NextMsg(30 * time.Second); err != nil || string(msg.Data) != want {
			t.Fatalf("got %v (%v), want %s", msg, err, want)
		}
	}
}
