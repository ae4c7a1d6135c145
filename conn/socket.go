package conn

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/internal/policy"
	"github.com/wsbroker/wsbroker/subs"
	"github.com/wsbroker/wsbroker/tokens"
)

// A socket has one goroutine, which reads, and one timer. Sweepers write to it.
type socket struct {
	// Fixed once the socket is open.
	edge    *Edge
	id      string
	ctx     context.Context
	cancel  context.CancelFunc
	address Address
	grant   tokens.Grant
	opened  time.Time
	// ageShare is the part of the maximum age that this socket lives, so that those which came together go apart.
	ageShare float32
	subs     *subs.Set

	place int // among its account's sockets; guarded by Edge.mu

	out       outbox
	tier      atomic.Pointer[policy.Tier]
	heard     atomic.Int64 // the socket's age at its last sign of life
	pingsOwed atomic.Int32 // heartbeats whose pong is free
	closing   atomic.Bool
	notices   atomic.Bool

	// Owned by the reader.
	firstByte [1]byte
	meter     frames.Meter
	doomed    bool // the input has earned a close, which must not wait for answers to be read
	restored  int
	spending  *spending
	paused    time.Duration // spent on requests, and not reading

	mu     sync.Mutex // guards timer, and holds back a close while the socket opens
	timer  *time.Timer
	hungUp bool
}

func (s *socket) age() time.Duration { return time.Since(s.opened) }

func (s *socket) anonymous() bool { return strings.HasPrefix(s.grant.Account, anonymousPrefix) }

// open sends the 101 and starts the socket, which now owns the connection, the seat and the descriptor.
func (s *socket) open(connection net.Conn, seat ledger.Seat, accepted, early []byte) {
	e := s.edge
	s.mu.Lock()
	s.opened = time.Now()
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.tier.Store(s.chooseTier(e.Settings()))
	s.out.init(s, connection)
	s.out.Put(accepted)
	s.subs = subs.NewSet(s.grant.Account, seat, e.parts.Hub, e.parts.Feed, &s.out)
	s.startHeartbeat()
	welcome := e.register(s)
	evicted := s.closing.Load()
	s.mu.Unlock()

	if evicted {
		go s.finish(frames.CloseSlotTaken)
	}
	if !welcome {
		s.close(frames.CloseDraining)
	}
	s.review() // after register, so that no ban or tier change can fall between the two
	e.parts.Metrics.Admissions.Inc()
	e.noisy.Debug().Str("account", s.grant.Account).Stringer("ip", s.address).Msg("socket opened")
	s.out.Flush()
	if len(early) > 0 {
		go s.serve(bytes.Clone(early))
	} else {
		go s.await()
	}
}

func (s *socket) chooseTier(cfg *config.Config) *policy.Tier {
	return cfg.FirstTier(s.edge.parts.Directory.Tier(s.grant.Account), s.grant.Tier)
}

// review applies the account's current tier, and ends the socket if its account is banned or its key is gone.
func (s *socket) review() {
	s.mu.Lock() // of two reviews at once, the later must not be overwritten by the earlier
	s.tier.Store(s.chooseTier(s.edge.Settings()))
	s.mu.Unlock()

	directory := s.edge.parts.Directory
	_, banned := directory.Banned(s.grant.Account, time.Now())
	if _, keyExists := directory.Key(s.grant.KeyID); banned || s.grant.KeyID != "" && !keyExists {
		s.close(frames.CloseRevoked)
	}
}

// close starts to end the socket, and does not wait. The first reason wins.
func (s *socket) close(reason frames.Close) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The ledger can evict a socket that is seated but not yet open. Then open finishes it.
	if s.closing.CompareAndSwap(false, true) && s.subs != nil {
		go s.finish(reason)
	}
}

// finish frees the slots, and only then sends the close frame: a client that
// reconnects on reading it finds room. The reader hangs up once the peer has,
// and the timer does if the peer will not.
func (s *socket) finish(reason frames.Close) {
	e := s.edge
	s.cancel()
	timeout := e.Settings().Sockets.CloseTimeout
	s.hangUpWithin(timeout)
	// A slow ledger must not use up the time that the close frame needs.
	overdue := time.AfterFunc(timeout/2, func() { s.out.end(reason.Frame()) })
	defer overdue.Stop()
	e.parts.Metrics.Closes.WithLabelValues(reason.Reason).Inc()
	if reason == frames.CloseFlood || reason == frames.CloseSlow {
		e.refusals.add(s.address, s.grant.Account, frames.Code(reason.Reason), "closed the socket with 1008")
		e.noisy.Info().Str("account", s.grant.Account).Stringer("ip", s.address).Str("reason", reason.Reason).Msg("closed a socket")
	} else {
		e.noisy.Debug().Str("account", s.grant.Account).Str("reason", reason.Reason).Msg("socket closed")
	}
	s.subs.Close()
	e.unregister(s)
	if reason == frames.CloseLost {
		s.hangUp()
	}
	s.out.end(reason.Frame())
}

func (s *socket) hangUpWithin(timeout time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer.Stop(); !s.hungUp {
		s.timer = time.AfterFunc(timeout, s.hangUp)
	}
}

// hangUp frees the descriptor, which ends any read or write in progress. The socket must be closing.
func (s *socket) hangUp() {
	s.mu.Lock()
	first := !s.hungUp
	s.hungUp = true
	s.timer.Stop()
	s.mu.Unlock()
	if first {
		s.out.link.close()
		s.edge.returnDescriptor()
	}
}
