// Package streams tests what one broker does with a publisher's data, over real sockets and a real NATS.
package streams

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const venue = `
sequence: publisher
tiers: {pro: {frame_rate: unlimited}}
channels:
  depth: {scope: market, kind: book, depths: [1, 10], intervals: [20ms, 1s], wildcard: 5}
  open_orders: {scope: account, kind: table}
  ticker: {scope: market, kind: state, wildcard: 20}
  trades: {scope: market, kind: events, wildcard: 20}
  candles: {scope: market, kind: events, periods: [1m, 5m]}
`

func start(t *testing.T) (*brokertest.Broker, *brokertest.Socket) {
	t.Parallel()
	b := brokertest.Start(t, venue)
	return b, b.Connect("alice", "")
}

// expect holds the next frames to their exact text.
func expect(t *testing.T, s *brokertest.Socket, frames ...string) {
	t.Helper()
	for _, want := range frames {
		if got := s.Next().Text; got != want {
			t.Fatalf("\n got %s\nwant %s", got, want)
		}
	}
}

func event(channel, market string, seq int) string {
	return fmt.Sprintf(`{"op":"event","channel":%q,"market":%q,"seq":%d,"payload":%[3]d}`, channel, market, seq)
}

// publish sends events whose payloads are their numbers, and waits until the broker has them.
func publish(b *brokertest.Broker, subject string, seqs ...int) {
	for _, seq := range seqs {
		b.PublishSeq(subject, uint64(seq), fmt.Sprint(seq))
	}
	b.Settle()
}

// publishWith publishes to trades:A with one header.
func publishWith(t *testing.T, b *brokertest.Broker, header, value, body string) {
	t.Helper()
	if err := b.NATS().PublishMsg(&nats.Msg{Subject: "md.trades.A", Header: nats.Header{header: {value}}, Data: []byte(body)}); err != nil {
		t.Fatal(err)
	}
}
