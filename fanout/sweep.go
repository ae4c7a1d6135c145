package fanout

import (
	"sync"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// A shard is a share of the sockets and the one goroutine that writes to them.
// There is no flush timer: a sweep starts when there is work, and whatever
// arrives during it makes the next one's batches longer.
type shard struct {
	hub  *Hub
	wake chan struct{}

	// Guarded by Hub.mu. Batches are numbered, and queue holds those just below nextID.
	queue  []batch
	nextID uint64

	mu sync.Mutex // guards the shard's subscriptions and receivers

	// Owned by the sweeper, and reused so that a sweep allocates nothing.
	taken []batch
	dirty []*Receiver
}

// A lane is a stream's subscribers within one shard.
type lane struct {
	shard  *shard
	stream *stream
	// subscriptions changes under both shard.mu and Hub.mu, so either is enough to read it.
	subscriptions []*Subscription
	// Guarded by Hub.mu.
	openID     uint64 // the batch that may still grow
	deliveries uint64 // events times subscribers
}

// A batch is a run of one stream's events or, with none, an out_of_sync frame.
type batch struct {
	id         uint64
	lane       *lane
	frames     []byte
	events     int
	newestSize int    // of the last frame
	last       uint64 // the stream's head after the batch
	arrived    time.Duration
	state      bool
	skipsStart bool // the stream's first known event, and not number 1
}

// enqueue costs the same for one subscriber as for ten thousand. The caller holds Hub.mu.
func (l *lane) enqueue(next batch) {
	s := l.shard
	l.deliveries += uint64(next.events * len(l.subscriptions))
	if open := l.open(); open != nil && next.events > 0 {
		if merged, ok := frames.Merge(open.frames, next.frames); ok {
			open.frames, open.newestSize, open.last = merged, next.newestSize, next.last
			open.events += next.events
			return
		}
	}
	next.id, next.lane = s.nextID, l
	l.openID = s.nextID
	s.nextID++
	s.queue = append(s.queue, next)
	signal(s.wake)
}

// open returns the lane's batch that the sweeper has not yet taken, if it may grow.
func (l *lane) open() *batch {
	s := l.shard
	back := s.nextID - l.openID
	if l.openID == 0 || back > uint64(len(s.queue)) {
		return nil
	}
	// Growing an earlier batch would let an event overtake one on another of its account's channels.
	if l.stream.key.Account != "" && back > 1 {
		return nil
	}
	return &s.queue[len(s.queue)-int(back)]
}

func (s *shard) run() {
	for {
		select {
		case <-s.hub.stop:
			return
		case <-s.wake:
			s.sweep()
		}
	}
}

// sweep hands every queued batch to its subscribers, then writes to each socket once.
func (s *shard) sweep() {
	s.hub.mu.Lock()
	s.taken, s.queue = s.queue, s.taken[:0]
	s.hub.mu.Unlock()
	if len(s.taken) == 0 {
		return
	}

	deliveries := 0
	for i := range s.taken {
		deliveries += s.offer(&s.taken[i])
	}
	s.hub.metrics.Deliveries.Add(float64(deliveries))
	for _, r := range s.dirty {
		r.dirty = false
		r.sink.Flush()
	}
	s.hub.metrics.DeliveryLag.Observe((s.hub.now() - s.taken[0].arrived).Seconds())

	clear(s.taken)
	clear(s.dirty)
	s.dirty = s.dirty[:0]
}

func (s *shard) offer(b *batch) (deliveries int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range b.lane.subscriptions {
		if b.id < sub.firstID {
			continue
		}
		r := sub.receiver
		if sub.expectsStart && b.skipsStart {
			s.hub.countGap(gapStaleCursor)
			r.sink.Put(frames.OutOfSync(b.lane.stream.key.Topic, 0))
		}
		sub.last, sub.expectsStart = b.last, false
		if sub.lag == nil && r.sink.Offer(b.frames) {
			deliveries += b.events
		} else {
			sub.fallBehind(b)
		}
		if !r.dirty {
			r.dirty = true
			s.dirty = append(s.dirty, r)
		}
	}
	return deliveries
}
