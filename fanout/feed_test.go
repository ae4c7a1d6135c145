package fanout

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

func startNATS(t *testing.T, options server.Options) (url string, publisher *nats.Conn) {
	t.Helper()
	options.Host, options.Port, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	url = natstest.Run(t, &options).ClientURL()
	return url, connect(t, url)
}

func connect(t *testing.T, url string) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return nc
}

func startFeed(t *testing.T, yaml, urls string, more ...nats.Option) *Feed {
	t.Helper()
	hub, cfg := newTestHub(t, yaml)
	dial := func(_ string, options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(urls, append(slices.Concat(options, more), nats.DontRandomize())...)
	}
	feed := StartFeed(hub, cfg, dial, zerolog.Nop())
	t.Cleanup(feed.Close)
	feed.AwaitStart(30 * time.Second)
	return feed
}

func count(counter prometheus.Counter) float64 {
	var sample dto.Metric
	_ = counter.Write(&sample)
	return sample.GetCounter().GetValue()
}

func send(t *testing.T, nc *nats.Conn, subject string, seq int, body string) {
	t.Helper()
	if err := nc.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{seqHeader: {fmt.Sprint(seq)}}, Data: []byte(body)}); err != nil {
		t.Error(err)
	}
}

func TestAHubThatIsBehindStopsReadingAndLosesNothing(t *testing.T) {
	t.Parallel()
	url, publisher := startNATS(t, server.Options{MaxPending: 1 << 30})
	feed := startFeed(t, publishers, url, nats.PingInterval(time.Millisecond)) // their pongs wait behind the messages
	s, l := subscribe(feed.hub, trades("A"), Terms{}), feed.link.Load()

	// Holding a shard's lock makes it as slow as can be.
	slow := feed.hub.shardOf(trades("B"))
	slow.mu.Lock()
	for seq := range 64 {
		send(t, publisher, "md.trades.B", seq+1, `"`+strings.Repeat("x", 1<<19)+`"`)
	}
	send(t, publisher, "md.trades.A", 1, "1")
	eventually(t, "the throttle", feed.hub.backlogged)
	eventually(t, "the throttle", l.throttledLately)
	began := l.throttledAt.Load()
	eventually(t, "many pings", func() bool { return time.Duration(l.throttledAt.Load()-began) > 50*time.Millisecond })
	read := l.nc.Stats().InBytes
	slow.mu.Unlock()
	if s.expect(t, "ack0 1"); read > maxBacklog+2*maxPendingBytes {
		t.Errorf("it read %d bytes that it could not apply", read)
	}
}

func TestANewReplicaTakesEveryKindFromAPeer(t *testing.T) {
	t.Parallel()
	url, publisher := startNATS(t, server.Options{MaxPayload: 64 << 10})
	old := subscribe(startFeed(t, replica, url).hub, trades("A"), Terms{})
	send(t, publisher, "md.ticker.A", 7, "70")
	send(t, publisher, "md.depth.A", 1, `{"type":"snapshot","bids":[[1,1]]}`)
	send(t, publisher, "md.depth.A", 2, `{"type":"delta","bids":[[2,1]]}`)
	send(t, publisher, "md.depth.A", 3, `{"type":"snapshot","bids":[[1,1],[2,1]]}`)
	send(t, publisher, "md.trades.RESTARTS", 500, "500")
	for seq := 1; seq <= 5; seq++ {
		send(t, publisher, "md.trades.B", seq, `"`+strings.Repeat("x", 50<<10)+`"`) // so that the copy takes several pages
		send(t, publisher, "md.trades.A", seq, fmt.Sprint(seq))
	}
	old.expect(t, "ack0 1 2 3 4 5")

	hub := startFeed(t, replica, url).hub
	resumed, restarts := subscribe(hub, trades("A"), since(3)), subscribe(hub, trades("RESTARTS"), since(500))
	fresh, behind := subscribe(hub, market("depth", "A"), Terms{}), subscribe(hub, market("depth", "A"), since(1))
	subscribe(hub, market("ticker", "A"), Terms{}).expect(t, "7 ack7")
	send(t, publisher, "md.trades.A", 5, "5") // from a redundant publisher
	send(t, publisher, "md.trades.A", 6, "6")
	send(t, publisher, "md.depth.A", 4, `{"type":"delta","bids":[[3,1]]}`)
	send(t, publisher, "md.trades.RESTARTS", 1, "1")
	resumed.expect(t, "4 5 ack5 6")
	restarts.expect(t, "ack500 gap 1")
	behind.expect(t, "2 ack2 4")
	fresh.expect(t, "2 ack2 4")
	if snapshot, delta := fresh.all[0], fresh.all[2]; string(snapshot.Payload) != `{"type":"snapshot","bids":[[2,1],[1,1]],"asks":[]}` || delta.PrevSeq != 2 {
		t.Errorf("got %s, then a delta after %d", snapshot.Payload, delta.PrevSeq)
	}
}

