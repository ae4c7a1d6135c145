package conn

import (
	"math/rand/v2"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
)

const (
	// ageJitter is the part of the maximum age by which a socket may fall short of it.
	ageJitter = 0.2
	// maxPingsOwed keeps a client from saving up free pongs.
	maxPingsOwed = 4
)

var ping = frames.PingFrame()

// startHeartbeat needs s.mu.
func (s *socket) startHeartbeat() {
	s.ageShare = 1 - ageJitter*rand.Float32()
	nextPing := s.edge.Settings().Sockets.PingInterval
	s.timer = time.AfterFunc(s.untilDue(nextPing), func() { s.beat(&nextPing) })
}

// beat does whatever is due: a ping, or a close for silence or for age.
func (s *socket) beat(nextPing *time.Duration) {
	limits, age := &s.edge.Settings().Sockets, s.age()
	switch {
	case age >= s.idleAt(limits):
		s.close(frames.CloseIdle)
	case limits.MaxAge > 0 && age >= s.tooOldAt(limits):
		s.close(frames.CloseMaxAge)
	case age >= *nextPing:
		*nextPing = age + limits.PingInterval
		if s.pingsOwed.Load() < maxPingsOwed {
			s.pingsOwed.Add(1)
		}
		s.out.shrink()
		s.out.Put(ping)
		s.out.Flush()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closing.Load() {
		s.timer.Reset(s.untilDue(*nextPing))
	}
}

func (s *socket) untilDue(nextPing time.Duration) time.Duration {
	limits := &s.edge.Settings().Sockets
	due := min(nextPing, s.idleAt(limits))
	if limits.MaxAge > 0 {
		due = min(due, s.tooOldAt(limits))
	}
	return due - s.age()
}

func (s *socket) idleAt(limits *config.Sockets) time.Duration {
	return time.Duration(s.heard.Load()) + limits.IdleTimeout
}

func (s *socket) tooOldAt(limits *config.Sockets) time.Duration {
	return time.Duration(float64(limits.MaxAge) * float64(s.ageShare))
}

func (s *socket) hear() { s.heard.Store(int64(s.age())) }

// answersPing reports whether a pong was asked for. Only the reader calls it.
func (s *socket) answersPing() bool {
	if s.pingsOwed.Load() == 0 {
		return false
	}
	s.pingsOwed.Add(-1)
	return true
}
