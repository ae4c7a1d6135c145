package conn

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/command"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// spending is made at a socket's first charge, so that one which is never charged has none.
type spending struct {
	id       string
	commands command.Pipeline
}

// Caller describes who is charged. tier is that of a token, and an override beats it. All but cfg may be empty.
func (e *Edge) Caller(cfg *config.Config, account, keyID, tier string, address Address) budget.Caller {
	key, _ := e.parts.Directory.Key(keyID)
	caller := budget.Caller{
		Policy:  &cfg.Policy,
		Tier:    cfg.FirstTier(e.parts.Directory.Tier(account), tier),
		Account: account,
		Key:     keyID,
		KeyRate: key.RequestRate,
	}
	if address.Resolved() {
		caller.IP = address.String()
	}
	return caller
}

func (s *socket) caller(cfg *config.Config) budget.Caller {
	if s.spending == nil {
		s.spending = &spending{id: rand.Text()}
	}
	caller := s.edge.Caller(cfg, s.grant.Account, s.grant.KeyID, s.grant.Tier, s.address)
	caller.Socket = s.spending.id
	return caller
}

// chargeUpgrade returns the 101 response with the rate-limit headers added, or a refusal.
func (s *socket) chargeUpgrade(w http.ResponseWriter, cfg *config.Config, accepted []byte) ([]byte, *frames.Refusal) {
	if cfg.Upgrade().Free() {
		return accepted, nil
	}
	caller, now := s.caller(cfg), time.Now()
	if refusal := s.edge.parts.Budgets.Charge(now, &caller, cfg.Upgrade(), 1).Headers(w.Header(), now, caller.Tier); refusal != nil {
		return nil, refusal
	}
	response := bytes.NewBuffer(bytes.TrimSuffix(accepted, []byte("\r\n")))
	_ = w.Header().Write(response) // a Buffer cannot fail
	return append(response.Bytes(), "\r\n"...), nil
}

// Pay implements subs.Socket.
func (s *socket) Pay(op policy.Operation, items int, answer *frames.Answer) *frames.Error {
	if op.Free() || items == 0 {
		return nil
	}
	if err := op.CheckItems(items); err != nil {
		return frames.Errorf(frames.InvalidFrame, "the frame holds %v", err)
	}
	caller := s.caller(s.edge.Settings())
	return s.edge.parts.Budgets.Charge(time.Now(), &caller, op, items).Annotate(answer)
}

// forward hands a command to the backend. Its answer comes later, from another goroutine.
func (s *socket) forward(request frames.Request) *frames.Error {
	if s.anonymous() {
		return frames.Errorf(frames.Unauthorized, "commands need a socket that was opened with a token")
	}
	cfg := s.edge.Settings()
	caller := s.caller(cfg)
	s.edge.parts.Commands.Forward(cfg, &s.spending.commands, command.Sender{Caller: caller, Principal: s.grant.Account, Session: s.id, IP: s.address.exact()}, request, s.respond)
	return nil
}

func (s *socket) respond(answer frames.Answer, result json.RawMessage, refusal *frames.Error) {
	if refusal != nil {
		s.edge.Refused(s.grant.Account, refusal.Code, refusal.Message)
		s.out.Put(answer.Error(refusal))
	} else {
		s.out.Put(answer.Response(result))
	}
	s.out.Flush()
}
