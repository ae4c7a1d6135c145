package budget

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	formatVersion = 1

	// confirmTimeout is the longest that a charge waits, once, for a replica that has gone quiet.
	confirmTimeout = 250 * time.Millisecond
	// linger gathers the debits that nobody is waiting on into one message.
	linger    = 10 * time.Millisecond
	heartbeat = 500 * time.Millisecond
	peerLease = 3 * time.Second

	// The least and the most lateness of a peer's debit that a bucket makes up for.
	minLag = 10 * time.Millisecond
	maxLag = 500 * time.Millisecond

	recordsPerMessage = 1000
	maxQueued         = 100_000
	maxEnded          = 512
	maxPeers          = 256
)

// A Link carries a replica's messages to all the others, in order, or loses them.
type Link interface {
	Send(data []byte) error
	// Listen calls receive, from one goroutine, until stop is called.
	Listen(receive func(data []byte)) (stop func(), err error)
}

// A message is a replica's debits. The last message of a round has its number, and confirms the peers' rounds.
type message struct {
	Version  int               `json:"v"`
	From     string            `json:"from"`
	Sent     int64             `json:"sent"`
	Records  []record          `json:"records,omitempty"`
	Round    uint64            `json:"round,omitempty"`
	Confirms map[string]uint64 `json:"confirms,omitempty"`
	// Ended names leases, given by some other replica, that this one was told to end.
	Ended []string `json:"ended,omitempty"`
	// Urgent asks for confirmation without lingering.
	Urgent  bool `json:"urgent,omitempty"`
	Leaving bool `json:"leaving,omitempty"`
}

// A record is a change to one tally. It brings the tally's rate or window, so
// that it can be applied by a replica whose policy differs, as in a rolling change.
type record struct {
	key
	At        int64   `json:"at"`
	Rate      float64 `json:"r,omitempty"`
	WindowEnd int64   `json:"w,omitempty"`
	// Tokens is negative for a claim that is given back.
	Tokens  float64       `json:"n,omitempty"`
	Stamp   int64         `json:"stamp,omitempty"`
	Penalty time.Duration `json:"penalty,omitempty"`
	// For names a replica that has just joined. Tokens is then all that the tally holds.
	For string `json:"for,omitempty"`
	// Level is all that the sender holds of a standing budget. Such a record has no
	// Tokens, so a replica that predates standing budgets passes over it.
	Level float64 `json:"level,omitempty"`
}

// An exchange keeps a table in step with the other replicas'. A nil exchange has no peers.
type exchange struct {
	id     string
	table  *table
	leases *leases
	link   Link

	wake, urge chan struct{}
	joined     chan string
	done       chan struct{}

	mu       sync.Mutex
	peers    map[string]*peer
	queue    []record
	ended    []string
	round    uint64 // the round that the queue will be sent in
	urgent   bool
	clock    int64
	progress chan struct{} // closed and replaced when claims should look again
}

// Share makes the meter share its budgets with the other meters on link, all but
// those per socket and per process. Call it before the meter's first use.
func (m *Meter) Share(link Link) (stop func(), err error) {
	e := &exchange{
		id: rand.Text()[:12], table: &m.table, leases: &m.leases, link: link,
		wake: make(chan struct{}, 1), urge: make(chan struct{}, 1), joined: make(chan string, maxPeers), done: make(chan struct{}),
		peers: map[string]*peer{}, round: 1, progress: make(chan struct{}),
	}
	stopListening, err := link.Listen(e.receive)
	if err != nil {
		return nil, err
	}
	m.exchange = e
	var running sync.WaitGroup
	running.Go(e.sendRounds)
	running.Go(e.briefPeers)
	return sync.OnceFunc(func() {
		stopListening()
		close(e.done)
		running.Wait()
		e.flush(true)
	}), nil
}

// report queues a record that nobody waits on. The draw's shard is locked.
func (e *exchange) report(d *draw, r record) {
	if e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.enqueue(d, r)
	}
}

func (e *exchange) enqueue(d *draw, r record) {
	if d.key.shared() && len(e.peers) > 0 && len(e.queue) < maxQueued {
		r.key, r.At, r.Rate, r.WindowEnd = d.key, d.tally.at, d.tally.rate, d.tally.windowEnd
		if d.key.Standing {
			r.Tokens, r.WindowEnd, r.Level = 0, 0, d.tally.own
		}
		e.queue = append(e.queue, r)
		signal(e.wake)
	}
}

// sendNow sends the queue without lingering, if it may hold a record of k.
func (e *exchange) sendNow(k *key) {
	if e != nil && k.shared() {
		signal(e.urge)
	}
}

// endLease asks the replica that gave a lease to end it.
func (e *exchange) endLease(id string) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.ended) < maxEnded {
		e.ended = append(e.ended, id)
		signal(e.urge)
	}
}