func TestAPeerRepairsAShortOutage(t *testing.T) {
	t.Parallel()
	url, publisher := startNATS(t, server.Options{MaxPayload: 16 << 10})
	peer := startFeed(t, replica, url)
	cable := natstest.NewLink(t, url)
	feed := startFeed(t, replica, cable.URL())
	subjects := []string{"busy", "quiet", "silent", "first", "unwatched"}
	tapes := make(map[string]*tape)
	for _, name := range subjects[:4] {
		tapes[name] = subscribe(feed.hub, trades(name), Terms{})
	}
	ticker, depth := subscribe(feed.hub, market("ticker", "A"), Terms{}), subscribe(feed.hub, market("depth", "A"), Terms{})
	for _, name := range []string{"unwatched", "quiet", "busy"} {
		send(t, publisher, "md.trades."+name, 1, "1")
	}
	send(t, publisher, "md.ticker.unwatched", 9, "9")
	send(t, publisher, "md.ticker.A", 1, "1")
	send(t, publisher, "md.depth.A", 1, `{"type":"snapshot","bids":[[1,1]]}`)
	depth.expect(t, "ack0 1")
	ticker.expect(t, "ack0 1")
	wildcard := watch(feed.hub, "candles")

	cable.Cut()
	eventually(t, "the outage", func() bool { return feed.Down() > 0 })
	for seq := 2; seq <= 4; seq++ {
		send(t, publisher, "md.trades.busy", seq, `"`+strings.Repeat("x", 10<<10)+`"`)
		send(t, publisher, "md.ticker.A", seq, fmt.Sprint(seq))
	}
	send(t, publisher, "md.trades.quiet", 2, "2")
	send(t, publisher, "md.trades.unwatched", 2, "2")
	send(t, publisher, "md.trades.first", 70, "70")
	send(t, publisher, "md.candles.NEW", 30, "30")
	send(t, publisher, "md.depth.A", 2, `{"type":"snapshot","bids":[[1,1]]}`)
	send(t, publisher, "md.depth.A", 3, `{"type":"delta","bids":[[2,1]]}`)
	subscribe(peer.hub, market("depth", "A"), Terms{View: frames.View{Depth: 1}}).receiver.Close()
	eventually(t, "the peer", func() bool { return count(peer.hub.metrics.FeedMessages) == 18 })
	cable.Mend()
	eventually(t, "the link", func() bool { return feed.Down() == 0 })
	send(t, publisher, "md.trades.busy", 5, "5")
	send(t, publisher, "md.trades.first", 71, "71")
	send(t, publisher, "md.candles.NEW", 31, "31")

	// Streams without subscribers are told when the wait for peers ends.
	eventually(t, "the wait to end", func() bool { return count(feed.hub.metrics.Gaps.WithLabelValues("feed_outage")) > 0 })
	for name, want := range map[string]string{"busy": "ack0 1 2 3 4 5", "quiet": "ack0 1 2", "silent": "ack0", "first": "ack0 70 71"} {
		tapes[name].expect(t, want)
	}
	ticker.expect(t, "ack0 1 2 3 4")
	depth.expect(t, "ack0 1 3")
	wildcard.expect(t, "ack0 30 31")
	feed.Reach([]Cursor{{trades("unwatched"), 1}, {market("ticker", "unwatched"), 0}})
	subscribe(feed.hub, market("ticker", "unwatched"), Terms{}).expect(t, "9 ack9")
	subscribe(feed.hub, trades("unwatched"), since(1)).expect(t, "2 ack2")
}

