package policies

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

type requestStatus struct {
	Tier             string
	Limit, Remaining int
	ResetAtMS        int64 `json:"reset_at_ms"`
}

func TestTokensAndTheGatewayShareTheRequestBudget(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, slowed("request", "key"))
	key := b.NewKey("alice")
	equal(t, b.Signed(key, "GET", "/account/rate-limit").Body, `{"tier":"pro","limit":20,"remaining":20,"reset_at_ms":0}`)

	minted := b.Signed(key, "POST", "/ws/token").Header
	equal(t, minted.Get("X-RateLimit-Limit")+" "+minted.Get("X-RateLimit-Remaining"), "20 19")
	equal(t, minted.Get("RateLimit-Policy")+" "+minted.Get("RateLimit"), `"request";q=20;w=72000 "request";r=19;t=3600`)
	var fills brokertest.Response
	for range 3 {
		fills = charge(b, fmt.Sprintf(`"key":%q,"operation":"GET /api/v1/fills?limit=5"`, key.ID))
	}
	for _, name := range []string{"X-RateLimit-Reset", "Retry-After"} {
		equal(t, minted.Get(name)+fills.Header.Get(name), "")
	}
	equal(t, fills.Header.Get("Cache-Control"), "")
	status := brokertest.Decode[requestStatus](t, b.Signed(key, "GET", "/api/v1/account/rate-limit").Body)
	if status.Remaining != 4 || time.Until(time.UnixMilli(status.ResetAtMS)).Round(time.Hour) != 16*time.Hour {
		t.Errorf("%+v", status)
	}

	refused := charge(b, `"account":"alice","operation":"GET /fills"`)
	equal(t, refused.Status, http.StatusTooManyRequests)
	equal(t, refused.Body, `{"code":"RATE_LIMIT_EXCEEDED","message":"the request budget of 20 has too little left","tier":"Pro","bucket":"request"}`)
	equal(t, refused.Header.Get("Cache-Control")+" "+refused.Header.Get("X-RateLimit-Remaining"), "no-store 4")
	wait, _ := strconv.Atoi(refused.Header.Get("Retry-After"))
	reset, _ := strconv.ParseInt(refused.Header.Get("X-RateLimit-Reset"), 10, 64)
	if wait < 3500 || wait > 3600 || time.Until(time.Unix(reset, 0)).Round(time.Hour) != time.Hour {
		t.Errorf("%v", refused.Header)
	}
	for range 4 {
		b.KeyToken(key)
	}
	equal(t, b.Signed(key, "POST", "/ws/token").Code(), "RATE_LIMIT_EXCEEDED")
	equal(t, b.Signed(key, "GET", "/limits").Status, 200)
	equal(t, charge(b, `"account":"alice","operation":"DELETE /orders/7"`).Status, 200)
}

func TestAKeyKeepsItsOwnRateThroughATierChange(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	plain := b.NewKey("alice")
	fast := brokertest.Decode[brokertest.Key](t, b.MustAdmin("POST", "/admin/keys", `{"account":"alice","request_rate":500}`))
	contains(t, b.MustAdmin("GET", "/admin/keys", ""), `"request_rate":500`)
	status := func(key brokertest.Key) string { return b.Signed(key, "GET", "/account/rate-limit").Body }
	contains(t, status(fast), `"tier":"pro","limit":20,`)
	b.MustAdmin("PUT", "/admin/tiers", `{"address":"alice","tier":"MarketMaker"}`)
	contains(t, status(fast), `"tier":"marketmaker","limit":500,`)
	contains(t, status(plain), `"tier":"marketmaker","limit":20,`)
	contains(t, b.MustAdmin("GET", "/admin/accounts/alice", ""), `"remaining":500,"full_after_ms":0,"scope":"key","key_id":"`+fast.ID)
	b.MustAdmin("PUT", "/admin/tiers", `{"address":"alice","tier":"Unlimited"}`)
	equal(t, status(fast), `{"tier":"unlimited","limit":null,"remaining":null,"reset_at_ms":null}`)
	equal(t, b.Signed(fast, "POST", "/ws/token").Header.Get("X-RateLimit-Limit"), "50")

	equal(t, b.Admin("POST", "/admin/keys", `{"account":"alice","request_rate":0}`).Status, 400)
	b.Reload("policy: udx")
	contains(t, b.Admin("POST", "/admin/keys", `{"account":"alice","request_rate":5}`).Body, "no effect")
}

