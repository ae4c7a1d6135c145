// Package conn is a socket from admission to close: the client's address, the
// caps, the read loop, the outbox and the heartbeat. Start at admit.go.
//
// Lock order: a socket's subs.Set, then the hub's locks, then outbox.mu.
// Edge.mu is held with no other.
package conn

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/command"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/internal/metrics"
	"github.com/wsbroker/wsbroker/tokens"
)

// Parts is what an Edge is built from.
type Parts struct {
	Ledger    ledger.Ledger
	Directory *ledger.Directory
	Issuer    *tokens.Issuer
	Hub       *fanout.Hub
	Feed      *fanout.Feed
	Budgets   *budget.Meter
	Commands  *command.Forwarder
	Metrics   *metrics.Metrics
	Log       zerolog.Logger
}

// An Edge is the handler of GET /ws, and owns the sockets that it admits.
type Edge struct {
	parts    Parts
	noisy    zerolog.Logger // for whatever a client can cause at will
	settings atomic.Pointer[config.Config]
	attempts throttle
	refusals refusalLog

	mu       sync.Mutex
	accounts map[string][]*socket // the sockets that have not begun to close
	// descriptors counts from the start of an admission to the close of its connection.
	descriptors    int
	maxDescriptors int
	draining       bool
	drained        chan struct{}
}

// NewEdge makes an Edge that follows changes to keys, tiers and bans.
func NewEdge(cfg *config.Config, parts Parts) *Edge {
	e := &Edge{
		parts:    parts,
		noisy:    parts.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: 5 * time.Second}),
		accounts: make(map[string][]*socket),
		drained:  make(chan struct{}),
	}
	e.Configure(cfg)
	parts.Directory.OnChange(func(account string) {
		for _, s := range e.socketsOf(account) {
			s.review()
		}
	})
	parts.Directory.OnIPBan(func(banned netip.Prefix) { e.CloseRange(banned) })
	return e
}

// Configure applies new settings to admissions and to the open sockets.
func (e *Edge) Configure(cfg *config.Config) {
	e.settings.Store(cfg)
	limit := cfg.Sockets.Max
	if limit == 0 {
		// The rest is for listeners, NATS, files, and connections that have not yet upgraded.
		descriptors := descriptorLimit()
		limit = descriptors - min(descriptors/4, max(256, descriptors/50))
	}
	e.parts.Metrics.SocketsMax.Set(float64(limit))
	e.mu.Lock()
	e.maxDescriptors = limit
	e.mu.Unlock()
	for _, s := range e.allSockets() {
		s.review()
	}
}

// Settings returns the settings in force.
func (e *Edge) Settings() *config.Config { return e.settings.Load() }

// takeDescriptor makes room for one more socket in this process.
func (e *Edge) takeDescriptor() *frames.Refusal {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.draining:
		return frames.Unavailable("this replica is draining")
	case e.descriptors >= e.maxDescriptors:
		return frames.Unavailable("this replica is full")
	}
	e.descriptors++
	return nil
}

func (e *Edge) returnDescriptor() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.descriptors--; e.draining && e.descriptors == 0 {
		close(e.drained)
	}
}

// register reports false if a drain began during the socket's admission, and so will not find it.
func (e *Edge) register(s *socket) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	siblings := e.accounts[s.grant.Account]
	s.place, e.accounts[s.grant.Account] = len(siblings), append(siblings, s)
	e.parts.Metrics.Sockets.Inc()
	return !e.draining
}

func (e *Edge) unregister(s *socket) {
	e.mu.Lock()
	defer e.mu.Unlock()
	siblings := e.accounts[s.grant.Account]
	last := len(siblings) - 1
	siblings[s.place], siblings[last].place = siblings[last], s.place
	if e.accounts[s.grant.Account] = slices.Delete(siblings, last, last+1); last == 0 {
		delete(e.accounts, s.grant.Account)
	}
	e.parts.Metrics.Sockets.Dec()
}

func (e *Edge) socketsOf(account string) []*socket {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.accounts[account])
}

func (e *Edge) allSockets() []*socket {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make([]*socket, 0, e.descriptors)
	for _, sockets := range e.accounts {
		all = append(all, sockets...)
	}
	return all
}
