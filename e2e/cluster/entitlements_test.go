//go:build unix

package cluster

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

const withRules = `
anonymous: Pro
channels:
  paid: {scope: market, requires: data}
  retail: {scope: market, tiers: [Pro]}
`

func TestAChangeOfRightsReachesAnotherReplicasSockets(t *testing.T) {
	t.Parallel()
	urls := natstest.Start(t, 1).URLs()
	operated, other := startReplicaWith(t, withRules, urls), startReplicaWith(t, withRules, urls)
	const desk = `{"account":"desk","permissions":["data"],"accounts":["sub1","sub2"]}`
	key := brokertest.Decode[brokertest.Key](t, operated.mustAdmin(http.MethodPost, "/admin/keys", desk).Body)

	s, token := other.redeem(""), operated.awaitKey(key)
	s.Subscribe("retail", "A")
	ask(t, s, fmt.Sprintf(`{"op":"auth","token":%q}`, token), "authenticated")
	operated.wantRefusal(token, "ws_token_invalid")
	s.Subscribe("paid", "A")
	s.Send(`{"op":"subscribe","channel":"fills","account":"*"}`)
	for range 3 {
		s.Expect("subscribed")
	}
	operated.awaitUsage("desk", 1, 5)

	for _, change := range []struct{ method, path, body, ends string }{
		{http.MethodPatch, "/admin/keys/" + key.ID, `{"permissions":[]}`, "paid"},
		{http.MethodPatch, "/admin/keys/" + key.ID, `{"accounts":["sub2"]}`, "fillssub1"},
		{http.MethodPut, "/admin/bans/sub2", "", "fillssub2"},
		{http.MethodPut, "/admin/tiers", `{"address":"desk","tier":"MarketMaker"}`, "retail"},
	} {
		operated.mustAdmin(change.method, change.path, change.body)
		if f := s.Expect("unsubscribed"); f.Channel+f.Account != change.ends || f.Reason != "forbidden" {
			t.Errorf("%s %s %s gave %s", change.method, change.path, change.body, f.Text)
		}
	}
	operated.awaitUsage("desk", 1, 1)
}
