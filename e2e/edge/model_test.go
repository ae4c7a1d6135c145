package edge

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/seeded"
)

const (
	modelSockets = 2
	modelCeiling = 4
	modelHistory = 40
	modelConfig  = `
tiers: {pro: {sockets: 2, subscriptions: 4, account_subscriptions: 4, frame_rate: unlimited}}
history: {events: 40}
sockets: {per_ip: unlimited, upgrade_rate: unlimited, backlog: 64KiB, stall_timeout: 40s}`
)

// A model is what the broker should hold. Clients read only when a step says so, so each can stall at any time.
type model struct {
	b        *brokertest.Broker
	accounts []string
	markets  []string
	heads    map[string]uint64
	clients  []*modelClient
}

type modelClient struct {
	*brokertest.Socket
	account string
	// next is the event that each subscription must get next, or 0 after out_of_sync.
	next map[string]uint64
}

func TestRandomClientsAgainstAModel(t *testing.T) {
	t.Parallel()
	b, run := brokertest.Start(t, modelConfig, publisherSeq), 0
	seeded.Check(t, 25, func(t *rapid.T) {
		run++
		m := &model{b: b, accounts: []string{"alice", "bob"}, heads: make(map[string]uint64)}
		for i := range 3 {
			m.markets = append(m.markets, fmt.Sprint("run", run, "-", i))
			m.send(m.markets[i], 1, 0)
		}
		b.Settle()
		defer m.finish(t)
		m.connect(t)
		t.Repeat(map[string]func(*rapid.T){
			"connect": m.connect, "vanish": m.vanish, "subscribe": m.subscribe, "resume": m.subscribe, "unsubscribe": m.unsubscribe,
			"publish": m.publish, "publish more": m.publish, "read": func(t *rapid.T) { m.catchUp(t, m.pick(t)) }, "": m.checkCounts,
		})
	})
	if b.Metric(`wsbroker_gaps_total{reason="slow_consumer"}`) == 0 || b.Metric(`wsbroker_gaps_total{reason="stale_cursor"}`) == 0 {
		t.Error("no run stalled a client or used a stale cursor")
	}
}

func (m *model) pick(t *rapid.T) *modelClient {
	if len(m.clients) == 0 {
		t.Skip("nobody is connected")
	}
	return m.clients[rapid.IntRange(0, len(m.clients)-1).Draw(t, "client")]
}

func (m *model) holds(account string) (counts [2]int) {
	for _, c := range m.clients {
		if c.account == account {
			counts[0], counts[1] = counts[0]+1, counts[1]+len(c.next)
		}
	}
	return counts
}

func (m *model) checkCounts(t *rapid.T) {
	for _, account := range m.accounts {
		if got, want := held(m.b, account), m.holds(account); got != want || got[0] > modelSockets || got[1] > modelCeiling {
			t.Fatalf("%s holds %v, want %v", account, got, want)
		}
	}
}

func (m *model) connect(t *rapid.T) {
	account := rapid.SampledFrom(m.accounts).Draw(t, "account")
	s, response := m.b.Dial(m.b.Token(account, ""), nil)
	if full := m.holds(account)[0] == modelSockets; full != (response.Status == http.StatusTooManyRequests) {
		t.Fatalf("with %v held, the upgrade got %d", m.holds(account), response.Status)
	}
	if s != nil {
		m.clients = append(m.clients, &modelClient{s, account, make(map[string]uint64)})
	}
}

func (m *model) vanish(t *rapid.T) { m.drop(m.pick(t)) }

func (m *model) drop(c *modelClient) {
	c.Drop()
	m.clients = slices.DeleteFunc(m.clients, func(other *modelClient) bool { return other == c })
	m.b.AwaitMetric(sockets, float64(len(m.clients)))
}

func (m *model) finish(t *rapid.T) {
	defer func() {
		for len(m.clients) > 0 {
			m.drop(m.clients[0])
		}
		m.checkCounts(t)
	}()
	for _, c := range m.clients {
		m.catchUp(t, c)
	}
}

func (m *model) publish(t *rapid.T) {
	market := rapid.SampledFrom(m.markets).Draw(t, "market")
	m.send(market, rapid.SampledFrom([]int{1, 7, 45}).Draw(t, "events"), rapid.SampledFrom([]int{0, 200, 16_000}).Draw(t, "size"))
	m.b.Settle()
}

func (m *model) send(market string, events, size int) {
	for range events {
		m.heads[market]++
		m.b.PublishSeq("md.trades."+market, m.heads[market], padded(int(m.heads[market]), size))
	}
}

// until checks every event and notice up to the next answer, and returns that.
func (m *model) until(t *rapid.T, c *modelClient) brokertest.Frame {
	for {
		frame, err := c.Receive()
		next, subscribed := c.next[frame.Market]
		switch {
		case err != nil:
			t.Fatal(err)
		case frame.Op != "event" && frame.Op != "out_of_sync":
			return frame
		case !subscribed:
			t.Fatalf("not subscribed, but got %.100s", frame.Text)
		case frame.Op == "out_of_sync":
			c.next[frame.Market] = 0
		case next != 0 && frame.Seq != next || !strings.HasPrefix(string(frame.Payload), `{"n":`+strconv.FormatUint(frame.Seq, 10)+`,`):
			t.Fatalf("want event %d, got %.100s", next, frame.Text)
		default:
			c.next[frame.Market] = frame.Seq + 1
		}
	}
}

// catchUp reads until every subscription has either its newest event or a notice.
func (m *model) catchUp(t *rapid.T, c *modelClient) {
	brokertest.Eventually(m.b.T, "the newest event or a notice", func() bool {
		c.Send(`{"op":"ping"}`)
		m.until(t, c)
		for market, next := range c.next {
			if next != 0 && next != m.heads[market]+1 {
				return false
			}
		}
		return true
	})
}

func (m *model) subscribe(t *rapid.T) {
	c, market := m.pick(t), rapid.SampledFrom(m.markets).Draw(t, "market")
	head := m.heads[market]
	_, repeat := c.next[market]
	refused := !repeat && m.holds(c.account)[1] == modelCeiling
	behind := uint64(rapid.IntRange(0, modelHistory+10).Draw(t, "behind"))
	resumes := rapid.Bool().Draw(t, "with a cursor") && behind <= head && !repeat
	if resumes {
		c.Resume("trades", market, head-behind)
	} else {
		c.Send(brokertest.Request("subscribe", "trades", market, ""))
		behind = 0
	}
	if !repeat && !refused {
		c.next[market] = head - behind + 1
	}
	answer := m.until(t, c)
	switch next := c.next[market]; {
	case refused != (answer.Code == "subscription_limit_exceeded"):
		t.Fatalf("with %v held, got %s", m.holds(c.account), answer.Text)
	case refused:
	case !repeat && (next == 0) != (behind > modelHistory), next != 0 && next != answer.SeqAtJoin+1:
		t.Fatalf("%d behind %d: next is %d at %s", behind, head, next, answer.Text)
	default:
		c.next[market] = answer.SeqAtJoin + 1
	}
}

func (m *model) unsubscribe(t *rapid.T) {
	c, market := m.pick(t), rapid.SampledFrom(m.markets).Draw(t, "market")
	c.Send(brokertest.Request("unsubscribe", "trades", market, ""))
	if answer := m.until(t, c); answer.Op != "unsubscribed" {
		t.Fatal(answer.Text)
	}
	delete(c.next, market)
}
