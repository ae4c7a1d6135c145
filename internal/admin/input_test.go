package admin_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestRequestsAsPeopleSendThem(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	key := b.NewKey("10.0.0.7")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`{"account":"alice"}` + "\r\n")
	for _, c := range []struct{ route, body, want string }{
		{"POST /admin/keys", `{"account":"alice","request_rate":100.0}`, `200 "request_rate":100,`},
		{"POST /admin/keys", `{"account":"alice","request_rate":1e2}`, `200 "request_rate":100,`},
		{"POST /admin/keys", `{"account":"alice","request_rate":1.5}`, `400 where it needs a whole number`},
		{"POST /admin/charge", `{"account":"bob","operation":"POST /orders/batch","items":2.0}`, `200 "tier"`},
		{"POST /admin/keys", "\ufeff" + `{"Account":"alice\n"}`, `200 "account":"alice"`},
		{"POST /admin/keys", utf16, `200 "account":"alice"`},
		{"POST //admin/keys", `{"account":"alice","permissions":null}`, `200 "account":"alice"`},
		{"POST /admin/keys", `{"account":12345}`, `400 \"account\" has a JSON number where it needs a string`},
		{"POST /admin/keys", `{"account":"a","permissions":"trade"}`, `400 \"permissions\" has a JSON string where it needs an array`},
		{"POST /admin/keys", `{"account":"a","accounts":["b","*"]}`, `400 accounts[1]`},
		{"POST /admin/keys", `{"account":"a"}{"account":"b"}`, `400 after top-level value`},
		{"POST /admin/keys", `{"account":"` + strings.Repeat("a", 70_000) + `"}`, `400 over 64 KiB`},
		{"PATCH /admin/keys/" + strings.ToUpper(key.ID), `{"permissions":["trade"]}`, `200 ["trade"]`},
		{"POST /admin/keys", `{"account":"a","permissions":["trade"," read"],"accounts":["b\n"]}`, `200 ["read","trade"],"accounts":["b"]`},
		{"POST /admin/charge", `{"key":"` + strings.ToUpper(key.ID) + `\n","operation":"GET /fills"}`, `200 "remaining":15`},
		{"POST /admin/charge", `{"operation":"GET /fills","items":true}`, `400 where it needs a whole number`},
		{"GET /admin/streams?account=alice+1@example.com", ``, `200 "streams":[]`},
		{"PATCH /admin/keys/" + key.ID, `{}`, `400 [] empties a list`},

		{"PUT /admin/bans/alice", `{"for":"1H 30m"}`, `200 "until":"2`},
		{"PUT /admin/bans/alice", `{"for":"1M"}`, `400 in s, m, h or d`},
		{"PUT /admin/bans/alice", `{"for":"7d"}`, `200 "until":"2`},
		{"PUT /admin/bans/alice", `{"for":600}`, `400 where it needs a string`},
		{"PUT /admin/bans/a//b", ``, `400 %2F`},
		{"PUT /admin/bans/a%2F%2Fb", ``, `200 "account":"a//b"`},
		{"PUT /admin/bans/~203.0.113.9", ``, `400 /admin/ip-bans`},
		{"PUT /admin/bans/203.0.113.9", ``, `400 /admin/ip-bans`},
		{"PUT /admin/bans/2001:db8::/48", ``, `400 /admin/ip-bans`},
		{"DELETE /admin/bans/203.0.113.9", ``, `404 /admin/ip-bans`},
		{"PUT /admin/bans/10.0.0.7", ``, `200 "account":"10.0.0.7"`},

		{"PUT /admin/ip-bans", `{"cidr":" 203.0.113.9 "}`, `200 "203.0.113.9/32"`},
		{"PUT /admin/ip-bans", `{"cidr":"~2001:DB8::/64"}`, `200 "2001:db8::/64"`},
		{"PUT /admin/ip-bans", `{"cidr":"::ffff:198.51.100.9/120"}`, `200 "198.51.100.0/24"`},
		{"PUT /admin/ip-bans", `{"cidr":"203.0.113.*"}`, `400 must be a range`},
		{"DELETE /admin/ip-bans?cidr=198.51.100.9", ``, `404 overlaps the ban of 198.51.100.0/24`},
		{"DELETE /admin/ip-bans?CIDR=198.51.100.9/24", ``, `200 "deleted"`},
		{"DELETE /admin/ip-bans?range=198.51.100.0/24", ``, `400 no other: cidr`},
		{"GET /admin/accounts/~2001:db8::7", ``, `200 "account":"~2001:db8::/64"`},
		{"GET /admin/accounts/~alice", ``, `400 ~ and an IP address`},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		status, text, _ := strings.Cut(c.want, " ")
		if got := b.Admin(method, path, c.body); fmt.Sprint(got.Status) != status || !strings.Contains(got.Body, text) {
			t.Errorf("%s %.60s: got %d %.200s, want %s", c.route, c.body, got.Status, got.Body, c.want)
		}
	}
	if got := b.Do(http.MethodGet, b.AdminURL+"/admin/keys", "", http.Header{"Authorization": {"bearer  " + b.Secret}}); got.Status != http.StatusOK {
		t.Errorf("two spaces before the secret: %d", got.Status)
	}
}

func TestNoAnswerOrRedirectRepeatsAToken(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	for _, base := range []string{b.URL, b.AdminURL} {
		for _, path := range []string{"//ws", "/a/../ws", "/ws/", "/ws//token", "/", "/console", "/console/index.html", "/admin/accounts", "/admin/ip-bans", "/debug/pprof", "/debug/%70prof"} {
			target, _ := url.Parse(base + path + "?token=MARKED")
			answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(&http.Request{URL: target, Header: bearer(b.Secret)})
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(answer.Body)
			_ = answer.Body.Close()
			if shown := fmt.Sprint(answer.Header, string(body), b.Log()); strings.Contains(shown, "MARKED") {
				t.Errorf("%s: %.300s", target, shown)
			}
		}
	}
	joined := b.Endpoint
	joined.URL += "/"
	joined.Open(b.Token("alice", "")).Subscribe("trades", "A")
}
