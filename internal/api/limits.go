package api

import (
	"net/http"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// mintRoute costs one request, so the budgets that it charges are the caller's request budgets.
const mintRoute = "POST /ws/token"

// requestStatus has null numbers for a caller with no request budget of its own.
type requestStatus struct {
	Tier      string `json:"tier"`
	Limit     *int   `json:"limit"`
	Remaining *int   `json:"remaining"`
	ResetAtMS *int64 `json:"reset_at_ms"`
}

func (a *API) rateLimit(w http.ResponseWriter, _ *http.Request, caller *budget.Caller) {
	status, now := requestStatus{Tier: strings.ToLower(caller.Tier.Name)}, time.Now()
	for _, u := range a.Budgets.Usage(now, caller, caller.Policy.Request(mintRoute)) {
		if u.Scope.ByIP() || u.Scope == policy.ScopeProcess {
			continue
		}
		if status.Limit == nil || u.Capacity < *status.Limit {
			status.Limit = &u.Capacity
		}
		if status.Remaining == nil || u.Remaining < *status.Remaining {
			status.Remaining, status.ResetAtMS = &u.Remaining, new(now.UnixMilli()+u.FullAfterMS)
		}
	}
	if status.Limit != nil && *status.Remaining == *status.Limit {
		*status.ResetAtMS = 0
	}
	a.Budgets.DescribeFreeCall(w.Header(), now, caller)
	frames.WriteJSON(w, http.StatusOK, status)
}

type limits struct {
	Account  string                 `json:"account"`
	Tier     string                 `json:"tier"`
	Ceilings []ceiling              `json:"ceilings"`
	Budgets  []budget.Usage         `json:"budgets"`
	Weights  map[string]policy.Cost `json:"weights"`
}

// A ceiling's Limit is null if there is none, and Used if it is not counted for the account as a whole.
type ceiling struct {
	Name  string `json:"name"`
	Used  *int   `json:"used"`
	Limit *int   `json:"limit"`
}

func (a *API) limits(w http.ResponseWriter, r *http.Request, caller *budget.Caller) {
	cfg, tier, address := a.Edge.Settings(), caller.Tier, a.Edge.ClientAddress(r)
	var sockets, subscriptions *int
	if usage, err := a.Ledger.Usage(r.Context(), caller.Account); err == nil {
		sockets, subscriptions = &usage.Sockets, &usage.Subscriptions
	}
	burst := tier.FrameRate
	if burst != policy.Unlimited {
		burst *= policy.Limit(cfg.Sockets.FrameBurst)
	}
	var markets *int
	if tier.Markets != 0 {
		markets = new(int(tier.Markets))
	}
	a.Budgets.DescribeFreeCall(w.Header(), time.Now(), caller)
	// A socket that is yet to be opened has its own budgets full.
	caller.Socket = "new"
	frames.WriteJSON(w, http.StatusOK, limits{
		Account: caller.Account,
		Tier:    tier.Name,
		Ceilings: []ceiling{
			{"sockets", sockets, tier.Sockets.Finite()},
			{"account_subscriptions", subscriptions, tier.AccountSubscriptions.Finite()},
			{"socket_subscriptions", nil, min(tier.Subscriptions, policy.Limit(cfg.Sockets.MaxSubscriptions)).Finite()},
			{"socket_markets", nil, markets},
			{"ip_sockets", nil, address.SocketCap(cfg).Finite()},
			{"upgrade_rate", nil, address.UpgradeRate(cfg).Finite()},
			{"frame_rate", nil, tier.FrameRate.Finite()},
			{"frame_burst", nil, burst.Finite()},
			{"message_bytes", nil, new(int(cfg.Sockets.MaxMessage))},
			{"commands_in_flight", nil, &cfg.Backend.InFlight},
		},
		Budgets: a.Budgets.Overview(time.Now(), caller),
		Weights: caller.Policy.Prices(tier),
	})
}
