// Package fanout carries events from NATS to sockets. An event is encoded once,
// into its stream's history, and subscribers are handed references to those
// bytes. Read feed.go, hub.go and sweep.go to follow one.
//
// Lock order: shard.mu, then Hub.mu or a sink's own lock.
package fanout

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/metrics"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// A Key names a stream. Account is set on account channels only.
type Key struct {
	frames.Topic
	Account string
}

// A gapCause says why events were lost. It is the metric label.
type gapCause string

const (
	gapOutage      gapCause = "feed_outage"
	gapOverflow    gapCause = "feed_overflow"
	gapBadPayload  gapCause = "invalid_payload"
	gapBadSeq      gapCause = "invalid_seq"
	gapJump        gapCause = "seq_jump"
	gapRedeclared  gapCause = "channel_changed"
	gapSlow        gapCause = "slow_consumer"
	gapStaleCursor gapCause = "stale_cursor"
)

// A Hub holds every stream and runs the sweepers.
type Hub struct {
	limits       config.History
	publisherSeq bool
	metrics      *metrics.Metrics
	started      time.Time
	shards       []*shard
	receivers    atomic.Uint32
	channels     atomic.Pointer[map[string]policy.Channel]

	crowded chan struct{} // wakes the janitor early
	stop    chan struct{}
	workers sync.WaitGroup

	mu           sync.Mutex // guards these, every stream, and every shard's queue
	streams      map[Key]*stream
	historyBytes int
	tidyAt       int // the count of streams that wakes the janitor
	busiest      []StreamLoad
}

// A stream is one numbered sequence of events.
type stream struct {
	key    Key
	prefix frames.EventPrefix
	state  bool
	// head is the number of the newest event, or the one before the first.
	// With publishers' numbers it is 0 while unknown.
	head uint64
	// broken is whether events may have been lost since head became unknown.
	broken bool
	// published is whether it has had an event, and so is not a name that a client made up.
	published bool
	// adopted is the head that a peer handed over, until this replica's own feed passes it.
	adopted uint64
	history history
	seen    fingerprints
	// lanes has one entry for each shard with a subscriber.
	lanes []*lane
	// touched is when the last event arrived or the last subscriber left.
	touched time.Duration
	// size is the stream's part of Hub.historyBytes.
	size int
}

// NewHub starts one sweeper for each core. The caller must Close the hub.
func NewHub(cfg *config.Config, m *metrics.Metrics) *Hub {
	h := &Hub{
		limits:       cfg.History,
		publisherSeq: cfg.Sequence == config.SequencePublisher,
		metrics:      m,
		started:      time.Now(),
		crowded:      make(chan struct{}, 1),
		stop:         make(chan struct{}),
		streams:      make(map[Key]*stream),
		tidyAt:       maxVacantStreams,
	}
	h.channels.Store(&cfg.Channels)
	for range runtime.GOMAXPROCS(0) {
		s := &shard{hub: h, wake: make(chan struct{}, 1), nextID: 1}
		h.shards = append(h.shards, s)
		h.workers.Go(s.run)
	}
	h.workers.Go(h.runJanitor)
	return h
}

// Close stops the sweepers.
func (h *Hub) Close() {
	close(h.stop)
	h.workers.Wait()
}

// SetChannels applies a reloaded policy. Subscribers of a channel that changed or went are told of a gap.
func (h *Hub) SetChannels(channels map[string]policy.Channel) {
	before := *h.channels.Swap(&channels)
	h.eachStream(func(st *stream) {
		if channel, was := channels[st.key.Channel], before[st.key.Channel]; channel.Scope != was.Scope || channel.Kind != was.Kind {
			h.gap(st, gapRedeclared)
			st.state = channel.Kind == policy.State
		}
	})
}

func (h *Hub) now() time.Duration { return time.Since(h.started) }

