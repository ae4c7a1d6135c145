package fanout

import (
	"bytes"
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wsbroker/wsbroker/internal/book"
	"github.com/wsbroker/wsbroker/internal/jsonscan"
	"github.com/wsbroker/wsbroker/internal/policy"
	"github.com/wsbroker/wsbroker/internal/sequencer"
)

// A shard is a share of the streams, and the one goroutine that applies their messages.
type shard struct {
	hub  *Hub
	wake chan struct{}

	inboxMu sync.Mutex // guards the next three
	inbox   []arrival
	// inboxSince is when the inbox was last empty.
	inboxSince time.Duration
	barriers   []func()
	// backlog is the bytes in the inbox and of those being applied.
	backlog atomic.Int64

	mu sync.Mutex // guards the rest, and the streams with their views
	// streams is keyed by a hash, which takes a quarter of the memory that Keys would.
	streams map[uint64]*stream
	// markets lists, for each channel, the streams that a wildcard covers.
	markets map[string]map[*stream]struct{}
	// now is the time of the work in hand, and arrived when its message left NATS.
	now, arrived time.Duration
	// Scratch space.
	changes, viewChanges []book.Change
	payload              []byte
}

// An arrival is a message on its way from the feed, or from a peer, to its stream.
type arrival struct {
	key     Key
	channel *channel
	data    []byte
	seq     uint64
	sum     uint32 // set only by a peer
	sort    arrivalSort
	// overlaps marks a message that the stream may already have, from a peer or from the feed.
	overlaps bool
}

type arrivalSort uint8

const (
	arrivedEvent arrivalSort = iota
	arrivedHead
	arrivedUnnumbered
	// arrivedUncertain stands for a message that may or may not have been applied.
	arrivedUncertain
	peerEvent
	peerVouch
	peerStart
)

// arrivalOverhead is the memory of an arrival in a growing slice, with its subject.
const arrivalOverhead = 320

func (a *arrival) size() int { return arrivalOverhead + len(a.data) }

// A body is a payload that has been checked. A peer sends an empty one for a number that changed nothing.
type body struct {
	payload []byte
	parsed  *book.Message
}

type message = sequencer.Message[body]

func newShard(h *Hub) *shard {
	return &shard{hub: h, wake: make(chan struct{}, 1), streams: make(map[uint64]*stream), markets: make(map[string]map[*stream]struct{})}
}

// ingest queues a message for its shard. The caller slows down while the hub is backlogged.
func (h *Hub) ingest(a arrival) {
	sh := h.shardOf(a.key)
	sh.backlog.Add(int64(a.size()))
	sh.inboxMu.Lock()
	first := len(sh.inbox) == 0
	if sh.inbox = append(sh.inbox, a); first {
		sh.inboxSince = h.now()
	}
	sh.inboxMu.Unlock()
	if first {
		signal(sh.wake)
	}
}

// drain returns when everything ingested before the call has been applied.
func (h *Hub) drain() {
	reached := make(chan struct{}, len(h.shards))
	for _, sh := range h.shards {
		sh.afterInbox(func() { reached <- struct{}{} })
	}
	for range h.shards {
		select {
		case <-reached:
		case <-h.stop:
		}
	}
}

// afterInbox has the shard's goroutine call do, with no lock held, once it has applied what is in the inbox now.
func (sh *shard) afterInbox(do func()) {
	sh.inboxMu.Lock()
	sh.barriers = append(sh.barriers, do)
	sh.inboxMu.Unlock()
	signal(sh.wake)
}

func (sh *shard) run() {
	var taken []arrival
	for {
		select {
		case <-sh.hub.stop:
			return
		case <-sh.wake:
		}
		sh.inboxMu.Lock()
		taken, sh.inbox = sh.inbox, taken[:0]
		arrived, barriers := sh.inboxSince, sh.barriers
		sh.barriers = nil
		sh.inboxMu.Unlock()

		size, fromFeed, now := 0, 0, time.Duration(0)
		for i := range taken {
			if i%32 == 0 {
				sh.hub.stayWithinMemory()
				now = sh.hub.now()
			}
			if size += taken[i].size(); taken[i].sort < peerEvent {
				fromFeed++
			}
			sh.take(&taken[i], now, arrived)
		}
		clear(taken)
		sh.hub.metrics.FeedMessages.Add(float64(fromFeed))
		sh.backlog.Add(-int64(size))
		for _, reached := range barriers {
			reached()
		}
	}
}

