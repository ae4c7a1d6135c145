package conn

import (
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// How long a closing session's queued commands may take to leave. An armed one's must not hold up its cancel.
const (
	commandGrace      = time.Second
	armedCommandGrace = 20 * time.Millisecond
)

// close starts to end the session, and does not wait. The first reason wins.
func (s *session) close(reason frames.Close) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked(reason)
}

func (s *session) closeLocked(reason frames.Close) {
	if s.ending != nil {
		return
	}
	s.ending = new(reason)
	if s.inbox != nil {
		s.inbox.interrupt()
	}
	if s.conn != nil { // or else open will finish it
		go s.finish(reason)
	}
}

func (s *session) closing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ending != nil
}

// finish goes in the order that others rely on. The last command leaves before the
// cancel request and before presence can say offline. The slots are free before the
// close frame is sent, so a client that reconnects on reading it finds room.
func (s *session) finish(reason frames.Close) {
	e := s.edge
	// A slow ledger must not use up the time that the close frame needs.
	overdue := time.AfterFunc(e.Settings().Sockets.CloseTimeout/2, func() { s.conn.End(reason) })
	defer overdue.Stop()
	s.recordClose(reason)

	s.mu.Lock()
	pipeline, armed := s.pipeline, s.armed // neither is set from now on
	s.mu.Unlock()
	switch {
	case pipeline == nil || reason == frames.CloseRevoked:
	case armed != nil:
		pipeline.AwaitSent(armedCommandGrace)
	default:
		pipeline.AwaitSent(commandGrace)
	}
	if armed != nil {
		endArmed(armed, reason)
	}
	if pipeline != nil {
		e.commands.Stop(pipeline)
	}

	s.subs.Close()
	e.sessions.remove(s)
	s.conn.End(reason)
	s.release()
}

func (s *session) recordClose(reason frames.Close) {
	e, account := s.edge, s.identity.Load().Account
	e.metrics.Closes.WithLabelValues(reason.Reason).Inc()
	if reason == frames.CloseFlood || reason == frames.CloseSlow {
		e.refusals.add(s.address, account, frames.Code(reason.Reason), "closed the socket with 1008")
		e.log.Info().Str("account", account).Stringer("ip", s.address).Str("reason", reason.Reason).Msg("closed a socket")
	} else {
		e.log.Debug().Str("account", account).Str("reason", reason.Reason).Msg("socket closed")
	}
}

// OnClosed implements transport.Handler.
func (s *session) OnClosed() {
	s.close(frames.CloseLost)
	s.release()
}

func (s *session) release() {
	if s.released.Add(1) == 2 {
		s.edge.sessions.release()
	}
}
