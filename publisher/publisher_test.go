package publisher_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/natstest"
	"github.com/wsbroker/wsbroker/publisher"
)

var depth = publisher.Stream{Channel: "depth", Market: "A"}

// A wire is a publisher, and everything that it sends.
type wire struct {
	*publisher.Publisher
	t    *testing.T
	nc   *nats.Conn
	sent chan *nats.Msg
}

func start(t *testing.T, options publisher.Options) wire {
	t.Parallel()
	nc, err := nats.Connect(natstest.Run(t, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, MaxPayload: 1024}).ClientURL())
	must(t, err)
	t.Cleanup(nc.Close)
	w := wire{t: t, nc: nc, sent: make(chan *nats.Msg, 10_000)}
	for _, subject := range []string{"md.>", "acct.>"} {
		_, err = nc.ChanSubscribe(subject, w.sent)
		must(t, err)
	}
	w.Publisher, err = publisher.New(nc, options)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// next returns a message and the number in one of its headers, or 0.
func (w wire) next(header string) (*nats.Msg, int) {
	w.t.Helper()
	select {
	case msg := <-w.sent:
		number, _ := strconv.Atoi(msg.Header.Get(header))
		return msg, number
	case <-time.After(time.Minute):
		w.t.Fatal("nothing was published")
		return nil, 0
	}
}

func TestSubjects(t *testing.T) {
	w := start(t, publisher.Options{HeadInterval: time.Hour})
	for stream, want := range map[publisher.Stream]string{
		{Channel: "engine"}:                               "md.engine",
		{Channel: "trades", Market: "BRK.B"}:              "md.trades.BRK.B",
		{Channel: "trades", Market: ".IDX"}:               "md.trades." + frames.SubjectName(".IDX"),
		{Channel: "candles", Market: "A", Interval: "5m"}: "md.candles.5m.A",
		{Channel: "fills", Account: "alice"}:              "acct.fills.alice",
	} {
		must(t, w.Publish(stream, []byte("1")))
		if msg, _ := w.next(""); msg.Subject != want {
			t.Errorf("%v went to %s, want %s", stream, msg.Subject, want)
		}
	}
	for _, stream := range []publisher.Stream{
		{}, {Channel: "a.b"}, {Channel: "a", Market: "A", Account: "b"}, {Channel: "a", Market: "*"}, {Channel: "a", Account: "b c\r\n"},
	} {
		if w.Publish(stream, []byte("1")) == nil {
			t.Errorf("%q was published", stream)
		}
	}
}

func TestHeadsRevealAMessageThatNATSRefused(t *testing.T) {
	w := start(t, publisher.Options{HeadInterval: 10 * time.Millisecond})
	must(t, w.Publish(depth, []byte("1")))
	_, first := w.next("Wsbroker-Seq")
	if err := w.Publish(depth, make([]byte, 2048)); !errors.Is(err, nats.ErrMaxPayload) {
		t.Fatal(err)
	}
	for heads := 0; heads < 2; {
		msg, head := w.next("Wsbroker-Head")
		if len(msg.Data) > 0 || head != first && head != first+1 {
			t.Fatalf("after %d came the head %d, with the body %q", first, head, msg.Data)
		}
		heads += head - first
	}
}

func TestCloseSendsALastHead(t *testing.T) {
	w := start(t, publisher.Options{HeadInterval: time.Hour})
	must(t, w.Publish(depth, []byte("1")))
	must(t, w.Close())
	_, seq := w.next("Wsbroker-Seq")
	if _, head := w.next("Wsbroker-Head"); head != seq {
		t.Errorf("the head is %d, want %d", head, seq)
	}
	if err := w.Publish(depth, []byte("2")); !errors.Is(err, publisher.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// A counter is a source whose value is the number of its deltas.
type counter struct {
	sync.Mutex
	deltas int
}

func (c *counter) Snapshot(stream publisher.Stream) []byte {
	if stream != depth {
		return nil
	}
	return fmt.Append(nil, c.deltas)
}

// accountEcho is a source whose value is the account that it was asked about.
type accountEcho struct{ sync.Mutex }

func (*accountEcho) Snapshot(stream publisher.Stream) []byte { return []byte(stream.Account) }

func TestAnAddressIsOneStreamInAnyLetterCase(t *testing.T) {
	w := start(t, publisher.Options{Source: new(accountEcho), HeadInterval: time.Hour})
	address := "0x" + strings.Repeat("aB", 20)
	must(t, w.Publish(publisher.Stream{Channel: "open_orders", Account: address}, []byte("1")))
	published, seq := w.next("Wsbroker-Seq")
	must(t, w.nc.Publish("wsbroker.refill.open_orders", fmt.Appendf(nil, `{"channel":"open_orders","account":%q}`, strings.ToLower(address))))
	if refill, again := w.next("Wsbroker-Seq"); again != seq || refill.Subject != published.Subject || string(refill.Data) != address {
		t.Errorf("after %d on %s, the refill was %d on %s, for %s", seq, published.Subject, again, refill.Subject, refill.Data)
	}
}

func TestARefillIncludesExactlyTheDeltasBeforeIt(t *testing.T) {
	const rounds = 500
	source := new(counter)
	w := start(t, publisher.Options{Source: source, HeadInterval: time.Hour})
	for range rounds {
		for _, request := range []string{`{"channel":"depth","market":"A"}`, `{"channel":"depth","market":"unknown"}`, `nonsense`} {
			must(t, w.nc.Publish("wsbroker.refill.depth", []byte(request)))
		}
		source.Lock()
		source.deltas++
		err := w.Publish(depth, []byte("delta"))
		source.Unlock()
		must(t, err)
	}
	deltas, base := 0, 0
	for range 2 * rounds {
		msg, seq := w.next("Wsbroker-Seq")
		if string(msg.Data) == "delta" {
			deltas++
		} else if string(msg.Data) != strconv.Itoa(deltas) {
			t.Fatalf("a snapshot of %s deltas came after %d", msg.Data, deltas)
		}
		if base == 0 {
			base = seq - deltas
		}
		if seq != base+deltas || msg.Subject != "md.depth.A" {
			t.Fatalf("after %d deltas from %d came %d on %s", deltas, base, seq, msg.Subject)
		}
	}
}
