package edge

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

var pingOp = brokertest.Masked(brokertest.Text, `{"op":"ping"}`)

// tally reads a socket to its close frame, and counts the messages by op or error code.
func tally(t *testing.T, r *brokertest.Raw) (counts map[string]int, closed string) {
	t.Helper()
	for counts = make(map[string]int); ; {
		first, payload, err := r.Receive()
		if err != nil {
			t.Fatal(err)
		}
		if first == brokertest.Close {
			return counts, string(payload[min(2, len(payload)):])
		}
		frame := brokertest.Decode[brokertest.Frame](t, string(payload))
		if counts[frame.Op+frame.Code]++; frame.Code == "rate_limit_exceeded" && frame.RetryAfterMS < 1 {
			t.Errorf("no wait in %s", payload)
		}
	}
}

var goodbye = brokertest.Masked(brokertest.Close, "")

func TestTwiceTheRatePassesThenOneNoticeThenAClose(t *testing.T) {
	// At one frame a second, a slow machine cannot refill the bucket during a burst.
	b := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}")
	for frames, want := range map[int]string{
		2:  "map[pong:2] ",
		12: "map[errorrate_limit_exceeded:1 pong:2] ",
		13: "map[errorrate_limit_exceeded:1 pong:2] rate_limit_exceeded",
	} {
		r := b.ConnectRaw("alice", "")
		r.Send(append(bytes.Repeat(pingOp, frames), goodbye...))
		if counts, closed := tally(t, r); fmt.Sprint(counts, " ", closed) != want {
			t.Errorf("%d frames: got %v %s, want %s", frames, counts, closed, want)
		}
	}
}

func TestADroppedFrameIsNotApplied(t *testing.T) {
	b := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}")
	r := b.ConnectRaw("alice", "")
	r.Send(append(bytes.Repeat(brokertest.Masked(brokertest.Text, "invalid"), 2), brokertest.Masked(brokertest.Text, `{"op":"subscribe","channel":"engine"}`)...))
	for _, want := range []string{"invalid_frame", "invalid_frame", "rate_limit_exceeded"} {
		if got := r.Next(); got.Code != want {
			t.Fatalf("got %s, want %s", got.Text, want)
		}
	}
	if got := b.Metric(subscriptions); got != 0 {
		t.Errorf("%v subscriptions", got)
	}
}

func TestControlFramesAndEmptyFragmentsAreMetered(t *testing.T) {
	b := brokertest.Start(t, "")
	for name, flood := range map[string][]byte{
		"pings":     bytes.Repeat(brokertest.Masked(brokertest.Ping, "hello"), 500),
		"pongs":     bytes.Repeat(brokertest.Masked(brokertest.Pong, ""), 500),
		"fragments": append(brokertest.Masked(0x01, ""), bytes.Repeat(brokertest.Masked(0x00, ""), 500)...),
	} {
		r := b.ConnectRaw("alice", "")
		r.Send(flood)
		if got := r.Closed(); got != "1008 rate_limit_exceeded" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestAFragmentedMessageCostsOneAndPingsPassThroughIt(t *testing.T) {
	b := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}")
	r := b.ConnectRaw("alice", "")
	r.Send(bytes.Join([][]byte{
		brokertest.Masked(0x01, `{"op":"ping",`), brokertest.Masked(0x00, "\"id\":\"\xc3"),
		brokertest.Masked(brokertest.Ping, "between"), brokertest.Masked(0x80, "\xa9\"}"),
	}, nil))
	if first, payload, _ := r.Receive(); first != brokertest.Pong || string(payload) != "between" {
		t.Fatalf("got %#x %q", first, payload)
	}
	if got := r.Next(); got.Text != `{"op":"pong","id":"é"}` {
		t.Fatal(got.Text)
	}
}

func TestAnsweringHeartbeatsIsFreeAndKeepsASocketOpen(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}\nsockets: {ping_interval: 25ms, idle_timeout: 1s}")
	r := b.ConnectRaw("alice", "")
	for range 60 {
		if first, payload, err := r.Receive(); first != brokertest.Ping {
			t.Fatalf("got %#x %q (%v)", first, payload, err)
		}
		r.Send(brokertest.Masked(brokertest.Pong, ""))
	}
	if dropped := b.Metric(`wsbroker_drops_total{reason="frame_rate"}`); dropped != 0 {
		t.Errorf("%v pongs were dropped", dropped)
	}
}

