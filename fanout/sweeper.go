package fanout

import (
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// A Batch flushes sinks in the order in which they were added, and may write to many with one system call.
type Batch interface {
	Add(Sink)
	// Flush returns when every sink that was added has been flushed.
	Flush()
	Close()
}

type oneByOne struct{}

func (oneByOne) Add(sink Sink) { sink.Flush() }
func (oneByOne) Flush()        {}
func (oneByOne) Close()        {}

// A sweeper is a share of the sockets and the one goroutine that writes to them.
// There is no flush timer: a sweep starts when there is work, and whatever
// arrives during it makes the next one's batches longer.
type sweeper struct {
	hub  *Hub
	wake chan struct{}

	queueMu sync.Mutex // guards the next two, and each lane's openID
	// Batches are numbered, and queue holds those just below nextID.
	queue  []batch
	nextID uint64
	// backlog is the bytes in the queue.
	backlog atomic.Int64

	mu sync.Mutex // guards the sweeper's receivers and their subscriptions

	// Owned by the goroutine. The slices are reused, so that a sweep allocates nothing.
	taken []batch
	dirty []*Receiver
	// turn is where among its sockets the last sweep began, as a fraction of 2^64.
	turn uint64
}

// A lane is the subscribers of one view that share a sweeper and a form.
type lane struct {
	sweeper *sweeper
	view    *view
	form    form
	// subscriptions changes under both sweeper.mu and shard.mu, so either is enough to read it.
	subscriptions []*subscription
	openID        uint64 // the batch that may still grow
	deliveries    uint64 // events times subscribers; guarded by shard.mu
}

// A batch is a run of one view's events or, with none, an out_of_sync frame.
type batch struct {
	lane    *lane
	frames  []byte
	events  int
	last    uint64 // a subscriber's cursor after the batch
	arrived time.Duration
	notices uint32 // the stream's count, as of the batch
	// skipsStart marks the stream's first known event, if that is not number 1.
	skipsStart bool
	// repeats marks a value that may be sent again under its number. A subscriber whose cursor is that number skips it.
	repeats bool
}

const batchOverhead = 128

func newSweeper(h *Hub) *sweeper {
	return &sweeper{hub: h, wake: make(chan struct{}, 1), nextID: 1, turn: rand.Uint64()}
}

// enqueue needs shard.mu.
func (l *lane) enqueue(next batch) {
	s := l.sweeper
	l.deliveries += uint64(next.events * len(l.subscriptions))
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	s.backlog.Add(int64(len(next.frames) + batchOverhead))
	if open := l.open(); open != nil && next.events > 0 && !next.repeats && !open.repeats {
		if merged, ok := frames.Merge(open.frames, next.frames); ok {
			open.frames, open.last = merged, next.last
			open.events += next.events
			return
		}
	}
	next.lane, l.openID = l, s.nextID
	s.nextID++
	if s.queue = append(s.queue, next); len(s.queue) == 1 {
		signal(s.wake)
	}
}

// open returns the lane's batch that the sweeper has not yet taken, if it may grow.
func (l *lane) open() *batch {
	s := l.sweeper
	back := s.nextID - l.openID
	if l.openID == 0 || back > uint64(len(s.queue)) {
		return nil
	}
	// Growing an earlier batch would let an event overtake one on another of its account's channels.
	if back > 1 && l.view.stream.key.Account != "" {
		return nil
	}
	return &s.queue[len(s.queue)-int(back)]
}

// cut closes the lane's open batch, and returns an ID that is above those of all queued batches.
func (l *lane) cut() uint64 {
	l.sweeper.queueMu.Lock()
	defer l.sweeper.queueMu.Unlock()
	l.openID = 0
	return l.sweeper.nextID
}

func (s *sweeper) run() {
	writes := s.hub.newBatch()
	defer writes.Close()
	for {
		select {
		case <-s.hub.stop:
			return
		case <-s.wake:
			s.sweep(writes)
		}
	}
}

// sweep hands every queued batch to its subscribers, then writes to each socket once.
func (s *sweeper) sweep(writes Batch) {
	s.queueMu.Lock()
	s.taken, s.queue = s.queue, s.taken[:0]
	firstID := s.nextID - uint64(len(s.taken))
	s.backlog.Store(0)
	s.queueMu.Unlock()
	if len(s.taken) == 0 {
		return
	}

	deliveries := 0
	for i := range s.taken {
		deliveries += s.offer(&s.taken[i], firstID+uint64(i))
	}
	s.hub.metrics.Deliveries.Add(float64(deliveries))

	// Each sweep starts 0.618 of the way further round its sockets. That ratio spreads the
	// starts more evenly than chance would, so no socket is favoured by when it connected.
	s.turn += 0x9e3779b97f4a7c15
	start, _ := bits.Mul64(s.turn, uint64(len(s.dirty)))
	for _, part := range [...][]*Receiver{s.dirty[start:], s.dirty[:start]} {
		for _, r := range part {
			r.dirty = false
			writes.Add(r.sink)
		}
	}
	writes.Flush()
	s.hub.metrics.DeliveryLag.Observe((s.hub.now() - s.taken[0].arrived).Seconds())

	clear(s.taken)
	clear(s.dirty)
	s.dirty = s.dirty[:0]
}

func (s *sweeper) offer(b *batch, id uint64) (deliveries int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range b.lane.subscriptions {
		if id < sub.firstID || b.repeats && sub.last == b.last {
			continue
		}
		r := sub.receiver
		if sub.expectsStart && b.skipsStart {
			s.hub.countGap(gapStaleCursor)
			r.sink.Put(sub.name().OutOfSync(0))
		}
		sub.last, sub.expectsStart = b.last, false
		if !sub.lagging && r.sink.Offer(b.frames) {
			sub.notices = b.notices
			deliveries += b.events
		} else {
			sub.fallBehind(id)
		}
		if !r.dirty {
			r.dirty = true
			s.dirty = append(s.dirty, r)
		}
	}
	return deliveries
}
