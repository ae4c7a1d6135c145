package compression

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

// A script has a client send requests, read Expect messages, send Oversize spaces, and read until the socket closes.
type script struct {
	URL      string   `json:"url"`
	Requests []string `json:"requests"`
	Expect   int      `json:"expect"`
	Oversize int      `json:"oversize"`
}

type report struct {
	Extensions string   `json:"extensions"`
	Messages   []string `json:"messages"`
	Code       int      `json:"code"`
}

type client func(ctx context.Context, s script) (report, error)

// A relay counts the bytes of one connection.
type relay struct {
	address  string
	up, down atomic.Int64
}

type countingWriter struct {
	io.Writer
	count *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.count.Add(int64(len(p)))
	return w.Writer.Write(p)
}

func startRelay(t *testing.T, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{address: listener.Addr().String()}
	pipe := func(to, from net.Conn, count *atomic.Int64) {
		_, _ = io.Copy(countingWriter{to, count}, from)
		_ = to.(*net.TCPConn).CloseWrite()
	}
	go func() {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		far, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer far.Close()
		go pipe(near, far, &r.down)
		pipe(far, near, &r.up)
	}()
	return r
}

// payload is by turns too small to compress, a ladder of prices, and one longer than deflate's window.
func payload(n int) string {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	levels := []string{`["€",1]`}
	for level := range []int{0, 40, 2500}[n%3] {
		levels = append(levels, fmt.Sprintf(`["%d.50000000","%d.00000000"]`, 64000+level, random.IntN(9)))
	}
	return "[" + strings.Join(levels, ",") + "]"
}

// exercise interleaves two streams, which a shared context would corrupt, and
// repeats its requests, which a client that keeps its context sends as references.
func exercise(t *testing.T, enabled bool, follow client) {
	t.Parallel()
	const pings, events, oversize = 5, 30, 4 << 20
	b := brokertest.Start(t, fmt.Sprintf("sockets: {compression: %v}", enabled))
	wire := startRelay(t, b.Addr)
	s := script{URL: "ws://" + wire.address + "/ws?token=" + b.Token("alice", "Unlimited"), Expect: pings + 2 + events, Oversize: oversize}
	for n := range pings {
		s.Requests = append(s.Requests, fmt.Sprintf(`{"op":"ping",%s"id":"the same long text each time, %d"}`, strings.Repeat(" ", 2000), n))
	}
	s.Requests = append(s.Requests, brokertest.Request("subscribe", "trades", "A", ""), brokertest.Request("subscribe", "trades", "B", ""))

	ctx, cancel := context.WithTimeout(t.Context(), 2*brokertest.Patience)
	defer cancel()
	var got report
	var err error
	var done atomic.Bool
	go func() {
		got, err = follow(ctx, s)
		done.Store(true)
	}()
	brokertest.Eventually(t, "the subscriptions", func() bool { return done.Load() || b.Metric("wsbroker_subscriptions") == 2 })
	want, published := make(map[string][]string), 0
	for n := range events {
		market := []string{"A", "B"}[n%2]
		want[market], published = append(want[market], payload(n)), published+len(payload(n))
		b.Publish("md.trades."+market, payload(n))
	}
	brokertest.Eventually(t, "the client", done.Load)

	if err != nil || len(got.Messages) != s.Expect || got.Code != int(websocket.StatusMessageTooBig) {
		t.Fatalf("%d messages of %d, then %d: %v", len(got.Messages), s.Expect, got.Code, err)
	}
	for n, message := range got.Messages {
		switch frame := brokertest.Decode[brokertest.Frame](t, message); {
		case n < pings && frame.Op == "pong" && string(frame.ID) == fmt.Sprintf(`"the same long text each time, %d"`, n):
		case n >= pings && frame.Op == "subscribed":
		case frame.Op == "event" && len(want[frame.Market]) > 0 && string(frame.Payload) == want[frame.Market][0]:
			want[frame.Market] = want[frame.Market][1:]
		default:
			t.Fatalf("message %d is %.200s", n, message)
		}
	}
	if strings.HasPrefix(got.Extensions, "permessage-deflate") != enabled {
		t.Errorf("the extensions are %q", got.Extensions)
	}
	if down := int(wire.down.Load()); (down < published/2) != enabled {
		t.Errorf("%d bytes carried %d of payloads", down, published)
	}
	if up := wire.up.Load(); enabled && up > oversize/50 {
		t.Errorf("the client sent %d bytes, so did not compress", up)
	}
}

func coder(mode websocket.CompressionMode) client {
	return func(ctx context.Context, s script) (report, error) {
		socket, response, err := websocket.Dial(ctx, s.URL, &websocket.DialOptions{CompressionMode: mode}) //nolint:bodyclose // the library does
		if err != nil {
			return report{}, err
		}
		defer func() { _ = socket.CloseNow() }()
		socket.SetReadLimit(-1)
		r := report{Extensions: response.Header.Get("Sec-WebSocket-Extensions")}
		for _, request := range s.Requests {
			if err := socket.Write(ctx, websocket.MessageText, []byte(request)); err != nil {
				return r, err
			}
		}
		for {
			_, message, err := socket.Read(ctx)
			if err != nil {
				r.Code = int(websocket.CloseStatus(err))
				return r, nil
			}
			if r.Messages = append(r.Messages, string(message)); len(r.Messages) == s.Expect {
				_ = socket.Write(ctx, websocket.MessageText, []byte(strings.Repeat(" ", s.Oversize))) // the close is what counts
			}
		}
	}
}

func TestCoderWithItsContext(t *testing.T) {
	exercise(t, true, coder(websocket.CompressionContextTakeover))
}

func TestCoderWithNoContext(t *testing.T) {
	exercise(t, true, coder(websocket.CompressionNoContextTakeover))
}

func TestAnOfferIsIgnoredUnlessCompressionIsOn(t *testing.T) {
	exercise(t, false, coder(websocket.CompressionContextTakeover))
}
