package api

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/tokens"
)

// bearerToken returns the access token of a request that does not name an API key.
func bearerToken(r *http.Request) (token string, found bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer") && r.Header.Get("X-API-Key") == ""
}

// byAccessToken authenticates the bearer of an OpenID Connect access token.
func (a *API) byAccessToken(w http.ResponseWriter, r *http.Request) (tokens.Grant, *frames.Refusal) {
	if !a.Edge.AllowsOrigin(r) {
		return tokens.Grant{}, refuseOrigin()
	}
	token, _ := bearerToken(r)
	grant, err := a.Issuer.VerifyAccessToken(r.Context(), token, time.Now())
	switch {
	case errors.Is(err, tokens.ErrKeysUnavailable):
		return grant, frames.Unavailable(err.Error())
	case err != nil:
		w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
		return grant, frames.Refuse(http.StatusUnauthorized, frames.Unauthorized, err.Error())
	}
	return grant, nil
}

func (a *API) exchanges() bool { return a.Edge.Settings().Tokens.OIDC.Issuer != "" }

// shareWithOrigin lets a page read the answer, a refusal and its Retry-After too. No cookie is ever used.
func (a *API) shareWithOrigin(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("Vary", "Origin")
	if origin := r.Header.Get("Origin"); origin != "" && a.Edge.AllowsOrigin(r) {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "*")
	}
}

func (a *API) preflight(w http.ResponseWriter, r *http.Request) {
	if !a.exchanges() {
		noSuchRoute(w, r)
		return
	}
	a.shareWithOrigin(w, r)
	if !a.Edge.AllowsOrigin(r) {
		a.refuse(w, r, "", refuseOrigin())
		return
	}
	w.Header().Set("Access-Control-Allow-Methods", http.MethodPost)
	// The wildcard does not cover Authorization.
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, *")
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}

func refuseOrigin() *frames.Refusal {
	return frames.Refuse(http.StatusForbidden, frames.OriginNotAllowed, "this origin may not connect")
}
