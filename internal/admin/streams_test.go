package admin_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

type streams struct {
	Matched int
	Streams []struct {
		Market, Account, Condition string
		Subscribers, Replicas, Seq int
		Sound                      bool
		AgeMS                      *int `json:"age_ms"`
		LastFault                  *struct {
			Reason, Message string
			Expected, Got   int
		} `json:"last_fault"`
	}
}

func (s streams) markets() (names []string) {
	for _, stream := range s.Streams {
		names = append(names, stream.Market)
	}
	return names
}

func TestStreamsSayWhyAMarketIsSilent(t *testing.T) {
	t.Parallel()
	const settings = "sequence: publisher\nchannels: {depth: {scope: market, kind: book}}"
	urls := natstest.Start(t, 1).URLs()
	here, there := startReplica(t, urls, settings), startReplica(t, urls, settings)
	for _, b := range []*brokertest.Broker{here, there} {
		b.Connect("alice", "").Subscribe("depth", "BTC-USDT")
	}
	there.Connect("bob", "").Subscribe("trades", "币安人生")
	here.PublishSeq("md.depth.BTC-USDT", 1, `{"type":"snapshot","bids":[["1","1"]],"asks":[]}`)
	here.PublishSeq("md.depth.BTC-USDT", 5, `{"type":"delta","bids":[["1","2"]]}`)
	here.PublishSeq("md.trades.BTC-USD", 7, `{}`)
	here.PublishSeq("acct.fills.alice", 1, `{}`)

	broken := await(here, "/admin/streams?channel=DEPTH", func(s streams) bool {
		return len(s.Streams) == 1 && s.Streams[0].Replicas == 2 && s.Streams[0].Condition == "awaiting_refill"
	}).Streams[0]
	if fault := broken.LastFault; broken.Sound || broken.Subscribers != 2 || fault == nil ||
		fmt.Sprint(fault.Reason, " ", fault.Expected, fault.Got) != "seq_jump 2 5" || !strings.Contains(fault.Message, "5") {
		t.Errorf("a book after a gap: %+v, with the fault %+v", broken, fault)
	}
	misspelt := await(here, "/admin/streams?market="+url.QueryEscape("币安"), func(s streams) bool { return len(s.Streams) == 1 }).Streams[0]
	if misspelt.Condition != "empty" || misspelt.AgeMS != nil || misspelt.Subscribers != 1 {
		t.Errorf("a market that nobody publishes: %+v", misspelt)
	}
	exact := await(there, "/admin/streams?market=BTC-USD&limit=1.0", func(s streams) bool { return s.Matched == 2 && s.Streams[0].Sound })
	if !slices.Equal(exact.markets(), []string{"BTC-USD"}) || exact.Streams[0].Seq != 7 || exact.Streams[0].AgeMS == nil {
		t.Errorf("the market that was asked for: %+v", exact)
	}
	await(there, "/admin/streams?market=btc&channel=", func(s streams) bool { return slices.Equal(s.markets(), []string{"BTC-USDT", "BTC-USD"}) })
	await(there, "/admin/streams?account=alice", func(s streams) bool { return len(s.Streams) == 1 && s.Streams[0].Account == "alice" })
}
