package conn

import (
	"context"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/subs"
)

// A task is a frame that passed the meter: a request to carry out, a refusal to send, or a ping to answer.
type task struct {
	request frames.Request
	refusal *frames.Error
	pong    []byte
}

// apply carries out tasks in order, and writes their answers at once.
func (s *socket) apply(tasks []task) {
	if len(tasks) == 0 {
		return
	}
	began := s.age()
	rules := s.Rules()
	if len(tasks) > 1 {
		requests := make([]frames.Request, 0, len(tasks))
		for _, t := range tasks {
			if t.refusal == nil && t.pong == nil {
				requests = append(requests, t.request)
			}
		}
		s.subs.Expect(requests, rules)
	}
	for _, t := range tasks {
		// Answers are never skipped, so a client that does not read them is not read from.
		if s.Crowded() {
			if s.subs.Settle(); !s.AwaitRoom() {
				break
			}
		}
		if s.closing.Load() {
			break
		}
		if refusal := s.carryOut(t, rules); refusal != nil {
			s.edge.Refused(s.grant.Account, refusal.Code, refusal.Message)
			s.out.Put(t.request.Answer().Error(refusal))
		}
	}
	s.subs.Settle()
	s.out.Flush()

	ended := s.age()
	s.meter.Excuse(began, ended, s.frameRate())
	s.paused += ended - began
}

// Crowded implements subs.Socket.
func (s *socket) Crowded() bool { return s.out.owesTooMuch() }

// AwaitRoom implements subs.Socket.
func (s *socket) AwaitRoom() bool {
	if s.doomed {
		return false
	}
	s.out.awaitRoom()
	return !s.closing.Load()
}

func (s *socket) carryOut(t task, rules subs.Rules) *frames.Error {
	switch {
	case t.refusal != nil:
		return t.refusal
	case t.pong != nil:
		s.out.Put(t.pong)
	case t.request.Op == frames.OpSubscribe && t.request.Channel == "notices":
		s.notices.Store(true)
		s.out.Put(t.request.Answer().Subscribed(frames.Topic{Channel: "notices"}, 0))
	case t.request.Op == frames.OpSubscribe:
		return s.subs.Subscribe(t.request, rules)
	case t.request.Op == frames.OpUnsubscribe:
		return s.subs.Unsubscribe(t.request, rules)
	case t.request.Op == frames.OpRequest:
		return s.forward(t.request)
	case t.request.Op == frames.OpPing:
		s.out.Put(t.request.Answer().Pong())
	default:
		return frames.Errorf(frames.UnknownOp, "there is no op %.64q", t.request.Op)
	}
	return nil
}

// Context implements subs.Socket.
func (s *socket) Context() context.Context { return s.ctx }

// Rules implements subs.Socket.
func (s *socket) Rules() subs.Rules {
	cfg := s.edge.Settings()
	return subs.Rules{Policy: &cfg.Policy, Tier: s.tier.Load(), MaxPerSocket: cfg.Sockets.MaxSubscriptions, Anonymous: s.anonymous(),
		Account: s.grant.Account, Accounts: s.grant.Accounts, Permissions: s.grant.Permissions,
		Banned: func(account string) bool {
			_, banned := s.edge.parts.Directory.Banned(account, time.Now())
			return banned
		}, Socket: s}
}
