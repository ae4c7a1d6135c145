package admin_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

const behindAProxy = "trusted_proxies: [127.0.0.1/32]\nanonymous: Pro\n"

func from(ip string) http.Header { return http.Header{"X-Forwarded-For": {ip}} }

func openFrom(b *brokertest.Broker, token, ip string) *brokertest.Socket {
	b.T.Helper()
	s, answer := b.Dial(token, from(ip))
	if s == nil {
		b.T.Fatalf("from %s: %d %s", ip, answer.Status, answer.Body)
	}
	return s
}

type account struct {
	Known      bool
	Override   string
	TierSource string `json:"tier_source"`
	Sockets    []struct {
		Session               string
		Permissions, Accounts []string
	}
	IPs []struct {
		IP          string
		Used, Limit int
	}
}

func TestOneReplicaActsOnTheSocketsOfAnother(t *testing.T) {
	t.Parallel()
	urls := natstest.Start(t, 1).URLs()
	here, there := startReplica(t, urls, behindAProxy), startReplica(t, urls, behindAProxy)
	await(here, "/admin/stats", func(s stats) bool { return len(s.Replicas) == 2 })
	key := here.NewKey("alice")
	await(there, "/admin/keys", func(keys []struct{}) bool { return len(keys) == 1 })
	first, second := openFrom(there, here.KeyToken(key), "192.0.2.1"), openFrom(there, here.KeyToken(key), "192.0.2.1")
	anonymous, neighbour := openFrom(there, "", "203.0.113.9"), openFrom(here, "", "203.0.114.9")

	here.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, `{"permissions":["trade"]}`)
	there.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, `{"accounts":["sub1"]}`)
	view := await(here, "/admin/accounts/alice", func(a account) bool {
		return len(a.Sockets) == 2 && slices.Equal(a.Sockets[1].Permissions, []string{"trade"}) && slices.Equal(a.Sockets[1].Accounts, []string{"sub1"})
	})

	for _, s := range []*brokertest.Socket{first, neighbour} {
		s.Subscribe("notices", "")
	}
	if sent := here.MustAdmin(http.MethodPost, "/admin/notices", `{"code":"maintenance","message":"at <b>02:00</b>"}`); !strings.Contains(sent, `"sockets":2`) {
		t.Error(sent)
	}
	first.Expect("notice")
	neighbour.Expect("notice")
	second.ExpectNothing()

	here.MustAdmin(http.MethodDelete, "/admin/sockets/"+view.Sockets[0].Session, "")
	first.ExpectClose(1008, "revoked")
	second.ExpectNothing()
	if again := here.Admin(http.MethodDelete, "/admin/sockets/"+view.Sockets[0].Session, ""); again.Status != http.StatusNotFound {
		t.Errorf("closing it again: %d", again.Status)
	}

	await(here, "/admin/accounts/~203.0.113.9", func(a account) bool { return len(a.Sockets) == 1 })
	here.MustAdmin(http.MethodPut, "/admin/ip-bans", `{"cidr":"203.0.113.0/24"}`)
	anonymous.ExpectClose(1008, "revoked")
	neighbour.ExpectNothing()
	token := there.Token("bob", "")
	if _, answer := there.Dial(token, from("203.0.113.200")); answer.Status != http.StatusForbidden || answer.Code() != "ip_banned" {
		t.Errorf("got %d %s", answer.Status, answer.Body)
	}
	there.MustAdmin(http.MethodDelete, "/admin/ip-bans?cidr=203.0.113.0/24", "")
	openFrom(there, token, "203.0.113.200")
}

func TestRacingChangesToAKeyLoseNoneAndReviveNothing(t *testing.T) {
	t.Parallel()
	urls := natstest.Start(t, 1).URLs()
	here, there := startReplica(t, urls, ""), startReplica(t, urls, "")
	for range 20 {
		path := "/admin/keys/" + here.NewKey("alice").ID
		var calls sync.WaitGroup
		calls.Go(func() { here.MustAdmin(http.MethodPatch, path, `{"permissions":["trade"]}`) })
		calls.Go(func() { there.MustAdmin(http.MethodPatch, path, `{"accounts":["sub1"]}`) })
		calls.Wait()
		if key := here.MustAdmin(http.MethodPatch, path, `{"permissions":["trade"]}`); !strings.Contains(key, "sub1") {
			t.Fatalf("a change was lost: %s", key)
		}
		calls.Go(func() { here.Admin(http.MethodPatch, path, `{"permissions":["withdraw"]}`) })
		calls.Go(func() { there.MustAdmin(http.MethodDelete, path, "") })
		calls.Wait()
		if got := here.Admin(http.MethodPatch, path, `{"accounts":[]}`); got.Status != http.StatusNotFound {
			t.Fatalf("a deleted key came back: %s", got.Body)
		}
	}
}

