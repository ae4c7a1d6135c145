package conn

import (
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/transport"
)

// ServeHTTP upgrades a request or refuses it.
func (e *Edge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	address := e.ClientAddress(r)
	account, refusal := e.upgrade(w, r, address)
	if refusal == nil {
		return
	}
	e.RefusedFrom(address, account, refusal.Code, refusal.Message)
	if !e.refuseByClose(w, r, refusal) {
		refusal.Write(w)
	}
}

// upgrade makes the checks in their documented order. Nothing before admit spends the token.
func (e *Edge) upgrade(w http.ResponseWriter, r *http.Request, address Address) (account string, refusal *frames.Refusal) {
	if refusal := e.sessions.reserve(); refusal != nil {
		return "", refusal
	}
	defer func() {
		if refusal != nil {
			e.sessions.release()
		}
	}()
	cfg := e.Settings()
	if e.feed.Warming() {
		return "", frames.Unavailable("this replica is starting")
	}
	if refusal := e.admission.attempt(cfg, address); refusal != nil {
		return "", refusal
	}
	shake, refusal := checkHandshake(r, cfg.Sockets.Subprotocols)
	if refusal != nil {
		maps.Copy(w.Header(), shake.header)
		return "", refusal
	}
	if !e.AllowsOrigin(r) {
		return "", frames.Refuse(http.StatusForbidden, frames.OriginNotAllowed, "this origin may not connect")
	}
	if _, banned := e.directory.IPBanned(address.ip, time.Now()); banned {
		return "", frames.Refuse(http.StatusForbidden, frames.IPBanned, "this IP is banned")
	}
	token, refusal := queryToken(r.URL.RawQuery)
	if refusal != nil {
		return "", refusal
	}

	defer transport.Admitting(r)()
	s := newSession(e, address)
	client := s.applicant(token, address.SocketCap(cfg), w.Header())
	who, seat, refusal := e.admission.admit(cfg, client)
	if refusal != nil {
		return who.Account, refusal
	}
	if cfg.Sockets.Compression {
		shake.negotiateDeflate(r)
	}
	connection, err := e.accept(w, shake)
	if err != nil {
		seat.Close()
		e.admission.refund(cfg, who, client)
		e.log.Warn().Err(err).Msg("could not take over a connection")
		return who.Account, frames.Unavailable("this connection could not be upgraded")
	}
	s.open(connection, who, seat)
	return who.Account, nil
}

// accept gives the request's connection to the transport, and queues the 101.
func (e *Edge) accept(w http.ResponseWriter, shake handshake) (*transport.Conn, error) {
	hijacked, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, errors.Join(errNotHijacked, err)
	}
	// net/http may have read past the request. Those bytes are the first frames.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	connection, err := e.transport.Adopt(hijacked, transport.Options{Early: early, Deflate: shake.deflate})
	if err != nil {
		return nil, err
	}
	connection.Put(shake.response(w.Header()))
	return connection, nil
}

var errNotHijacked = errors.New("the connection is still net/http's")
