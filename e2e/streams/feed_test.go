package streams

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestHeadersInAnyCaseAndNumbersInAnySpelling(t *testing.T) {
	b, s := start(t)
	s.Subscribe("trades", "A")
	publishWith(t, b, "wsbroker-seq", "1", "1")
	publishWith(t, b, "WSBROKER-SEQ", "2.0 ", "2")
	publishWith(t, b, "wsbroker-head", "2", "")
	publish(b, "md.trades.A", 3)
	publishWith(t, b, "Wsbroker-Head", "4", "")
	expect(t, s, event("trades", "A", 1), event("trades", "A", 2), event("trades", "A", 3))
	s.Expect("out_of_sync")
}

func TestAHeadIsNoEventUnderLocalNumbers(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	s := b.Connect("alice", "")
	s.Subscribe("trades", "A")
	publishWith(t, b, "Wsbroker-Head", "4", "")
	b.Publish("md.trades.A", "1")
	s.Expect("event")
}

func TestASkippedNumberIsLoggedWithItsStreamAtABoundedRate(t *testing.T) {
	b, s := start(t)
	s.Subscribe("trades", "A")
	for n := range 100 {
		b.PublishSeq("md.trades.A", uint64(1+2*n), "0")
	}
	b.AwaitMetric(`wsbroker_gaps_total{reason="seq_jump"}`, 99)
	if log := b.Log(); !strings.Contains(log, `"stream":"trades:A","reason":"seq_jump","expected":2,"got":3`) || strings.Count(log, "has a gap") > 20 {
		t.Error(log)
	}
}

func TestAnyMarketThatCanBeSubscribedToCanBePublished(t *testing.T) {
	b, s := start(t)
	for market, spelt := range map[string]string{
		"币安人生USDT": "币安人生USDT", "BRK.B": "BRK.B", ".IDX": "%2EIDX", "a..b.": "a.%2Eb%2E", "100%": "100%25", "%41": "%2541", `"<\`: `"<\`,
	} {
		quoted, _ := json.Marshal(market)
		s.Send(`{"op":"subscribe","channel":"trades","market":` + string(quoted) + `}`)
		s.Expect("subscribed")
		publish(b, "md.trades."+spelt, 1)
		if got := s.Expect("event"); got.Market != market || frames.SubjectName(market) != spelt {
			t.Errorf("%s is spelt %s, and came as %s", market, frames.SubjectName(market), got.Text)
		}
	}
}

func TestAMissingValueIsAskedForUntilItComes(t *testing.T) {
	b, s := start(t)
	requests := make(chan *nats.Msg, 64)
	if _, err := b.NATS().ChanSubscribe("wsbroker.refill.>", requests); err != nil {
		t.Fatal(err)
	}
	b.Settle()
	expectRequest := func(want string) {
		t.Helper()
		brokertest.Eventually(t, "the request "+want, func() bool {
			for len(requests) > 0 {
				if got := <-requests; got.Subject+" "+string(got.Data) == want {
					return true
				}
			}
			return false
		})
	}
	s.Subscribe("depth", "A")
	for range 2 {
		expectRequest(`wsbroker.refill.depth {"channel":"depth","market":"A"}`)
	}
	b.PublishSeq("md.depth.A", 7, `{"type":"snapshot"}`)
	s.Expect("event")

	s.Subscribe("open_orders", "")
	expectRequest(`wsbroker.refill.open_orders {"channel":"open_orders","account":"alice"}`)

	b.PublishSeq("md.depth.A", 9, `{"type":"delta"}`)
	s.Expect("out_of_sync")
	expectRequest(`wsbroker.refill.depth {"channel":"depth","market":"A"}`)
	b.PublishSeq("md.depth.A", 9, `{"type":"snapshot","bids":[[1,2]]}`)
	expect(t, s, `{"op":"event","channel":"depth","market":"A","seq":9,"payload":{"type":"snapshot","bids":[[1,2]],"asks":[]}}`)
}
