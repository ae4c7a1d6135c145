package conn

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wsbroker/wsbroker/frames"
)

// A registry is the process's sessions, and its room for more.
type registry struct {
	open    prometheus.Gauge
	drained chan struct{} // closed when a drain has freed the last descriptor

	mu        sync.Mutex
	byAccount map[string][]*session // those that have not given back their slots
	// descriptors counts from the start of an admission to the close of its connection.
	descriptors, limit int
	draining           bool
}

// An entry is a session's place in the registry, whose mu guards it.
type entry struct {
	account string
	index   int
}

var refusedDraining = frames.Unavailable("this replica is draining")

func (r *registry) setLimit(limit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limit = limit
}

// reserve makes room for one more socket, until release.
func (r *registry) reserve() *frames.Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.draining:
		return refusedDraining
	case r.descriptors >= r.limit:
		return frames.Unavailable("this replica is full")
	}
	r.descriptors++
	return nil
}

func (r *registry) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.descriptors--
	if r.draining && r.descriptors == 0 {
		close(r.drained)
	}
}

func (r *registry) reserved() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.descriptors
}

// beginDrain must be called once.
func (r *registry) beginDrain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.draining = true
	if r.descriptors == 0 {
		close(r.drained)
	}
}

func (r *registry) isDraining() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.draining
}

func (r *registry) add(s *session, account string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.link(s, account)
	r.open.Inc()
}

func (r *registry) move(s *session, account string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unlink(s)
	r.link(s, account)
}

func (r *registry) remove(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unlink(s)
	r.open.Dec()
}

// link needs mu, as does unlink.
func (r *registry) link(s *session, account string) {
	s.entry = entry{account, len(r.byAccount[account])}
	r.byAccount[account] = append(r.byAccount[account], s)
}

func (r *registry) unlink(s *session) {
	siblings := r.byAccount[s.entry.account]
	last := len(siblings) - 1
	if last == 0 {
		delete(r.byAccount, s.entry.account)
		return
	}
	siblings[s.entry.index], siblings[last].entry.index = siblings[last], s.entry.index
	r.byAccount[s.entry.account] = slices.Delete(siblings, last, last+1)
}

func (r *registry) of(account string) []*session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.byAccount[account])
}

func (r *registry) all() []*session {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]*session, 0, r.descriptors)
	for _, sessions := range r.byAccount {
		all = append(all, sessions...)
	}
	return all
}
