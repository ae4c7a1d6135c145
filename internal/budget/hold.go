package budget

import (
	"crypto/rand"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// A standing budget bounds what is held at once, such as calls in flight. Its tally
// never refills: tokens come back when their holder releases them.
//
// Replicas take from it by the same allowances and claims as from any budget. But a
// lost release would never be made good, so each record carries all that its replica
// holds, is repeated while that is not zero, and lapses when it is not heard again.

const (
	// never ends the window of a standing budget's tally.
	never = math.MaxInt64
	// holdRetry is the wait that is advised when a standing budget is full. Nobody knows the real one.
	holdRetry = time.Second

	levelRefresh = 10 * time.Second
	levelLease   = 3 * levelRefresh
)

// A Hold is what one holder has taken from standing budgets. A nil Hold has nothing.
type Hold struct {
	meter *Meter

	mu     sync.Mutex // taken before any shard
	tokens map[key]float64
}

// holdOf returns what draws have just taken from standing budgets.
func (m *Meter) holdOf(draws []draw) (hold *Hold) {
	for i := range draws {
		if d := &draws[i]; d.key.Standing && d.tokens > 0 {
			if hold == nil {
				hold = &Hold{meter: m, tokens: map[key]float64{}}
			}
			hold.tokens[d.key] = d.tokens
		}
	}
	return hold
}

// Release gives everything back. Further calls do nothing.
func (h *Hold) Release() {
	if h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.trim(0)
	}
}

// trim gives back all but keep of each budget. The caller holds mu.
func (h *Hold) trim(keep float64) {
	for k, held := range h.tokens {
		if held <= keep {
			continue
		}
		h.meter.release(k, held-keep)
		if h.tokens[k] = keep; keep == 0 {
			delete(h.tokens, k)
		}
	}
}

func (m *Meter) release(k key, tokens float64) {
	s := &m.table.shards[m.table.shardOf(&k)]
	s.Lock()
	defer s.Unlock()
	t := s.tallies[k] // A tally with something held is never forgotten.
	t.used, t.own = t.used-tokens, t.own-tokens
	m.exchange.report(&draw{key: k, tally: *t}, record{})
	// The holder may take the room on another replica as soon as it is told.
	m.exchange.sendNow(&k)
}

// leases are the holds of callers outside the process, which may never come back to release them.
type leases struct {
	mu   sync.Mutex
	byID map[string]lease
}

type lease struct {
	hold   *Hold
	expiry *time.Timer
}

// Lease keeps a hold for at most that long, and returns the ID that EndLease takes.
func (m *Meter) Lease(hold *Hold, most time.Duration) (id string) {
	id = "hld_" + rand.Text()
	m.leases.mu.Lock()
	defer m.leases.mu.Unlock()
	m.leases.byID[id] = lease{hold, time.AfterFunc(most, func() { m.leases.end(id) })}
	return id
}

// EndLease releases a lease, whichever replica gave it. One that has ended is ignored.
func (m *Meter) EndLease(id string) {
	if !m.leases.end(id) {
		m.exchange.endLease(id)
	}
}

func (l *leases) end(id string) (found bool) {
	l.mu.Lock()
	ended, found := l.byID[id]
	delete(l.byID, id)
	l.mu.Unlock()
	if found {
		ended.expiry.Stop()
		ended.hold.Release()
	}
	return found
}

// A level is what another replica holds of a standing budget.
type level struct {
	tokens float64
	heard  time.Time
}

// setLevel enters what a peer now holds in a loaded tally, and counts a rise against the claims that it ranks ahead of.
func (s *shard) setLevel(d *draw, from string, r *record, now time.Time) {
	if s.levels == nil {
		s.levels = map[key]map[string]level{}
	}
	if s.levels[r.key] == nil {
		s.levels[r.key] = map[string]level{}
	}
	rise := r.Level - s.levels[r.key][from].tokens
	s.levels[r.key][from] = level{r.Level, now}
	d.tally.used, d.tally.windowEnd = d.tally.used+rise, never
	for _, c := range s.claims[r.key] {
		if rise > 0 && (rank{r.Stamp, from}).ahead(c.rank) {
			c.room -= rise
		}
	}
}

// dropLevels frees what is held by replicas that are gone, or have stopped saying so.
func (s *shard) dropLevels(now time.Time, present func(replica string) bool) {
	for k, levels := range s.levels {
		maps.DeleteFunc(levels, func(replica string, l level) bool {
			if l.tokens == 0 {
				return true
			}
			lapsed := !present(replica) || now.Sub(l.heard) > levelLease
			if lapsed {
				s.tallies[k].used -= l.tokens
			}
			return lapsed
		})
		if len(levels) == 0 {
			delete(s.levels, k)
		}
	}
}

// repeatLevels queues what this replica holds of the shard's standing budgets, and returns how many those are.
func (e *exchange) repeatLevels(s *shard) (records int) {
	s.Lock()
	defer s.Unlock()
	for k := range s.standing {
		if t := s.tallies[k]; t.own > 0 {
			e.report(&draw{key: k, tally: *t}, record{})
			records++
		}
	}
	return records
}

// redundant reports a budget that a lone account cannot reach, since the ledger holds it to its own ceiling.
func redundant(b *policy.Budget, k *key) bool {
	return b.FromTier && k.Scope == policy.ScopeAccount
}