func TestAReplicaWithNoPeerTellsOfAnOutage(t *testing.T) {
	t.Parallel()
	url, publisher := startNATS(t, server.Options{})
	cable := natstest.NewLink(t, url)
	feed := startFeed(t, replica, cable.URL())
	s := subscribe(feed.hub, trades("A"), Terms{})
	send(t, publisher, "md.trades.A", 1, "1")
	s.expect(t, "ack0 1")
	cable.Cut()
	s.expect(t, "ack0 1 gap")
	cable.Mend()
	s.expect(t, "ack0 1 gap gap")
	before := feed.hub.repairs.answered.Load()
	feed.Reach([]Cursor{{trades("A"), 1}})
	eventually(t, "NATS to say that there is no peer", func() bool { return feed.hub.repairs.answered.Load() > before })
	send(t, publisher, "md.trades.A", 5, "5")
	s.expect(t, "ack0 1 gap gap gap 5")
}

func TestLameDucksCostNothing(t *testing.T) {
	t.Parallel()
	const cluster = `cluster {name: c, listen: "127.0.0.1:-1", %s}`
	servers := []*natstest.Server{natstest.Configure(t, fmt.Sprintf(cluster, ""))}
	urls := servers[0].ClientURL()
	for range 3 {
		servers = append(servers, natstest.Configure(t, fmt.Sprintf(cluster, fmt.Sprintf(`routes: ["nats://%s"]`, servers[0].ClusterAddr()))))
		urls += "," + servers[len(servers)-1].ClientURL()
	}
	for _, s := range servers {
		eventually(t, "routes", func() bool { return s.NumRoutes() >= 12 })
	}
	publisher := connect(t, servers[3].ClientURL())
	feeds := []*Feed{startFeed(t, "", urls), startFeed(t, publishers, urls), startFeed(t, replica, urls)}
	var tapes []*tape
	for _, feed := range feeds {
		tapes = append(tapes, subscribe(feed.hub, trades("A"), Terms{}))
	}

	stop, published := make(chan struct{}), 0
	var publishing sync.WaitGroup
	publishing.Go(func() {
		for tick := time.Tick(time.Millisecond); ; published++ {
			select {
			case <-stop:
				return
			case <-tick:
				send(t, publisher, "md.trades.A", published+1, fmt.Sprint(published+1))
			}
		}
	})
	for i, s := range servers[:3] {
		go s.LameDuckShutdown()
		eventually(t, "the feeds to move", func() bool { return s.NumClients() == 0 && servers[i+1].NumClients() >= len(feeds) })
	}
	close(stop)
	publishing.Wait()

	for _, s := range tapes {
		eventually(t, "every event", func() bool { s.read(); return len(s.all) > published })
		for i, frame := range s.all[1:] {
			if string(frame.Payload) != fmt.Sprint(i+1) {
				t.Fatalf("frame %d of %d is %+v", i+1, published, frame)
			}
		}
	}
}

func TestEqualBodiesDuringAMoveAreAGapWithoutPublishersNumbers(t *testing.T) {
	hub, _ := newTestHub(t, "")
	both := &overlap{hub: hub, brought: make(map[uint64]broughtMessage), early: 1}
	message := func(body string) *arrival { return &arrival{key: trades("A"), data: []byte(body)} }
	for _, body := range []string{"twice", "twice", "once"} {
		both.record(message(body))
	}
	if both.admit(message("once")) || !both.admit(message("new")) {
		t.Error("distinct bodies were not told apart")
	}
	if again := message("twice"); !both.admit(again) || again.sort != arrivedUncertain {
		t.Errorf("got %+v", again)
	}
}
