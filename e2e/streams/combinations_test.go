package streams

import (
	"fmt"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func bookFrame(market, numbers, payload string) string {
	return fmt.Sprintf(`{"op":"event","channel":"depth","market":%q,%s,"payload":%s}`, market, numbers, payload)
}

func TestAWildcardOnBooksTakesAViewOrCursors(t *testing.T) {
	b, s := start(t)
	const delta = `{"type":"delta","bids":[[3,1]]}`
	b.PublishSeq("md.depth.A", 1, `{"type":"snapshot","bids":[[1,1],[2,1]]}`)
	b.PublishSeq("md.depth.A", 2, delta)
	b.PublishSeq("md.depth.B", 5, `{"type":"snapshot"}`)
	b.Settle()
	const empty, cursors = `{"type":"snapshot","bids":[],"asks":[]}`, `"since":{"A":1,"B":4,"GONE":9}`
	s.Send(`{"op":"subscribe","channel":"depth","market":"*",` + cursors + `}`)
	expect(t, s, bookFrame("A", `"seq":2,"prev_seq":1`, delta), bookFrame("B", `"seq":5`, empty),
		`{"op":"subscribed","channel":"depth","market":"*","seq_at_join":0}`)

	s.Send(`{"op":"subscribe","channel":"depth","market":"*","depth":1,` + cursors + `}`)
	expect(t, s, bookFrame("A", `"seq":2`, `{"type":"snapshot","bids":[[3,1]],"asks":[]}`), bookFrame("B", `"seq":5`, empty),
		`{"op":"subscribed","channel":"depth","market":"*","seq_at_join":0,"depth":1}`)
	b.PublishSeq("md.depth.A", 3, `{"type":"delta","bids":[[1,0]]}`)
	b.PublishSeq("md.depth.NEW", 8, `{"type":"snapshot","asks":[[7,1],[6,1]]}`)
	expect(t, s, bookFrame("NEW", `"seq":8`, `{"type":"snapshot","bids":[],"asks":[[6,1]]}`))
	s.ExpectNothing()
}

func TestAWildcardTakesAPeriodAndLast(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "sequence: publisher\nchannels: {candles: {scope: market, kind: events, periods: [1m, 5m], wildcard: 2}}")
	s := b.Connect("alice", "")
	publish(b, "md.candles.1m.A", 1)
	publish(b, "md.candles.5m.A", 1, 2)
	s.Send(`{"op":"subscribe","channel":"candles","market":"*","interval":"5m","last":1}`)
	expect(t, s, `{"op":"event","channel":"candles","market":"A","interval":"5m","seq":2,"payload":2}`,
		`{"op":"subscribed","channel":"candles","market":"*","interval":"5m","seq_at_join":0}`)
	publish(b, "md.candles.1m.B", 1)
	publish(b, "md.candles.5m.A", 4)
	expect(t, s, `{"op":"out_of_sync","channel":"candles","market":"A","interval":"5m","oldest_seq":null}`)
}

func TestAnAccountsBookAndTableUnderTheBrokersNumbers(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, `
channels:
  quotes: {scope: account, kind: book, depths: [1]}
  open_orders: {scope: account, kind: table, intervals: [1s]}`)
	s, other := b.Connect("alice", ""), b.Connect("bob", "")
	other.Subscribe("quotes", "")
	s.Send(`{"op":"subscribe","channel":"quotes","depth":1}`)
	s.Send(`{"op":"subscribe","channel":"open_orders","interval_ms":1000}`)
	s.Expect("subscribed")
	s.Expect("subscribed")
	b.Publish("acct.quotes.alice", `{"type":"snapshot","bids":[["-2",1],["-1e0",1]]}`)
	b.Publish("acct.open_orders.alice", `{"type":"snapshot","rows":{"a":1}}`)
	b.Publish("acct.open_orders.alice", `{"type":"delta","rows":{"a":null,"b":1}}`)
	b.Publish("acct.open_orders.alice", `{"type":"delta","rows":{"b":null,"c":1},"ts":3}`)
	for _, want := range []string{
		`{"type":"snapshot","bids":[["-1e0",1]],"asks":[]}`, `{"type":"snapshot","rows":{"a":1}}`, `{"type":"delta","rows":{"a":null,"c":1},"ts":3}`,
	} {
		if got := s.Expect("event"); string(got.Payload) != want {
			t.Errorf("got %s, want %s", got.Text, want)
		}
	}
	other.ExpectNothing()
}
