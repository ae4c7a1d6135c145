package conn

import (
	"net"
	"slices"
	"sync"

	"github.com/wsbroker/wsbroker/frames"
)

// An outbox is everything on its way to one socket, in order: the handshake,
// events, answers, pings and the close frame. Whoever flushes it makes one
// write that cannot block. Only if the kernel does not take everything does
// the socket get a goroutine to wait for it.
type outbox struct {
	mu    sync.Mutex
	queue []run
	// Queued bytes, apart: live events may be refused, and the rest slows the reader instead.
	live, owed int
	stalled    bool // a goroutine is in waitOut, and nobody else writes
	refused    bool // an offer was refused since the last catch-up
	ended      bool // nothing more is accepted
	sentAll    bool // the close frame is in the kernel, or never will be
	inputEnded bool
	sent       uint64
	room       chan struct{} // while the reader waits in awaitRoom

	link  link
	owner *socket
}

// longReplay is more than should be copied or encrypted with mu held, since a sweeper may be waiting for it.
const longReplay = 4 * parcelSize

// A run is one or more whole frames, except that the first of a queue may have been partly sent.
type run struct {
	bytes []byte
	live  bool
}

func (o *outbox) init(owner *socket, connection net.Conn) {
	o.owner, o.link = owner, newLink(connection)
}

func (o *outbox) backlogLimit() int { return int(o.owner.edge.Settings().Sockets.Backlog) }

// Offer queues live events. A socket is behind only once its kernel buffer is
// full: a burst larger than the limit is no fault of a client that keeps up.
func (o *outbox) Offer(events []byte) bool {
	o.mu.Lock()
	if o.stalled && o.live > o.backlogLimit() {
		o.refused = true
		o.mu.Unlock()
		return false
	}
	if !o.ended {
		o.live += len(events)
		o.push(run{events, true})
	}
	o.mu.Unlock()
	return true
}

// Deflates reports whether the socket negotiated compression.
func (o *outbox) Deflates() bool { return false }

// Put queues frames that are never skipped.
func (o *outbox) Put(frames []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.ended {
		o.owed += len(frames)
		o.push(run{frames, false})
	}
}

func (o *outbox) push(next run) {
	if last := len(o.queue) - 1; last >= 0 && o.queue[last].live == next.live {
		if merged, ok := frames.Merge(o.queue[last].bytes, next.bytes); ok {
			o.queue[last].bytes = merged
			return
		}
	}
	o.queue = append(o.queue, next)
}

// Flush writes what the kernel will take now.
func (o *outbox) Flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stalled || len(o.queue) == 0 {
		return
	}
	if o.owed > longReplay {
		o.stalled = true
		go o.waitOut(nil)
		return
	}
	taken, parcel, err := o.link.send(o.queue)
	o.advance(taken)
	switch {
	case err != nil:
		o.fail()
	case parcel != nil || len(o.queue) > 0:
		o.stalled = true
		go o.waitOut(parcel)
	case o.ended:
		o.seal()
	}
}

// advance drops the bytes that have left the queue. The caller holds mu.
func (o *outbox) advance(taken int) {
	o.sent += uint64(taken)
	done := 0
	for taken > 0 {
		head := &o.queue[done]
		n := min(taken, len(head.bytes))
		if head.live {
			o.live -= n
		} else {
			o.owed -= n
		}
		if taken -= n; n == len(head.bytes) {
			done++
		} else {
			head.bytes = head.bytes[n:]
		}
	}
	o.queue = slices.Delete(o.queue, 0, done)
	if o.room != nil && (o.ended || o.owed <= o.backlogLimit()) {
		close(o.room)
		o.room = nil
	}
}

func (o *outbox) owesTooMuch() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.owed > o.backlogLimit()
}

// awaitRoom returns when the answers fit the backlog limit again, or the socket is closing.
func (o *outbox) awaitRoom() {
	o.Flush()
	o.mu.Lock()
	if o.ended || o.owed <= o.backlogLimit() {
		o.mu.Unlock()
		return
	}
	room := make(chan struct{})
	o.room = room
	o.mu.Unlock()
	<-room
}

// shrink gives back the memory of a queue that has been long.
func (o *outbox) shrink() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) == 0 && cap(o.queue) > 4 {
		o.queue = nil
	}
}

// usage returns the bytes that are queued, and those sent so far.
func (o *outbox) usage() (backlog int, sent uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.live + o.owed, o.sent
}
