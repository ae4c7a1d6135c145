package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/conn"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/policy"
)

const (
	maxHold   = 10 * time.Minute
	maxHoldID = 64
)

// A chargeRequest is one call that the venue's REST gateway has received.
type chargeRequest struct {
	Account string `json:"account"`
	Key     string `json:"key"`
	// RequestRate is the rate that one of the venue's own keys was created with.
	RequestRate json.Number `json:"request_rate"`
	// Tier stands in for the tier of a token. An override beats it.
	Tier      string      `json:"tier"`
	IP        string      `json:"ip"`
	Operation string      `json:"operation"`
	Items     json.Number `json:"items"`
	Market    string      `json:"market"`

	// At most one of these is given.
	Check     bool        `json:"check"`
	HoldMS    json.Number `json:"hold_ms"`
	Surcharge json.Number `json:"surcharge"`
}

// A gatewayCall is a chargeRequest that has been checked and priced.
type gatewayCall struct {
	caller budget.Caller
	op     policy.Operation
	items  int

	check     bool
	holdFor   time.Duration
	surcharge int
}

type charged struct {
	Tier      string         `json:"tier,omitempty"`
	RateLimit *budget.Status `json:"rate_limit,omitempty"`
	Hold      string         `json:"hold,omitempty"`
}

// charge answers with the headers, and for a 429 the body, that the gateway relays.
func (a *Admin) charge(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	call, err := a.parseCharge(r)
	if err != nil {
		frames.Refuse(http.StatusBadRequest, "invalid_request", err.Error()).Write(w)
		return
	}
	var answer charged
	var tier *policy.Tier
	if call.caller.Account != "" {
		tier, answer.Tier = call.caller.Tier, call.caller.Tier.Name
	}
	now := time.Now()
	result := call.spend(a.Budgets, now)
	if refusal := result.Headers(w.Header(), now, tier); refusal != nil {
		a.Edge.Refused(call.caller.Account, refusal.Code, refusal.Message)
		result.WriteForGateway(w, refusal)
		return
	}
	if result.Metered() {
		answer.RateLimit = &result.Status
	} else if call.op.Free() {
		a.Budgets.DescribeFreeCall(w.Header(), now, &call.caller)
	}
	if result.Hold != nil {
		answer.Hold = a.Budgets.Lease(result.Hold, call.holdFor)
	}
	// Whether the venue's own answer may be cached is not for the broker to say.
	w.Header().Del("Cache-Control")
	frames.WriteJSON(w, http.StatusOK, answer)
}

func (c *gatewayCall) spend(meter *budget.Meter, now time.Time) budget.Result {
	switch {
	case c.check:
		return meter.Check(now, &c.caller, c.op, c.items)
	case c.surcharge >= 0:
		return meter.Surcharge(now, &c.caller, c.op, c.surcharge)
	case c.holdFor > 0:
		return meter.Take(now, &c.caller, c.op, c.items)
	}
	return meter.Charge(now, &c.caller, c.op, c.items)
}

// endHold serves DELETE /admin/holds/{hold}. Another replica may have given the hold, so an unknown one is no error.
func (a *Admin) endHold(w http.ResponseWriter, r *http.Request) {
	if id := r.PathValue("hold"); len(id) <= maxHoldID {
		a.Budgets.EndLease(id)
	}
	w.WriteHeader(http.StatusNoContent)
}

func (a *Admin) parseCharge(r *http.Request) (*gatewayCall, error) {
	body, err := decode[chargeRequest](r)
	if err != nil {
		return nil, err
	}
	call, err := body.figures()
	if err != nil {
		return nil, err
	}
	if err := a.checkCharge(&body); err != nil {
		return nil, err
	}
	cfg := a.Edge.Settings()
	call.caller = a.Edge.Caller(cfg, body.Account, body.Key, body.Tier, conn.ParseAddress(body.IP))
	call.caller.Market = body.Market
	if body.RequestRate != "" {
		if call.caller.KeyRate, err = wholeField("request_rate", body.RequestRate, 0); err != nil {
			return nil, err
		}
		if err := a.checkKeyRate(call.caller.KeyRate); err != nil {
			return nil, err
		}
	}
	if call.op = cfg.Request(body.Operation); body.Account == "" {
		call.op = cfg.Unauthenticated(body.Operation)
	}
	if err := call.op.CheckItems(call.items); err != nil {
		return nil, fmt.Errorf("the operation holds %w", err)
	}
	return call, nil
}

// figures reads how much is spent, and in which way.
func (c *chargeRequest) figures() (call *gatewayCall, err error) {
	if c.Check && c.HoldMS+c.Surcharge != "" || c.HoldMS != "" && c.Surcharge != "" {
		return nil, invalid("give at most one of check, hold_ms and surcharge")
	}
	call = &gatewayCall{check: c.Check}
	if call.items, err = wholeField("items", c.Items, 0); err != nil {
		return nil, err
	}
	if call.surcharge, err = wholeField("surcharge", c.Surcharge, -1); err != nil {
		return nil, err
	}
	holdMS, err := wholeField("hold_ms", c.HoldMS, 0)
	if err != nil || holdMS > int(maxHold.Milliseconds()) || holdMS == 0 && c.HoldMS != "" {
		return nil, invalid(fmt.Sprintf("hold_ms must be a whole number from 1 to %d", maxHold.Milliseconds()))
	}
	call.holdFor = time.Duration(holdMS) * time.Millisecond
	return call, nil
}

// wholeField reads a count however JSON spells it, and saturates at the largest figure.
func wholeField(name string, number json.Number, absent int) (int, error) {
	if number == "" {
		return absent, nil
	}
	n, ok := frames.ParseWhole(number.String())
	if large, err := strconv.ParseUint(number.String(), 10, 64); err == nil {
		n, ok = large, true
	}
	if !ok {
		return 0, invalid(name + " must be a whole number, and not negative")
	}
	return int(min(n, policy.MaxFigure+1)), nil
}

// checkCharge also fills in the account of a key that the broker made. Any other key is the venue's own.
func (a *Admin) checkCharge(body *chargeRequest) (err error) {
	body.Key = strings.TrimSpace(body.Key)
	// The broker's own routes take its keys in any letter case, so each spelling must spend the same budget.
	key, ours := a.Directory.Key(strings.ToLower(body.Key))
	if ours {
		body.Key = key.ID
	}
	if body.Account == "" {
		body.Account = key.Account
	} else if body.Account, err = parseAccount("account", body.Account); err != nil {
		return err
	}
	_, validKey := policy.CanonicalAccount(body.Key)
	switch {
	case strings.TrimSpace(body.Operation) == "":
		return invalid(`operation is missing: give a route such as "GET /fills", or a method`)
	case body.Market != "" && !policy.ValidMarket(body.Market):
		return invalid("market must be a name: " + policy.MarketRule)
	case body.Key != "" && !validKey:
		return invalid(fmt.Sprintf("key must be an ID of 1 to %d %s", policy.MaxAccountLength, policy.NameAlphabet))
	case body.Key != "" && body.Account == "":
		return invalid("the key is not one of the broker's, so it needs its account")
	case ours && key.Account != body.Account:
		return invalid("the key belongs to another account")
	case body.RequestRate != "" && (ours || body.Key == ""):
		return invalid("request_rate needs a key of the venue's own: one that the broker made has the rate that it was created with")
	case body.Tier != "":
		_, err = a.parseTier(body.Tier)
	}
	return err
}