func TestFailedSignaturesAreChargedToTheIP(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "trusted_proxies: 127.0.0.1\nbudgets: {ip: {refill: 1/h, unresolved: {refill: 1/h}}}")
	key := b.NewKey("alice")
	from := func(ip string, key brokertest.Key) brokertest.Response {
		header := key.Sign("POST", "/ws/token", time.Now())
		header.Set("X-Forwarded-For", ip)
		return b.Do("POST", b.URL+"/ws/token", "", header)
	}
	forged := brokertest.Key{ID: key.ID, Secret: "00"}
	for ip, budget := range map[string]int{"192.0.2.1": 50, "unknown": 5} {
		equal(t, from(ip, key).Status, 200)
		for range budget {
			equal(t, from(ip, forged).Body, `{"code":"unauthorized"}`)
		}
		contains(t, from(ip, forged).Body, `"bucket":"ip"`)
		equal(t, from(ip, key).Status, http.StatusTooManyRequests)
	}
	equal(t, from("192.0.2.2", key).Status, 200)
}

func TestLimitsListsWhatBindsTheCaller(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, slowed("order"))
	b.Connect("alice", "").Subscribe("trades", "A")
	charge(b, `"account":"alice","operation":"POST /orders/batch","items":80`)
	limits := b.Signed(b.NewKey("alice"), "GET", "/limits").Body
	contains(t, limits, `"account":"alice","tier":"Pro"`, `{"name":"sockets","used":1,"limit":5}`, `{"name":"frame_burst","used":null,"limit":20}`,
		`"bucket":"order","capacity":20,"refill_tokens_per_minute":0.016666667,"remaining":17`, `"bucket":"key"`,
		`"POST /orders/batch":{"order":{"base":1,"per_item":1,"every":40}}`, `"subscribe trades":{}`)
	equal(t, strings.Contains(limits, "unlimited_ip"), false)
	equal(t, b.Do("GET", b.URL+"/limits", "", nil).Status, http.StatusUnauthorized)
}

func TestBadCharges(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	for fields, want := range map[string]string{
		`"account":"a"`:                                                  "operation is missing",
		`"account":"a b","operation":"x"`:                                "account must be",
		`"acount":"a","operation":"x"`:                                   "unknown field",
		`"account":"a","operation":"x","items":-1`:                       "negative",
		`"account":"a","operation":"x","market":"\r\n"`:                  "market must be",
		`"account":"a","operation":"x","tier":"Gold"`:                    "no tier",
		`"account":"a","operation":"x","items":1.5`:                      "items must be a whole number",
		`"account":"a","operation":"x","hold_ms":0`:                      "hold_ms must be",
		`"account":"a","operation":"x","check":true,"surcharge":1`:       "at most one of",
		`"account":"a","operation":"x","request_rate":5`:                 "needs a key of the venue's own",
		`"account":"a","operation":"x","key":"k","request_rate":0`:       "request_rate must be from 1",
		`"key":"theirs","operation":"x"`:                                 "needs its account",
		`"account":"a","operation":"x","key":"` + b.NewKey("b").ID + `"`: "another account",
	} {
		response := charge(b, fields)
		equal(t, response.Status, http.StatusBadRequest)
		contains(t, response.Body, want)
	}
	equal(t, charge(b, `"account":"a","operation":"POST /orders/batch","items":9223372036854775807`).Header.Get("X-RateLimit-Remaining"), "0")
	equal(t, b.Do("POST", b.AdminURL+"/admin/charge", `{"operation":"x"}`, nil).Status, http.StatusForbidden)
}
