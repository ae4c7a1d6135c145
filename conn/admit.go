package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/tokens"
)

const (
	// anonymousPrefix is outside the alphabet of accounts, so an IP can stand in for one and be no real one.
	anonymousPrefix = "~"
	// admissionTimeout bounds all of an upgrade's waits for shared state.
	admissionTimeout = 1900 * time.Millisecond
)

// ServeHTTP upgrades a request or refuses it.
func (e *Edge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := &socket{edge: e, address: e.ClientAddress(r), id: "ses_" + rand.Text()}
	if refusal := e.admit(w, r, s); refusal != nil {
		e.RefusedFrom(s.address, s.grant.Account, refusal.Code, refusal.Message)
		refusal.Write(w)
	}
}

// admit makes the checks in their documented order. Nothing before identify spends the token.
func (e *Edge) admit(w http.ResponseWriter, r *http.Request, s *socket) (refusal *frames.Refusal) {
	cfg, now := e.Settings(), time.Now()

	if refusal := e.takeDescriptor(); refusal != nil {
		return refusal
	}
	defer func() {
		if refusal != nil {
			e.returnDescriptor()
		}
	}()
	if _, err := e.parts.Ledger.Era(); err != nil {
		return frames.Unavailable(err.Error())
	}
	if e.parts.Feed.Warming() {
		return frames.Unavailable("this replica is starting")
	}
	if wait := e.attempts.take(s.address, s.address.UpgradeRate(cfg), now); wait > 0 {
		refusal = frames.Refuse(http.StatusTooManyRequests, frames.HTTPRateLimit, "too many upgrade attempts from this IP")
		refusal.RetryAfter = wait
		return refusal
	}
	shake, refusal := checkHandshake(r, cfg.Sockets.Subprotocols)
	if refusal != nil {
		maps.Copy(w.Header(), shake.header)
		return refusal
	}
	if !e.AllowsOrigin(r) {
		return frames.Refuse(http.StatusForbidden, frames.OriginNotAllowed, "this origin may not connect")
	}
	if _, banned := e.parts.Directory.IPBanned(s.address.ip, now); banned {
		return frames.Refuse(http.StatusForbidden, frames.IPBanned, "this IP is banned")
	}
	token, refusal := queryToken(r.URL.RawQuery)
	if refusal != nil {
		return refusal
	}
	accepted := shake.response(nil)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), admissionTimeout)
	defer cancel()
	if s.grant, refusal = e.identify(ctx, token, s.address, cfg); refusal != nil {
		return refusal
	}
	if _, banned := e.parts.Directory.Banned(s.grant.Account, now); banned {
		return frames.Refuse(http.StatusForbidden, frames.AccountBanned, "the account is banned")
	}
	if accepted, refusal = s.chargeUpgrade(w, cfg, accepted); refusal != nil {
		return refusal
	}
	seat, refusal := e.seat(ctx, s, cfg)
	if refusal != nil {
		return refusal
	}

	connection, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		seat.Close()
		return frames.Refuse(http.StatusBadRequest, frames.BadHandshake, "this connection cannot be upgraded")
	}
	// net/http may have read past the request. Those bytes are the first frames.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	s.open(connection, seat, accepted, early)
	return nil
}

func (e *Edge) identify(ctx context.Context, token string, address Address, cfg *config.Config) (tokens.Grant, *frames.Refusal) {
	if token == "" && cfg.Anonymous != "" {
		return tokens.Grant{Account: anonymousPrefix + address.String(), Tier: cfg.Anonymous}, nil
	}
	if token == "" {
		return tokens.Grant{}, frames.Refuse(http.StatusUnauthorized, frames.TokenMissing, "connect to /ws?token=TOKEN")
	}
	grant, err := e.parts.Issuer.Redeem(ctx, token, time.Now())
	switch {
	case errors.Is(err, tokens.ErrInvalid):
		e.noisy.Info().Stringer("ip", address).Err(err).Msg("refused a token")
		return grant, frames.Refuse(http.StatusUnauthorized, frames.TokenInvalid, tokens.ErrInvalid.Error())
	case err != nil:
		e.noisy.Warn().Err(err).Msg("could not spend a token")
		return grant, frames.Unavailable(ledger.ErrUnavailable.Error())
	}
	return grant, nil
}

func (e *Edge) seat(ctx context.Context, s *socket, cfg *config.Config) (ledger.Seat, *frames.Refusal) {
	seat, err := e.parts.Ledger.Seat(ctx, ledger.Claim{
		IP:           s.address.String(),
		IPLimit:      int(s.address.SocketCap(cfg)),
		Account:      s.grant.Account,
		AccountLimit: int(s.chooseTier(cfg).Sockets),
		Anonymous:    s.anonymous(),
		Evict:        func() { s.close(frames.CloseSlotTaken) },
	})
	var full *ledger.LimitError
	switch {
	case errors.As(err, &full):
		refusal := frames.Refuse(http.StatusTooManyRequests, frames.ConnectionLimit, full.Error()+" sockets")
		refusal.Scope, refusal.Limit = string(full.Scope), full.Limit
		return nil, refusal
	case err != nil:
		e.parts.Issuer.Refund(s.grant)
		return nil, frames.Unavailable(ledger.ErrUnavailable.Error())
	}
	return seat, nil
}
