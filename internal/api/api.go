// Package api is the routes of the public listener.
package api

import (
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/conn"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/tokens"
)

// An API serves clients.
type API struct {
	conn.Parts
	Edge *conn.Edge
}

// Handler routes the public listener.
func (a *API) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/ws", a.Edge)
	mux.Handle(mintRoute, a.signed(a.mint))
	mux.Handle("GET /account/rate-limit", a.signed(a.rateLimit))
	mux.Handle("GET /api/v1/account/rate-limit", a.signed(a.rateLimit))
	mux.Handle("GET /limits", a.signed(a.limits))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		frames.Refuse(http.StatusNotFound, "not_found", "no such route; get a token from POST /ws/token, then connect to /ws").Write(w)
	})
	return mux
}

func (a *API) mint(w http.ResponseWriter, _ *http.Request, caller *budget.Caller) {
	now := time.Now()
	if refusal := a.Budgets.Charge(now, caller, caller.Policy.Request(mintRoute), 0).Headers(w.Header(), now, caller.Tier); refusal != nil {
		a.refuse(w, caller.Account, refusal)
		return
	}
	minted, err := a.Issuer.Mint(tokens.Grant{Account: caller.Account, KeyID: caller.Key}, now)
	if err != nil {
		a.refuse(w, caller.Account, frames.Unavailable(err.Error()))
		return
	}
	frames.WriteJSON(w, http.StatusOK, minted)
}

func (a *API) refuse(w http.ResponseWriter, account string, refusal *frames.Refusal) {
	a.Edge.Refused(account, refusal.Code, refusal.Message)
	refusal.Write(w)
}
