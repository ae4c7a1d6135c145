package admin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/conn"
	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/metrics"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

type stats struct {
	Total    metrics.Snapshot
	Replicas []struct {
		State   string
		FeedUp  bool `json:"feed_up"`
		Figures metrics.Snapshot
	}
	Streams  []fanout.StreamLoad   `json:"busiest_streams"`
	Accounts []conn.AccountLoad    `json:"busiest_accounts"`
	Refused  []conn.AccountRefusal `json:"latest_refusals"`
}

func TestStatsAddUpEveryReplica(t *testing.T) {
	t.Parallel()
	urls := natstest.Start(t, 1).URLs()
	first, second := startReplica(t, urls, ""), startReplica(t, urls, "")
	alice := []*brokertest.Socket{first.Connect("alice", ""), second.Connect("alice", "")}
	for _, s := range alice {
		s.Subscribe("trades", "BTC-USD")
	}
	bob := second.Connect("bob", "")
	bob.Send(`{"op":"dance"}`)
	bob.ExpectError("unknown_op")

	published := 0
	trade := func() {
		first.Publish("md.trades.BTC-USD", fmt.Sprintf("%q", strings.Repeat("x", 10_000)))
		published++
		for _, s := range alice {
			s.Expect("event")
		}
	}
	trade()
	got := await(first, "/admin/stats", func(s stats) bool { return s.Total.Deliveries == 2 && s.Total.Lag.Count > 0 })
	if total := got.Total; total.Sockets != 3 || total.Subscriptions != 2 || total.Refusals["unknown_op"] != 1 {
		t.Errorf("total: %+v", total)
	}
	for _, replica := range got.Replicas {
		if replica.State != "ready" || !replica.FeedUp || replica.Figures.Deliveries != 1 {
			t.Errorf("replica: %+v", replica)
		}
	}
	if len(got.Accounts) != 2 || got.Accounts[0].Account != "alice" || got.Accounts[0].Sockets != 2 {
		t.Errorf("accounts: %+v", got.Accounts)
	}
	if len(got.Refused) != 1 || got.Refused[0].Account != "bob" || got.Refused[0].Code != "unknown_op" {
		t.Errorf("refusals: %+v", got.Refused)
	}

	got = await(second, "/admin/stats", func(s stats) bool {
		trade()
		return len(s.Streams) > 0 && s.Streams[0].Subscribers == 2
	})
	if len(got.Streams) != 1 || got.Streams[0].Market != "BTC-USD" || got.Streams[0].PerSecond <= 0 {
		t.Errorf("streams: %+v", got.Streams)
	}

	second.Stop()
	await(first, "/admin/stats", func(s stats) bool { return len(s.Replicas) == 1 && s.Total.Deliveries == float64(published) })
}

func TestStatsNameTheTenAccountsRefusedLast(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy)
	if body := b.MustAdmin(http.MethodGet, "/admin/stats", ""); strings.Contains(body, "null") {
		t.Errorf("an idle broker's lists must be empty, not null: %s", body)
	}
	for i := range 15 {
		s := b.Connect(fmt.Sprint("account", i), "")
		s.Send("?")
		s.ExpectError("invalid_frame")
	}
	got := brokertest.Decode[stats](t, b.MustAdmin(http.MethodGet, "/admin/stats", ""))
	if len(got.Accounts) != 10 || len(got.Refused) != 10 || got.Refused[0].Account != "account14" || got.Refused[9].Account != "account5" {
		t.Errorf("got %+v and %+v", got.Accounts, got.Refused)
	}
}
