package admin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

func TestEachChangeIsLoggedOnce(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	key := b.NewKey("alice")
	b.MustAdmin(http.MethodDelete, "/admin/keys/"+key.ID, "")
	b.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"alice","tier":"marketmaker"}`)
	b.MustAdmin(http.MethodDelete, "/admin/tiers/alice", "")
	b.MustAdmin(http.MethodPut, "/admin/bans/alice", `{"for":"10m"}`)
	b.MustAdmin(http.MethodDelete, "/admin/bans/alice", "")
	b.Admin(http.MethodDelete, "/admin/bans/alice", "") // changes nothing

	var got []string
	for line := range strings.Lines(b.Log()) {
		if strings.Contains(line, `"admin_ip":"127.0.0.1:`) {
			e := brokertest.Decode[map[string]string](t, line)
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e["level"], e["message"], e["account"], e["key_id"], e["tier"], e["for"])), " "))
		}
	}
	want := fmt.Sprintf(`info created an API key alice %[1]s
info deleted an API key alice %[1]s
info set a tier override alice MarketMaker
info lifted a tier override alice
info banned an account alice 10m0s
info lifted a ban alice`, key.ID)
	if got := strings.Join(got, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestBansAndTheirLiftingOutliveEveryProcess(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, old *brokertest.Broker, restart func() *brokertest.Broker) {
		old.MustAdmin(http.MethodPut, "/admin/bans/for-ever", "")
		old.MustAdmin(http.MethodPut, "/admin/bans/for-a-while", `{"for":"1h"}`)
		old.MustAdmin(http.MethodPut, "/admin/bans/pardoned", "")
		old.MustAdmin(http.MethodDelete, "/admin/bans/pardoned", "")
		bans := old.MustAdmin(http.MethodGet, "/admin/bans", "")
		old.Stop()

		b := restart()
		for account, want := range map[string]string{"for-ever": "account_banned", "for-a-while": "account_banned", "pardoned": ""} {
			if got := refusalOf(b, account); got != want {
				t.Errorf("%s: got %q, want %q", account, got, want)
			}
		}
		if got := b.MustAdmin(http.MethodGet, "/admin/bans", ""); got != bans {
			t.Errorf("got %s, want %s", got, bans)
		}
	}
	t.Run("alone", func(t *testing.T) {
		old := brokertest.Start(t, "")
		check(t, old, func() *brokertest.Broker {
			return brokertest.Start(t, "", func(o *config.Overrides) { *o = old.Overrides })
		})
	})
	t.Run("clustered, NATS too", func(t *testing.T) {
		nats := natstest.Start(t, 1)
		check(t, startReplica(t, nats.URLs(), ""), func() *brokertest.Broker {
			nats.Stop(0)
			nats.Restart(0)
			return startReplica(t, nats.URLs(), "")
		})
	})
}

func TestOneReplicaSeesAndBansAnAccountOnAll(t *testing.T) {
	t.Parallel()
	const twoSockets = "tiers: {pro: {sockets: 2}}"
	urls := natstest.Start(t, 1).URLs()
	first, second := startReplica(t, urls, twoSockets), startReplica(t, urls, twoSockets)
	here, there := first.Connect("alice", ""), second.Connect("alice", "")
	there.Subscribe("trades", "BTC-USD")
	refusalOf(second, "alice")

	type account struct {
		Sockets []struct {
			Replica       string
			Subscriptions []string
		}
		Refusals []struct{ Replica, Message string }
	}
	view := await(first, "/admin/accounts/alice", func(a account) bool { return len(a.Sockets) == 2 })
	remote := view.Sockets[1]
	if remote.Replica == view.Sockets[0].Replica || fmt.Sprint(remote.Subscriptions) != "[trades:BTC-USD]" ||
		fmt.Sprint(view.Refusals) != "[{"+remote.Replica+" the account holds 2 of 2 sockets}]" {
		t.Errorf("got %+v", view)
	}

	first.MustAdmin(http.MethodPut, "/admin/bans/alice", "")
	here.ExpectClose(1008, "revoked")
	there.ExpectClose(1008, "revoked")
	second.MustAdmin(http.MethodDelete, "/admin/bans/alice", "")
	brokertest.Eventually(t, "the lifting to spread", func() bool { return refusalOf(first, "alice") == "" })
}
