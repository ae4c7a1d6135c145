package fanout

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/wsbroker/wsbroker/frames"
)

// A Sink is a socket's ordered outbox. It keeps the slices that it is given,
// never changes them, and never blocks.
type Sink interface {
	// Offer queues live events, unless the socket is too far behind.
	Offer(frames []byte) bool
	// Put queues frames that must not be skipped.
	Put(frames []byte)
	// Flush starts to write what is queued.
	Flush()
	// Crowded reports whether Put should wait.
	Crowded() bool
	// Room flushes, and returns a channel that is closed once the sink is not Crowded, or is closing.
	Room() <-chan struct{}
	// Deflates reports whether the socket negotiated permessage-deflate.
	Deflates() bool
}

// A Receiver is one socket's place in the hub. Its methods queue frames and leave the Flush to the caller.
type Receiver struct {
	sink    Sink
	sweeper *sweeper
	account atomic.Pointer[string]
	dirty   bool // owned by the sweeper

	// Guarded by sweeper.mu.
	subscriptions []*subscription // by key
	lagging       []*subscription
}

// A subscription ties a receiver to a view. Its sweeper's mu guards it.
type subscription struct {
	receiver *Receiver
	lane     *lane
	// wildcard is the one that covers the stream, if any. It keeps the subscription when its name is left.
	wildcard *Wildcard
	// firstID is the first batch to deliver: the opening covered those queued before, or they were skipped.
	firstID uint64
	// last is the cursor as of the last batch delivered or skipped.
	last  uint64
	index int32 // in lane.subscriptions
	// notices is the stream's count as of the last batch delivered.
	notices                      uint32
	named, lagging, expectsStart bool
}

// Terms is how a stream is joined.
type Terms struct {
	View  frames.View
	Since *uint64
	// Last is how many events of history to send, if there is no cursor.
	Last int
	// Labelled has the frames name the stream's account.
	Labelled bool
}

// NewReceiver assigns a sink to a sweeper. The account pays for its replays and refills.
func (h *Hub) NewReceiver(sink Sink, account string) *Receiver {
	r := &Receiver{sink: sink, sweeper: h.sweepers[h.receivers.Add(1)%uint32(len(h.sweepers))]}
	r.SetAccount(account)
	return r
}

// SetAccount changes who pays.
func (r *Receiver) SetAccount(account string) { r.account.Store(&account) }

// CompareKeys orders streams by name.
func CompareKeys(a, b Key) int {
	return cmp.Or(strings.Compare(a.Channel, b.Channel), strings.Compare(a.Interval, b.Interval),
		strings.Compare(a.Market, b.Market), strings.Compare(a.Account, b.Account))
}

func (sub *subscription) stream() *stream { return sub.lane.view.stream }

func (sub *subscription) name() Key { return sub.lane.form.name(sub.stream().key) }

// find returns the stream's subscription, or nil and where it would go.
func (r *Receiver) find(key Key) (*subscription, int) {
	i, found := slices.BinarySearchFunc(r.subscriptions, key, func(sub *subscription, key Key) int { return CompareKeys(sub.stream().key, key) })
	if !found {
		return nil, i
	}
	return r.subscriptions[i], i
}

func (r *Receiver) holds(key Key) bool {
	r.sweeper.mu.Lock()
	defer r.sweeper.mu.Unlock()
	sub, _ := r.find(key)
	return sub != nil
}

// Join subscribes to a stream, in place of any view of it that is held. It queues the
// replay or the value, then the ack. Live events follow with nothing missed or repeated.
func (r *Receiver) Join(key Key, terms Terms, answer frames.Answer) {
	r.join(&join{key: key, terms: terms, answer: &answer})
}

// Leave ends a subscription by name. No event of it is queued after Leave returns, unless a wildcard covers it.
func (r *Receiver) Leave(key Key) {
	r.sweeper.mu.Lock()
	sub, i := r.find(key)
	var covering *Wildcard
	switch {
	case sub == nil:
	case sub.wildcard == nil:
		r.end(sub)
		r.subscriptions = slices.Delete(r.subscriptions, i, i+1)
	default:
		st := sub.stream()
		st.shard.lock()
		sub.setNamed(false)
		st.measure()
		st.shard.mu.Unlock()
		covering = sub.wildcard
	}
	r.sweeper.mu.Unlock()
	if covering != nil {
		covering.Join(key)
	}
}

// Close leaves every stream. The caller has ended its wildcards.
func (r *Receiver) Close() {
	r.sweeper.mu.Lock()
	r.lagging = nil
	subscriptions := r.subscriptions
	r.subscriptions = nil
	r.sweeper.mu.Unlock()
	for _, sub := range subscriptions {
		r.sweeper.mu.Lock() // one at a time, so that thousands do not hold up a sweep
		sub.lagging = false
		r.end(sub)
		r.sweeper.mu.Unlock()
	}
	r.sweeper.mu.Lock()
	defer r.sweeper.mu.Unlock()
	r.lagging = nil
}

// end needs sweeper.mu. The caller takes sub out of r.subscriptions.
func (r *Receiver) end(sub *subscription) {
	st := sub.stream()
	st.shard.lock()
	defer st.shard.mu.Unlock()
	sub.end()
}

// end needs sweeper.mu and shard.mu, as does everything below.
func (sub *subscription) end() {
	st := sub.stream()
	sub.stopLagging()
	sub.setNamed(false)
	sub.detach()
	st.measure()
	st.shard.hub.metrics.Subscriptions.Dec()
}

func (sub *subscription) setNamed(named bool) {
	switch st := sub.stream(); {
	case named && !sub.named:
		st.named++
	case !named && sub.named:
		st.named--
	}
	sub.named = named
}

// upToDate reports whether the socket has been given everything that its view has to send.
func (sub *subscription) upToDate() bool {
	v, st := sub.lane.view, sub.stream()
	return !sub.lagging && v.timer == nil && sub.notices == st.notices && (sub.last == st.cursor() || st.channel.shape != nil && sub.last == v.seq)
}

func (sub *subscription) attach(v *view, f form) {
	s := sub.receiver.sweeper
	i := slices.IndexFunc(v.lanes, func(l *lane) bool { return l.sweeper == s && l.form == f })
	if i < 0 {
		i, v.lanes = len(v.lanes), append(v.lanes, &lane{sweeper: s, view: v, form: f})
	}
	l := v.lanes[i]
	sub.lane, sub.index = l, int32(len(l.subscriptions))
	l.subscriptions = append(l.subscriptions, sub)
}

func (sub *subscription) detach() {
	l := sub.lane
	end := len(l.subscriptions) - 1
	moved := l.subscriptions[end]
	l.subscriptions[sub.index], moved.index = moved, sub.index
	if l.subscriptions = slices.Delete(l.subscriptions, end, end+1); end == 0 {
		l.view.lanes = slices.DeleteFunc(l.view.lanes, func(other *lane) bool { return other == l })
		l.view.release()
	}
}
