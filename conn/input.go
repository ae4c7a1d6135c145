package conn

import (
	"bytes"
	"context"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

const (
	// maxInbox is how much may wait before the socket is no longer read. Until then its pongs and its end are seen at once.
	maxInbox = 64 << 10
	// frameOverhead is counted for each frame that waits, so that empty ones fill the inbox too.
	frameOverhead = 128
)

// An inbound frame waits with the age of the session when it came.
type inbound struct {
	kind    frames.Kind
	payload []byte
	at      time.Duration
}

// An inbox is what waits to be carried out. The session's mu guards it.
type inbox struct {
	frames []inbound
	size   int
	// end is why no frame follows these.
	end     *frames.Close
	paused  bool
	working bool // a goroutine is in work

	// waits is made when a frame first has to wait for something.
	waits       context.Context
	stopWaiting context.CancelFunc
	interrupted bool
}

// interrupt ends the waits of this frame and of all that follow.
func (in *inbox) interrupt() {
	in.interrupted = true
	if in.waits != nil {
		in.stopWaiting()
	}
}

// OnFrame implements transport.Handler. It leaves parsing to work, off the loop that other sockets share.
func (s *session) OnFrame(kind frames.Kind, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending != nil || s.inbox != nil && s.inbox.end != nil {
		s.conn.Pause()
		return
	}
	age := s.age()
	s.heartbeat.hear(age)
	// A message pays when it is whole. Its size bounds its fragments, except for empty ones.
	if kind == frames.Fragment && len(payload) > 0 {
		return
	}
	if kind == frames.Pong && s.heartbeat.unanswered > 0 {
		s.heartbeat.unanswered--
		return
	}
	if s.inbox == nil {
		s.inbox = &inbox{}
	}
	in := s.inbox
	in.frames = append(in.frames, inbound{kind, bytes.Clone(payload), age})
	in.size += len(payload) + frameOverhead
	if in.size >= maxInbox {
		in.paused = true
		s.conn.Pause()
	}
}

// OnReadDone implements transport.Handler.
func (s *session) OnReadDone() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inbox != nil && !s.inbox.working {
		s.inbox.working = true
		go s.work()
	}
}

// OnEnd implements transport.Handler. Frames that came before the end are still carried out, without waiting.
func (s *session) OnEnd(reason frames.Close) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inbox == nil {
		s.closeLocked(reason)
	} else if s.inbox.end == nil {
		s.endInput(reason)
	}
}

// endInput needs mu, and an inbox.
func (s *session) endInput(reason frames.Close) {
	s.inbox.end = new(reason)
	s.inbox.interrupt()
}

// work carries out frames until none is left.
func (s *session) work() {
	for {
		batch, resumed := s.takeBatch()
		if batch == nil {
			return
		}
		began := s.age()
		tasks := s.meterAll(batch)
		if resumed {
			s.excusePause(batch[len(batch)-1].at, began)
		}
		s.carryOutAll(tasks)
		s.busy += s.age() - began
	}
}

// takeBatch returns the frames that wait, and whether they had stopped the reading. With none, it removes the inbox.
func (s *session) takeBatch() (batch []inbound, resumed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in := s.inbox
	if len(in.frames) == 0 || s.ending != nil {
		if in.end != nil {
			s.closeLocked(*in.end)
		}
		in.interrupt()
		s.inbox = nil
		return nil, false
	}
	batch, resumed = in.frames, in.paused
	in.frames, in.size, in.paused = nil, 0, false
	if resumed {
		s.conn.Resume()
	}
	return batch, resumed
}

// Context implements subs.Socket. It ends with the socket's input.
func (s *session) Context() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	in := s.inbox
	if in.waits == nil {
		in.waits, in.stopWaiting = context.WithCancel(context.Background())
	}
	if in.interrupted {
		in.stopWaiting()
	}
	return in.waits
}

// Crowded implements subs.Socket.
func (s *session) Crowded() bool { return s.conn.Crowded() }

// AwaitRoom implements subs.Socket.
func (s *session) AwaitRoom() bool {
	select {
	case <-s.conn.Room():
	case <-s.Context().Done():
	}
	return !s.closing() && (s.Context().Err() == nil || !s.Crowded())
}