// hurry sends the queue now, and asks the peers to answer at once.
func (e *exchange) hurry() {
	e.urgent = true
	signal(e.urge)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (e *exchange) sendRounds() {
	next := time.NewTimer(0)
	defer next.Stop()
	for wake := e.wake; ; {
		select {
		case <-e.done:
			return
		case <-wake:
			wake = nil
			next.Reset(linger)
			continue
		case <-e.urge:
		case <-next.C:
		}
		e.flush(false)
		wake = e.wake
		next.Reset(heartbeat)
	}
}

// flush sends one round.
func (e *exchange) flush(leaving bool) {
	e.mu.Lock()
	maps.DeleteFunc(e.peers, func(_ string, p *peer) bool { return time.Since(p.heard) > peerLease })
	last := message{Records: e.queue, Round: e.round, Confirms: map[string]uint64{}, Ended: e.ended, Urgent: e.urgent, Leaving: leaving}
	for id, p := range e.peers {
		last.Confirms[id] = p.seen
	}
	e.queue, e.ended, e.urgent = nil, nil, false
	e.round++
	e.mu.Unlock()

	if !e.send(last) || leaving {
		// Cut off, the replica meters alone. Its peers join afresh when they are heard again.
		e.mu.Lock()
		clear(e.peers)
		e.wakeClaims()
		e.mu.Unlock()
	}
}

// send halves a message until its parts fit the link. Only the last part ends the round.
func (e *exchange) send(m message) bool {
	if len(m.Records) <= recordsPerMessage {
		m.Version, m.From, m.Sent = formatVersion, e.id, time.Now().UnixNano()
		data, err := json.Marshal(m)
		if err == nil {
			err = e.link.Send(data)
		}
		if !errors.Is(err, nats.ErrMaxPayload) || len(m.Records) < 2 {
			return err == nil
		}
	}
	half := len(m.Records) / 2
	first := message{Records: m.Records[:half]}
	m.Records = m.Records[half:]
	return e.send(first) && e.send(m)
}

func (e *exchange) receive(data []byte) {
	var m message
	if json.Unmarshal(data, &m) != nil || m.Version != formatVersion || m.From == e.id {
		return
	}
	now := time.Now()
	p, skew := e.greet(now, &m)
	if p == nil {
		return
	}
	for i := range m.Records {
		if r := &m.Records[i]; r.shared() && r.Rate >= 0 && r.Level >= 0 && (r.For == "" || r.For == e.id) {
			e.table.apply(now, m.From, r, max(time.Duration(now.UnixNano()-r.At)-skew, 0))
		}
	}

	for _, id := range m.Ended {
		e.leases.end(id)
	}

	// Only now may the round be confirmed: a debit made from here on has seen its records.
	e.mu.Lock()
	defer e.mu.Unlock()
	p.seen, p.confirmed = max(p.seen, m.Round), max(p.confirmed, m.Confirms[e.id])
	switch {
	case m.Leaving:
		delete(e.peers, m.From)
	case m.Urgent:
		signal(e.urge)
	case len(m.Records) > 0:
		signal(e.wake)
	}
	e.wakeClaims()
}

// greet finds or admits a message's sender, and moves the logical clock past its claims.
func (e *exchange) greet(now time.Time, m *message) (*peer, time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peers[m.From]
	if p == nil {
		if len(e.peers) >= maxPeers {
			return nil, 0
		}
		p = &peer{owes: e.round}
		e.peers[m.From] = p
		e.hurry()
		select {
		case e.joined <- m.From:
		default:
		}
	}
	p.observe(now, m.Sent)
	for i := range m.Records {
		e.clock = max(e.clock, m.Records[i].Stamp)
	}
	return p, p.skew()
}

// briefPeers sends each replica that joins, or returns, what has been spent, and
// repeats to all what this one holds.
func (e *exchange) briefPeers() {
	refresh := time.NewTicker(levelRefresh)
	defer refresh.Stop()
	for {
		select {
		case <-e.done:
			return
		case id := <-e.joined:
			e.eachShard(func(s *shard) int { return e.brief(id, s) })
		case <-refresh.C:
			e.eachShard(e.repeatLevels)
		}
	}
}

// eachShard pauses after a shard that queued records, so that claims are not held up behind them all.
func (e *exchange) eachShard(queue func(*shard) (records int)) {
	for i := range e.table.shards {
		if queue(&e.table.shards[i]) == 0 {
			continue
		}
		select {
		case <-e.done:
			return
		case <-time.After(linger):
		}
	}
}

func (e *exchange) brief(id string, s *shard) (records int) {
	s.Lock()
	defer s.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now().UnixNano()
	for k := range s.tallies {
		d := draw{key: k}
		s.load(&d, now)
		// A bucket that is full within a second is not worth the risk of counting a debit twice.
		if t := &d.tally; k.Standing && t.own > 0 || !k.Standing && (t.used > t.rate || t.penaltyEnd > now) {
			e.enqueue(&d, record{For: id, Tokens: t.used, Penalty: time.Duration(max(t.penaltyEnd-now, 0))})
			records++
		}
	}
	return records
}
