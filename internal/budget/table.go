package budget

import (
	"hash/maphash"
	"maps"
	"math/bits"
	"sync"
	"time"
)

// shardCount lets a set of shards be one uint64.
const shardCount = 64

// A table holds the tallies that are not idle.
type table struct {
	seed   maphash.Seed
	shards [shardCount]shard
}

type shard struct {
	sync.Mutex
	tallies map[key]*tally
	// peak is the most tallies that the map has held. Go's maps do not shrink.
	peak int
	// claims are the charges on this shard that are waiting for other replicas.
	claims map[key][]*claim
	// standing lists the tallies of standing budgets, and levels what each other replica holds of them.
	standing map[key]bool
	levels   map[key]map[string]level
}

func (t *table) shardOf(k *key) uint8 {
	return uint8(maphash.String(t.seed, k.Owner) % shardCount)
}

// open locks the draws' shards, lowest first, and loads their tallies as of now.
// It returns the set to pass to close.
func (t *table) open(draws []draw, now int64) (locked uint64) {
	for i := range draws {
		draws[i].shard = t.shardOf(&draws[i].key)
		locked |= 1 << draws[i].shard
	}
	for rest := locked; rest != 0; rest &= rest - 1 {
		t.shards[bits.TrailingZeros64(rest)].Lock()
	}
	for i := range draws {
		d := &draws[i]
		t.shards[d.shard].load(d, now)
		d.tally.adopt(&d.size)
		if d.key.Standing {
			d.tally.windowEnd = never
		}
	}
	return locked
}

// close stores the draws' tallies and unlocks their shards.
func (t *table) close(draws []draw, locked uint64) {
	for i := range draws {
		t.shards[draws[i].shard].store(&draws[i])
	}
	for ; locked != 0; locked &= locked - 1 {
		t.shards[bits.TrailingZeros64(locked)].Unlock()
	}
}

func (s *shard) load(d *draw, now int64) {
	if d.held, d.tally = s.tallies[d.key], (tally{}); d.held != nil {
		d.tally = *d.held
	}
	d.tally.advance(now)
}

func (s *shard) store(d *draw) {
	if d.held != nil {
		*d.held = d.tally
	} else if !d.tally.idle() {
		if s.tallies == nil {
			s.tallies, s.standing = map[key]*tally{}, map[key]bool{}
		}
		s.tallies[d.key] = new(d.tally)
		s.peak = max(s.peak, len(s.tallies))
		if d.key.Standing {
			s.standing[d.key] = true
		}
	}
}

// forget drops the tallies that are full again, and returns how many remain.
func (t *table) forget(now time.Time, present func(replica string) bool) (held int) {
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		s.dropLevels(now, present)
		maps.DeleteFunc(s.tallies, func(_ key, held *tally) bool {
			t := *held
			t.advance(max(now.UnixNano(), t.at))
			return t.idle()
		})
		maps.DeleteFunc(s.standing, func(k key, _ bool) bool { return s.tallies[k] == nil })
		if len(s.tallies) < s.peak/4 {
			s.tallies, s.standing = maps.Collect(maps.All(s.tallies)), maps.Collect(maps.All(s.standing))
			s.peak = len(s.tallies)
		}
		held += len(s.tallies)
		s.Unlock()
	}
	return held
}
