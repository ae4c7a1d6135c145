package conn

import (
	"encoding/json"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/command"
)

// forward hands a command to the backend. Its answer comes later, from another goroutine.
func (s *session) forward(request frames.Request) *frames.Error {
	cfg, who := s.edge.Settings(), s.identity.Load()
	if who.anonymous() {
		return frames.Errorf(frames.Unauthorized, "commands need a socket that was opened with a token")
	}
	rules := s.rulesFor(who)
	if method, declared := cfg.Method(request.Method); declared {
		if refusal := rules.Permit(method.Name, method.Tiers, method.Requires); refusal != nil {
			return refusal
		}
	}
	account, refusal := rules.ActFor(request.Account)
	if refusal != nil {
		return refusal
	}
	pipeline, id := s.openPipeline()
	if pipeline == nil {
		return nil
	}

	var named string
	if request.Account.Given() {
		named = account
	}
	sender := command.Sender{Caller: s.caller(cfg, who, account), Principal: who.Account, Session: id, IP: s.address.exact(), Guard: s.guard}
	s.edge.commands.Forward(cfg, pipeline, sender, request, func(answer frames.Answer, result json.RawMessage, refusal *frames.Error) {
		if refusal != nil {
			s.refuse(answer, refusal)
		} else {
			s.conn.Put(answer.ResponseFor(named, result))
		}
		s.conn.Flush()
	})
	return nil
}

// openPipeline returns nil once the session is closing, since finish could not stop one made later.
func (s *session) openPipeline() (_ *command.Pipeline, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending != nil {
		return nil, ""
	}
	if s.pipeline == nil {
		s.pipeline = new(command.Pipeline)
	}
	return s.pipeline, s.id
}

// guard lets a command leave, unless it could follow its session's cancel request or its account's online: false.
func (s *session) guard(send func()) bool {
	if s.edge.admission.ledger.MayBeOffline(s.identity.Load().Account) {
		return false
	}
	s.mu.Lock()
	armed := s.armed
	s.mu.Unlock()
	if armed != nil {
		return armed.IfLive(send)
	}
	send()
	return true
}
