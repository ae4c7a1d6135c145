package edge

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestAdminRoutesNeedTheSecretAndAreNotPublic(t *testing.T) {
	b := brokertest.Start(t, "")
	for _, route := range []string{"POST /admin/tokens", "GET /admin/keys", "PUT /admin/tiers", "PUT /admin/bans/a", "GET /admin/accounts/a", "GET /debug/pprof/heap"} {
		method, path, _ := strings.Cut(route, " ")
		for _, authorization := range []string{"", "Bearer ", "Bearer wrong", b.Secret} {
			expectRefusal(t, b.Do(method, b.AdminURL+path, "", http.Header{"Authorization": {authorization}}), 403, "forbidden")
		}
		expectRefusal(t, b.Do(method, b.URL+path, "", http.Header{"Authorization": {"Bearer " + b.Secret}}), 404, "not_found")
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		if open, public := b.Do(http.MethodGet, b.AdminURL+path, "", nil), b.Do(http.MethodGet, b.URL+path, "", nil); open.Status != 200 || public.Status != 404 {
			t.Errorf("%s: %d on the admin listener, %d on the public one", path, open.Status, public.Status)
		}
	}
	b.MustAdmin(http.MethodGet, "/debug/pprof/heap", "")
}

func TestBadAdminRequestsChangeNothing(t *testing.T) {
	b := brokertest.Start(t, "")
	for _, request := range [][3]string{
		{"POST", "/admin/tokens", `{"account":"a","tier":"Platinum"}`}, {"POST", "/admin/tokens", `[`}, {"POST", "/admin/keys", ``},
		{"POST", "/admin/keys", `{"account":"` + strings.Repeat("a", 100_000) + `"}`}, {"PUT", "/admin/tiers", `{"address":"a"}`},
		{"PUT", "/admin/bans/a", `{"duration":"1m"}`}, {"PUT", "/admin/bans/a", `{"for":"-1m"}`}, {"PUT", "/admin/bans/a%20b", ``},
	} {
		expectRefusal(t, b.Admin(request[0], request[1], request[2]), 400, "invalid_request")
	}
	for _, kind := range []string{"keys", "tiers", "bans"} {
		expectRefusal(t, b.Admin(http.MethodDelete, "/admin/"+kind+"/a", ""), 404, "not_found")
		if got := b.MustAdmin(http.MethodGet, "/admin/"+kind, ""); got != "[]" {
			t.Errorf("%s: %s", kind, got)
		}
	}
}

func TestDeletingAKeyClosesItsSocketsOnly(t *testing.T) {
	b := brokertest.Start(t, "")
	key, other := b.NewKey("alice"), b.NewKey("alice")
	doomed, spared, unused := b.Open(b.KeyToken(key)), b.Open(b.KeyToken(other)), b.KeyToken(key)
	b.MustAdmin(http.MethodDelete, "/admin/keys/"+key.ID, "")
	doomed.ExpectClose(1008, "revoked")
	spared.ExpectNothing()
	expectRefusal(t, refusal(b, unused, nil), 401, "ws_token_invalid")
	expectRefusal(t, b.Signed(key, http.MethodPost, "/ws/token"), 401, "unauthorized")
	if !strings.Contains(b.Log(), `"key_id":"`+key.ID+`","message":"deleted an API key"`) {
		t.Error("the change was not logged")
	}
}

func TestABanClosesAndRefusesUntilItEnds(t *testing.T) {
	t.Parallel()
	const account = "desk/1@venue"
	b := brokertest.Start(t, brokertest.Roomy)
	s := b.Connect(account, "")
	b.MustAdmin(http.MethodPut, "/admin/bans/"+account, "")
	s.ExpectClose(1008, "revoked")
	token := b.Token(account, "")
	expectRefusal(t, refusal(b, token, nil), 403, "account_banned")
	if got := b.MustAdmin(http.MethodGet, "/admin/bans", ""); got != `[{"account":"desk/1@venue","until":null}]` {
		t.Error(got)
	}
	b.MustAdmin(http.MethodPut, "/admin/bans/desk%2F1@venue", `{"for":"200ms"}`)
	brokertest.Eventually(t, "the ban to end", func() bool { return refusal(b, b.Token(account, ""), nil).Status == http.StatusSwitchingProtocols })
	expectRefusal(t, refusal(b, token, nil), 401, "ws_token_invalid")
}

func TestTheAccountViewSaysWhyAClientWasRefused(t *testing.T) {
	b := brokertest.Start(t, "tiers: {pro: {sockets: 1}}")
	s := b.Connect("alice", "")
	s.Subscribe("fills", "")
	subscribeAll(s, 49)
	s.Send(brokertest.Request("subscribe", "engine", "", ""))
	s.ExpectError("subscription_limit_exceeded")
	refusal(b, b.Token("alice", ""), nil)

	view := viewAccount(b, "alice")
	const want = "[{ws_conn_limit_exceeded the account holds 1 of 1 sockets} {subscription_limit_exceeded subscription_limit_exceeded: the connection holds 50 of 50}]"
	if got := fmt.Sprint(view.Refusals); got != want {
		t.Errorf("refusals: %s", got)
	}
	if view.Tier != "Pro" || view.TierSource != "default" || *view.Limits[1].Used != 50 || *view.Limits[1].Limit != 50 ||
		!slices.Contains(view.Sockets[0].Subscriptions, "trades:M49") || view.Sockets[0].IP != "127.0.0.1" {
		t.Errorf("got %+v", view)
	}
}

func TestAReloadReachesOpenSocketsAndABadOneChangesNothing(t *testing.T) {
	b := brokertest.Start(t, "tiers: {pro: {subscriptions: 1}}")
	s := b.Connect("alice", "")
	s.Subscribe("candles", "A")

	b.Reload("tiers: {pro: {subscriptions: 3, sockets: -1}}")
	s.Send(brokertest.Request("subscribe", "engine", "", ""))
	s.ExpectError("subscription_limit_exceeded")
	if log := b.Log(); !strings.Contains(log, "test.yaml:1") || !strings.Contains(log, "the old ones stay") {
		t.Errorf("the cause is not in the log")
	}

	b.Reload("network: other\ntiers: {pro: {subscriptions: 3}}\nchannels: {candles: null, news: {scope: public, kind: events}}")
	s.Expect("out_of_sync") // candles will carry nothing more
	s.Send(brokertest.Request("unsubscribe", "candles", "A", ""))
	s.Expect("unsubscribed")
	s.Subscribe("engine", "")
	joined := s.Subscribe("news", "")
	b.Publish("md.news", "1")
	expectEvent(t, s, joined.SeqAtJoin+1, "1")
	if !strings.Contains(b.Log(), `"settings":["network"]`) {
		t.Error("the log does not say that network needs a restart")
	}
}

func TestAResubscribeFollowsAChannelToItsNewScope(t *testing.T) {
	b := brokertest.Start(t, "channels: {news: {scope: public, kind: events}}")
	s := b.Connect("alice", "")
	s.Subscribe("news", "")
	b.Reload("channels: {news: {scope: account, kind: events}}")
	s.Expect("out_of_sync")
	head := s.Subscribe("news", "").SeqAtJoin
	b.Publish("acct.news.alice", "1")
	expectEvent(t, s, head+1, "1")
}
