package budget

import (
	"math"
	"time"
)

// A peer is another replica, as its messages show it.
type peer struct {
	heard time.Time
	// offset is the least seen of our clock at arrival minus its clock at sending.
	offset time.Duration
	// seen is its latest round, and confirmed is the latest of ours that it has applied.
	seen, confirmed uint64
	// owes is the round that it must confirm before claims wait for it, at first or again.
	owes uint64
}

func (p *peer) keepsUp() bool { return p.confirmed >= p.owes }

// observe notes a message's arrival. The offset may rise by 1% of the time
// that passes, and so follows clocks that drift or are set.
func (p *peer) observe(now time.Time, sent int64) {
	offset := time.Duration(now.UnixNano() - sent)
	if !p.heard.IsZero() {
		offset = min(offset, p.offset+now.Sub(p.heard)/100)
	}
	p.heard, p.offset = now, offset
}

// skew is the part of the offset that is put down to the peer's clock, and not
// to the network. Timestamps cannot tell the two apart, so it errs towards
// delay, which favours the client.
func (p *peer) skew() time.Duration {
	return p.offset - min(max(p.offset, 0), maxLag/2) - minLag
}

// quorum returns how many peers a claim waits for, and the last round that they have all confirmed.
func (e *exchange) quorum() (peers int, confirmed uint64) {
	confirmed = math.MaxUint64
	for _, p := range e.peers {
		if p.keepsUp() {
			peers, confirmed = peers+1, min(confirmed, p.confirmed)
		}
	}
	return peers, confirmed
}

// await returns when the peers have confirmed a round. Those that have not
// within patience are not waited for again until they have.
func (e *exchange) await(round uint64, patience time.Duration) {
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	e.mu.Lock()
	defer e.mu.Unlock()
	for {
		if _, confirmed := e.quorum(); confirmed >= round {
			return
		}
		progress := e.progress
		e.mu.Unlock()
		select {
		case <-progress:
			e.mu.Lock()
		case <-timeout.C:
			e.mu.Lock()
			for _, p := range e.peers {
				p.owes = max(p.owes, round)
			}
			e.wakeClaims()
		}
	}
}

func (e *exchange) wakeClaims() {
	close(e.progress)
	e.progress = make(chan struct{})
}

func (e *exchange) hasPeer(id string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.peers[id] != nil
}

// Peers returns how many other replicas are keeping up with this one's budgets.
func (m *Meter) Peers() int {
	if m.exchange == nil {
		return 0
	}
	m.exchange.mu.Lock()
	defer m.exchange.mu.Unlock()
	peers, _ := m.exchange.quorum()
	return peers
}
