package conn

import (
	"net/http"
	"strings"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// logIn carries out auth. A refusal leaves the session as it was.
func (s *session) logIn(request frames.Request) *frames.Error {
	e, cfg := s.edge, s.edge.Settings()
	token, isText := request.Token.Get()
	token = strings.TrimSpace(token)
	switch {
	case !s.identity.Load().anonymous():
		return frames.Errorf(frames.AlreadyAuthenticated, "the socket has an account; the token was not spent")
	case request.Token.Given() && !isText:
		return frames.Errorf(frames.InvalidFrame, "token is a string")
	case token == "":
		return frames.Errorf(frames.TokenMissing, "auth needs a token")
	case e.sessions.isDraining():
		return refusedDraining.Frame()
	}
	if refusal := e.admission.attempt(cfg, s.address); refusal != nil {
		return refusal.Frame()
	}

	// The old seat holds the IP's slot until the new one does, so the IP's cap has been met.
	client := s.applicant(token, policy.Unlimited, http.Header{})
	who, seat, refusal := e.admission.admit(cfg, client)
	if refusal != nil {
		e.refusals.add(s.address, who.Account, refusal.Code, refusal.Message)
		return refusal.Frame()
	}
	seat = s.budgeted(seat, who)
	if refusal := s.subs.Move(seat, s.rulesFor(who)); refusal != nil {
		seat.Close()
		if refusal.Code == frames.AdmissionUnavailable {
			e.admission.refund(cfg, who, client)
		}
		e.refusals.add(s.address, who.Account, refusal.Code, refusal.Message)
		return refusal
	}

	s.mu.Lock()
	if s.ending == nil {
		s.identity.Store(who)
		e.sessions.move(s, who.Account)
	}
	s.mu.Unlock()
	s.conn.Put(request.Answer().Authenticated(who.Account, who.tier.Name))
	s.review() // a change to the account that came meanwhile did not find the session
	return nil
}