func TestIPBansAndAKeysListsSurviveARestart(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, behindAProxy)
	b.MustAdmin(http.MethodPost, "/admin/keys", `{"account":"alice","permissions":["trade"],"accounts":["sub1"]}`)
	for _, ban := range []string{`"2001:db8::/32","for":"1h"`, `"203.0.113.0/24"`, `"203.0.113.9","for":"1ns"`, `"198.51.100.1","for":"1ns"`} {
		b.MustAdmin(http.MethodPut, "/admin/ip-bans", `{"cidr":`+ban+`}`)
	}
	b.Stop()

	b = brokertest.Start(t, behindAProxy, func(o *config.Overrides) { *o = b.Overrides })
	for ip, want := range map[string]string{"2001:db8:1::1": "ip_banned", "203.0.113.9": "ip_banned", "::ffff:203.0.113.1": "ip_banned", "198.51.100.1": ""} {
		if _, answer := b.Dial("", from(ip)); answer.Code() != want {
			t.Errorf("%s: got %q, want %q", ip, answer.Code(), want)
		}
	}
	if bans := brokertest.Decode[[]struct{ CIDR string }](t, b.MustAdmin(http.MethodGet, "/admin/ip-bans", "")); fmt.Sprint(bans) != "[{203.0.113.0/24} {2001:db8::/32}]" {
		t.Errorf("got %v", bans)
	}
	if keys := b.MustAdmin(http.MethodGet, "/admin/keys", ""); !strings.Contains(keys, `"permissions":["trade"],"accounts":["sub1"]`) {
		t.Error(keys)
	}
}

func TestATokenHoldsAHundredAccountsOfTheGreatestLength(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	var names []string
	for i := range 101 {
		names = append(names, fmt.Sprintf(`"%0128d"`, i))
	}
	hundred := strings.Join(names[:100], ",")
	b.Open(brokertest.Decode[struct{ Token string }](t, b.MustAdmin(http.MethodPost, "/admin/tokens", `{"account":"desk","accounts":[`+hundred+`]}`)).Token)
	await(b, "/admin/accounts/desk", func(a account) bool { return len(a.Sockets) == 1 && len(a.Sockets[0].Accounts) == 100 })
	for lists, want := range map[string]string{
		`"accounts":[` + strings.Join(names, ",") + `]`:                "at most 100",
		`"accounts":[` + hundred + `],"permissions":[` + hundred + `]`: "put them on an API key",
	} {
		if got := b.Admin(http.MethodPost, "/admin/tokens", `{"account":"desk",`+lists+`}`); got.Status != http.StatusBadRequest || !strings.Contains(got.Body, want) {
			t.Errorf("got %d %.200s, want %s", got.Status, got.Body, want)
		}
	}
}

func TestTheAccountViewExplainsWhatIsNotThere(t *testing.T) {
	t.Parallel()
	const settings = behindAProxy + "sockets: {per_ip: 1}\n"
	b := brokertest.Start(t, settings+"tiers: {Gold: {sockets: 9, subscriptions: 9, account_subscriptions: 9, frame_rate: 9}}")
	view := func(name string) account {
		return brokertest.Decode[account](t, b.MustAdmin(http.MethodGet, "/admin/accounts/"+name, ""))
	}
	if view("nobody").Known {
		t.Error("an account that does not exist is known")
	}

	openFrom(b, b.Token("alice", ""), "192.0.2.1")
	b.Dial(b.Token("bob", ""), from("192.0.2.1"))
	if bob := view("bob"); !bob.Known || fmt.Sprint(bob.IPs) != "[{192.0.2.1 1 1}]" {
		t.Errorf("refused by its IP's cap: %+v", bob)
	}

	b.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"carol","tier":"gold"}`)
	b.Reload(settings)
	if carol := view("carol"); carol.Override != "Gold" || carol.TierSource != "default" {
		t.Errorf("with an override of a removed tier: %+v", carol)
	}
	b.MustAdmin(http.MethodDelete, "/admin/tiers/carol", "")
}

func TestStatsNameAMissingReplicaAndStoppedAdmission(t *testing.T) {
	t.Parallel()
	urls := natstest.Start(t, 1).URLs()
	link := natstest.NewLink(t, strings.TrimPrefix(urls[0], "nats://"))
	here, cutOff := startReplica(t, urls, ""), startReplica(t, []string{link.URL()}, "")
	type stats struct {
		Replicas []struct {
			Replica   string
			Admitting bool
		}
		Missing []struct{ Replica string }
	}
	await(here, "/admin/stats", func(s stats) bool { return len(s.Replicas) == 2 && s.Replicas[0].Admitting && s.Replicas[1].Admitting })
	link.Cut()
	own := await(cutOff, "/admin/stats", func(s stats) bool { return len(s.Replicas) == 1 && !s.Replicas[0].Admitting && len(s.Missing) == 1 })
	await(here, "/admin/stats", func(s stats) bool { return len(s.Missing) == 1 && s.Missing[0].Replica == own.Replicas[0].Replica })
	link.Mend()
	await(here, "/admin/stats", func(s stats) bool { return len(s.Replicas) == 2 && len(s.Missing) == 0 })
}
