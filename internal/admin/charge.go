package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/conn"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/internal/policy"
)

const maxKeysShown = 50

// A chargeRequest is one call that the venue's REST gateway has received.
type chargeRequest struct {
	Account string `json:"account"`
	Key     string `json:"key"`
	// Tier stands in for the tier of a token. An override beats it.
	Tier      string `json:"tier"`
	IP        string `json:"ip"`
	Operation string `json:"operation"`
	Items     int    `json:"items"`
	Market    string `json:"market"`
}

type charged struct {
	Tier      string         `json:"tier,omitempty"`
	RateLimit *budget.Status `json:"rate_limit,omitempty"`
}

// charge answers with the headers, and for a 429 the body, that the gateway relays.
func (a *Admin) charge(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	caller, op, items, err := a.parseCharge(r)
	if err != nil {
		frames.Refuse(http.StatusBadRequest, "invalid_request", err.Error()).Write(w)
		return
	}
	var answer charged
	var tier *policy.Tier
	if caller.Account != "" {
		tier, answer.Tier = caller.Tier, caller.Tier.Name
	}
	now := time.Now()
	result := a.Budgets.Charge(now, &caller, op, items)
	if refusal := result.Headers(w.Header(), now, tier); refusal != nil {
		a.Edge.Refused(caller.Account, refusal.Code, refusal.Message)
		refusal.Write(w)
		return
	}
	if result.Metered() {
		answer.RateLimit = &result.Status
	}
	// Whether the venue's own answer may be cached is not for the broker to say.
	w.Header().Del("Cache-Control")
	frames.WriteJSON(w, http.StatusOK, answer)
}

func (a *Admin) parseCharge(r *http.Request) (caller budget.Caller, op policy.Operation, items int, err error) {
	body, err := decode[chargeRequest](r)
	if err == nil {
		err = a.checkCharge(&body)
	}
	if err != nil {
		return caller, op, 0, err
	}
	cfg := a.Edge.Settings()
	caller = a.Edge.Caller(cfg, body.Account, body.Key, body.Tier, conn.ParseAddress(body.IP))
	caller.Market = body.Market
	if op = cfg.Request(body.Operation); body.Account == "" {
		op = cfg.Unauthenticated(body.Operation)
	}
	if err := op.CheckItems(body.Items); err != nil {
		return caller, op, 0, fmt.Errorf("the operation holds %w", err)
	}
	return caller, op, body.Items, nil
}

// checkCharge also fills in the account of a key that the broker made. Any other key is the venue's own.
func (a *Admin) checkCharge(body *chargeRequest) (err error) {
	key, ours := a.Directory.Key(body.Key)
	if body.Account == "" {
		body.Account = key.Account
	} else if body.Account, err = parseAccount("account", body.Account); err != nil {
		return err
	}
	_, validKey := policy.CanonicalAccount(body.Key)
	switch {
	case strings.TrimSpace(body.Operation) == "":
		return invalid(`operation is missing: give a route such as "GET /fills", or a method`)
	case body.Items < 0:
		return invalid("items must not be negative")
	case body.Market != "" && !policy.ValidMarket(body.Market):
		return invalid(fmt.Sprintf("market must be 1 to %d %s", policy.MaxMarketLength, policy.NameAlphabet))
	case body.Key != "" && !validKey:
		return invalid(fmt.Sprintf("key must be an ID of 1 to %d %s", policy.MaxAccountLength, policy.NameAlphabet))
	case body.Key != "" && body.Account == "":
		return invalid("the key is not one of the broker's, so it needs its account")
	case ours && key.Account != body.Account:
		return invalid("the key belongs to another account")
	case body.Tier != "":
		_, err = a.parseTier(body.Tier)
	}
	return err
}

// budgetsOf lists an account's budgets, those of its keys, and those of its newest socket's IP.
func (a *Admin) budgetsOf(view *accountView) []budget.Usage {
	cfg, now := a.Edge.Settings(), time.Now()
	caller := a.Edge.Caller(cfg, view.Account, "", view.Tier, conn.Address{})
	if n := len(view.Sockets); n > 0 && view.Sockets[n-1].IP != (conn.Address{}).String() {
		caller.IP = view.Sockets[n-1].IP
	}
	usage := slices.DeleteFunc(a.Budgets.Overview(now, &caller), func(u budget.Usage) bool { return u.Scope.ByIP() && len(view.Sockets) == 0 })
	keys := slices.DeleteFunc(a.Directory.Keys(), func(key ledger.Key) bool { return key.Account != view.Account })
	for _, key := range keys[:min(len(keys), maxKeysShown)] {
		caller.Key, caller.KeyRate = key.ID, key.RequestRate
		usage = append(usage, slices.DeleteFunc(a.Budgets.Overview(now, &caller), func(u budget.Usage) bool { return u.KeyID == "" })...)
	}
	return usage
}

func (a *Admin) checkKeyRate(rate int) error {
	switch {
	case rate < 1 || rate > policy.MaxFigure:
		return invalid(fmt.Sprintf("request_rate must be from 1 to %d requests a second", policy.MaxFigure))
	case !a.Edge.Settings().HasKeyRate():
		return invalid("request_rate would have no effect: no budget of the policy has key_rate")
	}
	return nil
}
