// Package api is the routes of the public listener.
package api

import (
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/conn"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/tokens"
)

// An API serves clients.
type API struct {
	Edge   *conn.Edge
	Issuer *tokens.Issuer
}

// Handler routes the public listener.
func (a *API) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/ws", a.Edge)
	mux.HandleFunc("POST /ws/token", a.mint)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		frames.Refuse(http.StatusNotFound, "not_found", "no such route; get a token from POST /ws/token, then connect to /ws").Write(w)
	})
	return mux
}

func (a *API) mint(w http.ResponseWriter, r *http.Request) {
	// A replica that has yet to join its cluster knows no keys, and would call a good one bad.
	if err := a.Issuer.Ready(); err != nil {
		a.refuse(w, "", frames.Unavailable(err.Error()))
		return
	}
	now := time.Now()
	key, signed := a.Issuer.Authenticate(r, now)
	if !signed {
		a.refuse(w, "", frames.Refuse(http.StatusUnauthorized, frames.Unauthorized, ""))
		return
	}
	minted, err := a.Issuer.Mint(tokens.Grant{Account: key.Account, KeyID: key.ID}, now)
	if err != nil {
		a.refuse(w, key.Account, frames.Unavailable(err.Error()))
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	frames.WriteJSON(w, http.StatusOK, minted)
}

func (a *API) refuse(w http.ResponseWriter, account string, refusal *frames.Refusal) {
	a.Edge.Refused(account, refusal.Code, refusal.Message)
	refusal.Write(w)
}