// publish numbers, encodes and queues one event, and reports false for a repeat.
// seq is the publisher's number, or 0 when the hub does the numbering.
func (h *Hub) publish(key Key, seq uint64, payload []byte) bool {
	var fingerprint uint64
	if h.publisherSeq {
		fingerprint = fingerprintOf(seq, payload)
	}
	now := h.now()
	h.mu.Lock()
	defer h.mu.Unlock()

	st := h.stream(key)
	switch {
	case !h.publisherSeq:
		seq = st.head + 1
	case seq <= st.adopted && now < st.touched+adoptionOverlap, !st.seen.add(seq, fingerprint, h.limits.Events) && !st.lacks(seq):
		return false
	case st.head != 0 && seq != st.head+1:
		h.gap(st, gapJump)
	}
	event := batch{events: 1, last: seq, arrived: now, state: st.state, skipsStart: st.head == 0 && seq != 1}
	if st.history.count == 0 {
		st.history.base = seq - 1
	}
	event.frames = st.history.encode(st.prefix, seq, payload, now)
	event.newestSize = len(event.frames)
	st.history.push(event.frames, now, h.capacity(st))
	st.head, st.touched, st.adopted, st.published = seq, now, 0, true
	h.measure(st)
	for _, l := range st.lanes {
		l.enqueue(event)
	}
	return true
}

func (h *Hub) capacity(st *stream) int {
	if st.state {
		return 1
	}
	return h.limits.Events
}

// stream finds or makes a stream. The caller holds mu.
func (h *Hub) stream(key Key) *stream {
	if st := h.streams[key]; st != nil {
		return st
	}
	st := &stream{
		key:     key,
		prefix:  frames.NewEventPrefix(key.Topic),
		state:   (*h.channels.Load())[key.Channel].Kind == policy.State,
		touched: h.now(),
	}
	if !h.publisherSeq {
		// A random start keeps a cursor from any other process, or from an
		// earlier life of this stream, out of the range that is held. The
		// clock would not: replicas see a first event within microseconds.
		st.head = 1 + rand.Uint64N(frames.MaxSeq/2)
	}
	h.streams[key] = st
	if len(h.streams) > h.tidyAt {
		signal(h.crowded)
	}
	return st
}

// gap tells the stream's subscribers of a loss, and invalidates every cursor from before it. The caller holds mu.
func (h *Hub) gap(st *stream, cause gapCause) {
	st.history = history{}
	if h.publisherSeq {
		st.head, st.broken = 0, true
	} else {
		st.head++ // no event gets this number, so it marks a cursor as from after the loss
	}
	h.measure(st)
	h.countGap(cause)
	if len(st.lanes) == 0 {
		return
	}
	notice := batch{frames: frames.OutOfSync(st.key.Topic, 0), last: st.head, arrived: h.now()}
	for _, l := range st.lanes {
		l.enqueue(notice)
	}
}

// lose records that one message of a stream could not be carried.
func (h *Hub) lose(key Key, cause gapCause) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gap(h.stream(key), cause)
}

// loseAll records that any stream may have lost messages. The feed is paused meanwhile.
func (h *Hub) loseAll(cause gapCause) {
	h.eachStream(func(st *stream) { h.gap(st, cause) })
}

func (h *Hub) countGap(cause gapCause) { h.metrics.Gaps.WithLabelValues(string(cause)).Inc() }

// measure brings historyBytes up to date after a stream changed. The caller holds mu.
func (h *Hub) measure(st *stream) {
	size := st.history.size() + st.seen.size()
	h.historyBytes += size - st.size
	if size > st.size && h.historyBytes > int(h.limits.Bytes) {
		signal(h.crowded)
	}
	st.size = size
}

// eachStream visits the streams with mu held, but lets others in between, however many there are.
func (h *Hub) eachStream(visit func(*stream)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	visited := 0
	for _, st := range h.streams {
		visit(st)
		if visited++; visited%256 == 0 {
			h.mu.Unlock()
			runtime.Gosched()
			h.mu.Lock()
		}
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
