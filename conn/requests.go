package conn

import "github.com/wsbroker/wsbroker/frames"

// carryOutAll does tasks in order, and writes their answers at once.
func (s *session) carryOutAll(tasks []task) {
	if len(tasks) > 1 {
		s.subs.Expect(requestsOf(tasks), s.Rules())
	}
	for _, t := range tasks {
		// Answers are never skipped, so a client that does not read them has to wait.
		if s.Crowded() && t.request.Op != frames.OpDisarm {
			s.subs.Settle()
			if !s.AwaitRoom() {
				continue
			}
		}
		if s.closing() {
			break
		}
		if refusal := s.carryOut(t); refusal != nil {
			s.refuse(t.request.Answer(), refusal)
		}
	}
	s.subs.Settle()
	s.conn.Flush()
}

func requestsOf(tasks []task) []frames.Request {
	requests := make([]frames.Request, 0, len(tasks))
	for _, t := range tasks {
		if t.refusal == nil && t.pong == nil {
			requests = append(requests, t.request)
		}
	}
	return requests
}

func (s *session) carryOut(t task) *frames.Error {
	if t.refusal != nil {
		return t.refusal
	}
	if t.pong != nil {
		s.conn.Put(t.pong)
		return nil
	}
	request := t.request
	if s.namesNotices(request) {
		return s.followNotices(request)
	}
	switch request.Op {
	case frames.OpSubscribe:
		return s.subs.Subscribe(request, s.Rules())
	case frames.OpUnsubscribe:
		return s.subs.Unsubscribe(request, s.Rules())
	case frames.OpRequest:
		return s.forward(request)
	case frames.OpAuth:
		s.subs.Settle()
		return s.logIn(request)
	case frames.OpArm:
		return s.arm(request)
	case frames.OpDisarm:
		return s.disarm(request)
	case frames.OpPing:
		s.conn.Put(request.Answer().Pong())
		return nil
	}
	return frames.Errorf(frames.UnknownOp, "there is no op %.64q", request.Op)
}

// refuse queues an error, and notes it for the operator.
func (s *session) refuse(answer frames.Answer, refusal *frames.Error) {
	s.edge.RefusedFrom(s.address, s.identity.Load().Account, refusal.Code, refusal.Message)
	s.conn.Put(answer.Error(refusal))
}
