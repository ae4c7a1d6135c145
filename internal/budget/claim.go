package budget

import (
	"slices"
	"time"
)

// How replicas share a budget:
//
// Each keeps a copy of every tally and tells the others of its debits. While a
// budget has plenty left, a replica may spend up to a small allowance that the
// others have not confirmed, since all the allowances together still fit. Past
// that, a debit is a claim: it stands only if it still fits once every peer
// has confirmed it. A peer's messages arrive in order, so by then all that the
// peer spent before it saw the claim has arrived. Claims that cross are ranked
// by a logical clock: the earlier ones stand, and the later ones are given back.

// A claim is one draw of a charge that is waiting for the peers.
type claim struct {
	rank  rank
	round uint64
	at    int64
	// windowEnd names the fixed window that was drawn on, which may end while the claim waits.
	windowEnd int64
	// room is what the budget had left after this draw. Debits that rank ahead come out of it.
	room float64
	// owed is the refill that debits which arrived late, or were made after this one, could count on.
	owed float64
}

// A rank orders claims. The zero rank, of a debit that cannot be given back, is ahead of all.
type rank struct {
	stamp   int64
	replica string
}

func (r rank) ahead(of rank) bool {
	return r.stamp < of.stamp || r.stamp == of.stamp && r.replica < of.replica
}

// announce tells the peers of draws that have just been debited, with their
// shards still locked. If the charge must wait, it returns a claim for each draw.
func (e *exchange) announce(draws []draw) []*claim {
	if e == nil || !slices.ContainsFunc(draws, func(d draw) bool { return d.tokens > 0 && d.key.shared() }) {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	waitsFor, confirmed := e.quorum()
	var stamp int64
	for i := range draws {
		d, t := &draws[i], &draws[i].tally
		if d.tokens == 0 || !d.key.shared() {
			continue
		}
		if t.round <= confirmed {
			t.unconfirmed = 0
		}
		t.unconfirmed, t.round = t.unconfirmed+d.tokens, e.round
		allowance := d.capacity / float64(2*(waitsFor+1))
		if waitsFor > 0 && (t.unconfirmed > allowance || t.used+allowance*float64(waitsFor) > d.capacity) {
			e.clock = max(e.clock+1, t.at)
			stamp = e.clock
		}
	}
	for i := range draws {
		if d := &draws[i]; d.tokens > 0 {
			e.enqueue(d, record{Tokens: d.tokens, Stamp: stamp})
		}
	}
	if stamp == 0 {
		return nil
	}
	claims := make([]*claim, len(draws))
	for i := range draws {
		d, s := &draws[i], &e.table.shards[draws[i].shard]
		claims[i] = &claim{rank{stamp, e.id}, e.round, d.tally.at, d.tally.windowEnd, d.capacity - d.tally.used, d.tally.owed()}
		if s.claims == nil {
			s.claims = map[key][]*claim{}
		}
		s.claims[d.key] = append(s.claims[d.key], claims[i])
	}
	e.hurry()
	return claims
}

// Pending is a charge that has been debited, and may yet be given back.
type Pending struct {
	meter  *Meter
	draws  []draw
	claims []*claim
	hold   *Hold
	// now is the caller's clock at the charge, and began is the real one.
	now, began time.Time
}

// Settle waits for the peers, until confirmTimeout after the charge began, then
// lets its claims stand or gives them all back. It must be called exactly once.
func (p *Pending) Settle() Result {
	p.meter.exchange.await(p.claims[0].round, confirmTimeout-time.Since(p.began))
	result := p.judge()
	if result.Refused() {
		p.hold.Release()
	} else {
		result.Hold = p.hold
	}
	return result
}

func (p *Pending) judge() Result {
	m, draws, claims := p.meter, p.draws, p.claims
	now := p.now.Add(time.Since(p.began))
	defer m.table.close(draws, m.table.open(draws, now.UnixNano()))
	lost := func(i int) bool { return draws[i].tokens > 0 && claims[i].room+claims[i].owed < -epsilon }
	stands := true
	for i := range draws {
		m.table.shards[draws[i].shard].dropClaim(draws[i].key, claims[i])
		stands = stands && !lost(i)
	}
	if stands {
		return tightest(draws)
	}
	var result Result
	for i := range draws {
		d := &draws[i]
		if d.window == 0 || d.tally.windowEnd == claims[i].windowEnd {
			m.giveBack(d)
		}
		if lost(i) {
			m.refuse(d, &result)
		}
	}
	return result
}

func (s *shard) dropClaim(k key, c *claim) {
	if rest := slices.DeleteFunc(s.claims[k], func(other *claim) bool { return other == c }); len(rest) > 0 {
		s.claims[k] = rest
	} else {
		delete(s.claims, k)
	}
}

// apply enters a peer's record, which is late by about that much.
func (t *table) apply(now time.Time, from string, r *record, late time.Duration) {
	s := &t.shards[t.shardOf(&r.key)]
	s.Lock()
	defer s.Unlock()
	d := draw{key: r.key}
	s.load(&d, now.UnixNano())
	defer s.store(&d)
	if r.Standing {
		s.setLevel(&d, from, r, now)
		return
	}
	held := &d.tally
	if r.Penalty > 0 {
		held.penaltyEnd = max(held.penaltyEnd, held.at+int64(r.Penalty-late))
	}
	if r.Rate == 0 && r.Tokens > 0 && r.For == "" {
		for _, c := range s.claims[r.key] {
			if c.windowEnd == r.WindowEnd && (rank{r.Stamp, from}).ahead(c.rank) {
				c.room -= r.Tokens
			}
		}
	}
	if r.Tokens == 0 || r.Rate == 0 && (r.WindowEnd <= held.at || held.used > 0 && r.WindowEnd < held.windowEnd) {
		return
	}
	if r.Tokens < 0 {
		held.used = max(0, held.used+r.Tokens)
		return
	}
	if r.Rate == 0 && r.WindowEnd > held.windowEnd {
		held.used = 0
	}
	held.rate, held.windowEnd = r.Rate, r.WindowEnd
	held.lag = max(held.lag, min(late, maxLag))
	// What is later than a tally can owe has partly been refilled already.
	tokens := max(0, r.Tokens-r.Rate*max(late-maxLag, 0).Seconds())
	if r.For != "" {
		held.used = max(held.used, tokens)
		return
	}
	held.used += tokens
	for _, c := range s.claims[r.key] {
		if r.Rate > 0 && (rank{r.Stamp, from}).ahead(c.rank) {
			c.room -= tokens
			c.owed = max(c.owed, held.owed()+held.rate*time.Duration(held.at-c.at).Seconds())
		}
	}
}