func TestPingsThatWaitedCanBeAnsweredAllAtOnce(t *testing.T) {
	t.Parallel()
	const pings = 30
	r := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}\nsockets: {ping_interval: 10ms}").ConnectRaw("alice", "")
	for range pings {
		if first, payload, err := r.Receive(); first != brokertest.Ping {
			t.Fatalf("got %#x %q (%v)", first, payload, err)
		}
	}
	r.Send(append(bytes.Repeat(brokertest.Masked(brokertest.Pong, ""), pings), goodbye...))
	if got := r.Closed(); got != "no code" {
		t.Errorf("got %s", got)
	}
}

func TestTheWholeCeilingIsRestoredAtOnceAndNoMore(t *testing.T) {
	b := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}")
	r := b.ConnectRaw("alice", "")
	var burst []byte
	for i := range 55 {
		burst = append(burst, brokertest.Masked(brokertest.Text, brokertest.Request("subscribe", "trades", fmt.Sprint("M", i%50), `,"since":1`))...)
	}
	r.Send(append(burst, goodbye...))
	if counts, _ := tally(t, r); counts["subscribed"] != 52 || counts["errorrate_limit_exceeded"] != 1 {
		t.Errorf("got %v, want 50 free, a burst of 2 and a notice", counts)
	}
}

func TestRestoresCostAfterTheWindow(t *testing.T) {
	b := brokertest.Start(t, "tiers: {pro: {frame_rate: 1}}\nsockets: {restore_window: 10ms, ping_interval: 100ms}")
	r := b.ConnectRaw("alice", "")
	if first, _, err := r.Receive(); first != brokertest.Ping {
		t.Fatal(err)
	}
	r.Send(bytes.Repeat(brokertest.Masked(brokertest.Text, `{"op":"subscribe","channel":"engine","since":1}`), 30))
	if got := r.Closed(); got != "1008 rate_limit_exceeded" {
		t.Fatal(got)
	}
}

func TestAClientThatKeepsWritingStillReadsTheClose(t *testing.T) {
	b, began := brokertest.Start(t, brokertest.Roomy), time.Now()
	for want, offence := range map[string][]byte{
		"1008 rate_limit_exceeded": bytes.Repeat(pingOp, 10_000),
		"1009 message_too_big":     brokertest.Masked(brokertest.Text, strings.Repeat(" ", 190_000)),
	} {
		for i := range 40 {
			r := b.ConnectRaw("alice", "")
			writing, stop := context.WithCancel(t.Context())
			var writer sync.WaitGroup
			r.Send(offence)
			writer.Go(func() {
				for err := error(nil); err == nil && writing.Err() == nil; {
					_, err = r.Write(offence)
				}
			})
			got := r.Closed()
			stop()
			_ = r.Close()
			if writer.Wait(); got != want {
				t.Fatalf("run %d: got %q, want %q", i, got, want)
			}
		}
	}
	// The log takes 20 such lines in 5 s. The other 20 are for the start.
	if lines := strings.Count(b.Log(), "\n"); lines > 40+20*int(time.Since(began)/(5*time.Second)) {
		t.Errorf("80 hostile sockets made %d lines of log", lines)
	}
}

func TestATierChangeReachesOpenSockets(t *testing.T) {
	b := brokertest.Start(t, "")
	s, r := b.Connect("alice", "MarketMaker"), b.ConnectRaw("alice", "MarketMaker")
	subscribeAll(s, 60)
	if got := b.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"alice","tier":"Pro"}`); got != `{"address":"alice","tier":"Pro"}` {
		t.Fatal(got)
	}

	s.Send(brokertest.Request("subscribe", "engine", "", ""))
	s.ExpectError("subscription_limit_exceeded")
	b.Publish("md.trades.M60", "1")
	s.Expect("event") // what it holds is kept
	r.Send(append(bytes.Repeat(pingOp, 90), goodbye...))
	if counts, _ := tally(t, r); counts["pong"] > 30 || counts["errorrate_limit_exceeded"] != 1 {
		t.Errorf("the old frame rate still applies: %v", counts)
	}

	b.MustAdmin(http.MethodDelete, "/admin/tiers/alice", "")
	s.Subscribe("engine", "")
}
