package fanout

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

func startNATS(t *testing.T) (Dialer, *nats.Conn) {
	t.Helper()
	// The server must not be the one that gives up on a slow client.
	url := natstest.Run(t, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, MaxPending: 1 << 30}).ClientURL()
	publisher, err := nats.Connect(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(publisher.Close)
	return func(_ string, options ...nats.Option) (*nats.Conn, error) { return nats.Connect(url, options...) }, publisher
}

func startTestFeed(t *testing.T, yaml string, dial Dialer) *Feed {
	t.Helper()
	hub, cfg := newTestHub(t, yaml)
	feed := StartFeed(hub, cfg, dial, zerolog.Nop())
	t.Cleanup(feed.Close)
	feed.AwaitStart(30 * time.Second)
	return feed
}

func send(t *testing.T, nc *nats.Conn, subject string, seq int, body string) {
	t.Helper()
	if err := nc.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{seqHeader: {fmt.Sprint(seq)}}, Data: []byte(body)}); err != nil {
		t.Fatal(err)
	}
}

// outline lists the numeric payloads and the notices on a tape.
func outline(sink *tape) string {
	return strings.Join(regexp.MustCompile(`\d+}|out_of_sync`).FindAllString(sink.String(), -1), " ")
}

func TestADropInsideTheNATSClientIsAGap(t *testing.T) {
	dial, publisher := startNATS(t)
	feed := startTestFeed(t, "", dial)
	sink, link := &tape{}, feed.link.Load()
	feed.hub.NewReceiver(sink).Join(trades("A"), nil, nil, frames.Answer{ID: []byte(`"ack"`)})
	send(t, publisher, "md.trades.A", 0, "1")
	sink.await(t, `"payload":1}`)

	// Holding the hub's lock makes it as slow as can be.
	feed.hub.mu.Lock()
	filler := `"` + strings.Repeat("x", 1<<19) + `"`
	for range maxPendingBytes/len(filler) + 8 {
		send(t, publisher, "md.trades.B", 0, filler)
	}
	send(t, publisher, "md.trades.A", 0, "2")
	eventually(t, "the drop", func() bool { return feed.link.Load() != link })
	feed.hub.mu.Unlock()

	eventually(t, "a new link", func() bool { return feed.Down() == 0 })
	send(t, publisher, "md.trades.A", 0, "3")
	sink.await(t, `"payload":3}`)
	if got := outline(sink); got != "1} out_of_sync out_of_sync 3}" {
		t.Errorf("got %s", got)
	}
}

func TestANewReplicaTakesHistoryAndValuesFromAPeer(t *testing.T) {
	const replica = "cluster: true\nsequence: publisher\nnats: {urls: ['nats://127.0.0.1:1']}"
	dial, publisher := startNATS(t)
	old := join(startTestFeed(t, replica, dial).hub, trades("A"), nil)
	send(t, publisher, "md.book.A", 7, "70")
	// More than a page, so that the copy takes several.
	for seq := 1; seq <= 5; seq++ {
		send(t, publisher, "md.trades.B", seq, `"`+strings.Repeat("x", pageSize/2)+`"`)
		send(t, publisher, "md.trades.A", seq, fmt.Sprint(seq))
	}
	old.await(t, `"payload":5}`)

	hub, cursor := startTestFeed(t, replica, dial).hub, uint64(3)
	resumed, book := join(hub, trades("A"), &cursor), join(hub, Key{Topic: frames.Topic{Channel: "book", Market: "A"}}, nil)
	send(t, publisher, "md.trades.A", 5, "5") // from a redundant publisher
	send(t, publisher, "md.trades.A", 6, "6")
	resumed.await(t, `"payload":6}`)
	// Each ack ends in the number of the event before it.
	if got := outline(resumed) + ", " + outline(book); got != "4} 5} 5} 6}, 70} 7}" {
		t.Errorf("got %s", got)
	}
}