// take checks and parses a message before it locks the shard.
func (sh *shard) take(a *arrival, now, arrived time.Duration) {
	m := message{Seq: a.seq, Sum: a.sum, Size: len(a.data)}
	var malformed error
	if a.sort == arrivedEvent || a.sort == peerEvent && len(a.data) > 0 {
		m.Body, malformed = a.channel.read(a.data)
		m.Whole = a.channel.Kind == policy.State || m.Body.parsed != nil && m.Body.parsed.Snapshot != nil
		if m.Body.parsed != nil {
			m.Size += m.Body.parsed.Size()
		}
	}
	if a.sort == arrivedEvent && sh.hub.publisherSeq {
		m.Sum = sequencer.Checksum(a.data)
	}

	sh.mu.Lock()
	defer sh.mu.Unlock()
	st := sh.publishedStream(a.key)
	sh.now, sh.arrived = max(now, sh.now), arrived
	switch {
	case a.channel != st.channel && a.channel.Kind != st.channel.Kind:
		st.lose(fault{cause: gapRedeclared}) // it was read under the channel's former kind
	case a.overlaps && a.sort != peerVouch && a.seq <= st.order.Newest():
		st.Discard()
	case malformed != nil:
		st.refuse(gapBadPayload, a.seq, malformed.Error())
	default:
		st.receive(a.sort, m)
	}
	st.measure()
}

func (c *channel) read(payload []byte) (body, error) {
	switch {
	case bytes.HasPrefix(payload, []byte("\uFEFF")):
		return body{}, errors.New("its body starts with a byte order mark")
	case !jsonscan.Valid(payload):
		return body{}, errors.New("its body is not JSON in UTF-8")
	case c.shape == nil:
		return body{payload: payload}, nil
	}
	parsed, err := book.Parse(c.shape, payload, c.MaxEntries)
	return body{payload, parsed}, err
}

// publishedStream finds or makes the stream of a message. It may let go of mu meanwhile.
func (sh *shard) publishedStream(key Key) *stream {
	for {
		st := sh.stream(key)
		if st.published && !st.shedding.Load() {
			return st
		}
		st.markPublished()
		st.shedding.Store(false)
		st.bringWildcards()
	}
}

// lock takes mu for work that no message caused.
func (sh *shard) lock() {
	sh.mu.Lock()
	sh.tick()
}

func (sh *shard) tick() {
	sh.now = sh.hub.now()
	sh.arrived = sh.now
}

func (h *Hub) hash(key Key) uint64 {
	sum := maphash.String(h.seed, key.Channel)
	for _, name := range [...]string{key.Market, key.Interval, key.Account} {
		if name != "" {
			sum = sum*31 + maphash.String(h.seed, name)
		}
	}
	return sum
}

func (sh *shard) find(key Key) *stream {
	st := sh.streams[sh.hub.hash(key)]
	for st != nil && st.key != key {
		st = st.collision
	}
	return st
}

// stream finds or makes a stream.
func (sh *shard) stream(key Key) *stream {
	st := sh.find(key)
	if st == nil {
		st = newStream(sh, key)
		hash := sh.hub.hash(key)
		st.collision, sh.streams[hash] = sh.streams[hash], st
		sh.hub.memory.streams.Add(1)
	}
	return st
}

// remove forgets a vacant stream.
func (sh *shard) remove(st *stream) {
	hash := sh.hub.hash(st.key)
	first := sh.streams[hash]
	link := &first
	for *link != st {
		link = &(*link).collision
	}
	if *link = st.collision; first == nil {
		delete(sh.streams, hash)
	} else {
		sh.streams[hash] = first
	}
	delete(sh.markets[st.key.Channel], st)
	if st.published || st.broken {
		sh.hub.memory.forgotten.add(hash)
	}
	st.order = sequencer.Sequencer[body]{} // so that a timer which is still set finds nothing to do
	st.removed = true
	st.measure()
	sh.hub.memory.streams.Add(-1)
}
