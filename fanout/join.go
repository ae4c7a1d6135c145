package fanout

import (
	"slices"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// A join is a receiver on its way into a view, for one of three reasons.
type join struct {
	key   Key
	terms Terms
	// answer is set when a client names the stream,
	answer *frames.Answer
	// wildcard when one covers it,
	wildcard *Wildcard
	// and behind when a slow socket needs the value afresh.
	behind *subscription
	// newMarket is set when a wildcard joins just before the stream's next message.
	newMarket bool

	// Set between attempts, while a snapshot is encoded.
	waitingOn *view
	snapshot  *snapshot
	form      form
}

func (r *Receiver) join(j *join) {
	for !r.attempt(j) {
		st := j.waitingOn.stream
		j.snapshot.frame(j.form, st.key, st.prefix) // neither field ever changes
	}
}

// attempt reports false if a snapshot must first be encoded, which is done with no lock held.
func (r *Receiver) attempt(j *join) (done bool) {
	hub := r.sweeper.hub
	r.sweeper.mu.Lock()
	defer r.sweeper.mu.Unlock()
	sh := hub.shardOf(j.key)
	sh.lock()
	defer sh.mu.Unlock()
	if v := j.waitingOn; v != nil {
		j.snapshot.ready[j.form] = true
		defer func() {
			v.joining--
			v.release()
			v.stream.measure()
		}()
	}
	sub, place := r.find(j.key)
	if !j.wanted(sub) {
		return true
	}

	st := sh.stream(j.key)
	defer st.measure()
	v := st.view(j.terms.View)
	j.form = r.form(j.terms)
	inPlace := sub != nil && sub.lane.view == v && sub.lane.form == j.form
	// A plain repeat on an events channel keeps its place, or the events still in the sweeper's queue would be lost.
	repeats := sub != nil && j.terms.Since == nil && !st.kind.hasValue()
	keepsPlace := repeats && inPlace && j.terms.Last == 0
	var o opening
	if st.expire(); !keepsPlace {
		o = st.kind.open(v, j.terms)
	}
	if repeats && !keepsPlace && sub.last != st.cursor() {
		if o = st.kind.open(v, Terms{Last: max(j.terms.Last, int(st.head-sub.last))}); !st.replays(sub.last) {
			o.lost = true
		}
	}
	if o.snapshot && !v.snapshot.ready[j.form] {
		v.joining++
		j.waitingOn, j.snapshot = v, v.snapshot
		return false
	}

	held := sub != nil
	if !held {
		o.lost = o.lost || j.newMarket && j.wildcard.mayHaveMissed(st)
		sub = &subscription{receiver: r, notices: st.notices}
		r.subscriptions = slices.Insert(r.subscriptions, place, sub)
		hub.metrics.Subscriptions.Inc()
	}
	sub.stopLagging()
	if !inPlace {
		sub.move(v, j.form)
	}
	if !keepsPlace {
		if cost := r.open(sub, o, j); j.behind == nil && (cost > minJoinCost || j.wildcard != nil) {
			hub.replays.charge(*r.account.Load(), cost, held, sh.now)
		}
	}
	if j.wildcard != nil {
		sub.wildcard = j.wildcard
	}
	joinedAt, tail := sub.last, [][]byte(nil)
	if o.snapshot { // a shared one may be behind the view
		joinedAt, tail = v.snapshot.seq, v.snapshot.tail
	}
	if j.answer != nil {
		sub.setNamed(true)
		r.sink.Put(j.answer.Joined(sub.name(), v.choice, joinedAt))
	}
	r.replay(sub, tail)
	st.watched = true
	refillDelay := time.Duration(0)
	if j.newMarket {
		refillDelay = reorderWait // the message that is about to be applied may be the value
	}
	st.wantValue(*r.account.Load(), refillDelay)
	return true
}

// wanted reports whether anything is left to do, now that the locks are held.
func (j *join) wanted(held *subscription) bool {
	switch w := j.wildcard; {
	case j.behind != nil && (held != j.behind || !held.lagging):
		return false
	case j.behind != nil:
		j.terms = Terms{View: held.lane.view.choice, Labelled: held.lane.form&labelled != 0}
		return true
	case w == nil:
		return true
	case w.ended:
		return false
	case held != nil && (held.named || held.wildcard == w && held.lane.view.choice == w.view):
		held.wildcard = w
		return false
	}
	j.terms = Terms{View: j.wildcard.view, Since: j.wildcard.since.For(j.key.Market), Last: j.wildcard.last}
	return true
}

func (r *Receiver) form(terms Terms) (f form) {
	if r.sink.Deflates() {
		f |= deflated
	}
	if terms.Labelled {
		f |= labelled
	}
	return f
}

func (sub *subscription) move(v *view, f form) {
	if sub.lane != nil {
		v.joining++ // or leaving another of its lanes would end it
		sub.detach()
		v.joining--
	}
	sub.attach(v, f)
}

// open queues what comes before the ack, and returns its cost in bytes.
func (r *Receiver) open(sub *subscription, o opening, j *join) (cost int) {
	hub, v, st := r.sweeper.hub, sub.lane.view, sub.stream()
	if o.lost {
		hub.countGap(gapStaleCursor)
	}
	// The subscription skips what is queued. If that has an out_of_sync, it is sent here, unless a snapshot makes it needless.
	if o.lost || sub.notices != st.notices && j.terms.Since == nil && !o.snapshot {
		r.sink.Put(sub.name().OutOfSync(st.oldest()))
	}
	sub.firstID, sub.last, sub.notices, sub.expectsStart = sub.lane.cut(), o.seq, st.notices, o.expectsStart

	cost = minJoinCost
	if o.snapshot {
		frame := v.snapshot.frame(j.form, st.key, st.prefix)
		r.sink.Put(frame)
		cost = len(frame) + v.snapshot.tailBytes
	}
	return cost + r.replay(sub, o.runs)
}

// replay queues frames that the view has already sent, and returns their size. It does not compress, which would be work for each subscriber.
func (r *Receiver) replay(sub *subscription, runs [][]byte) (size int) {
	st := sub.stream()
	for _, run := range runs {
		r.sink.Put((sub.lane.form &^ deflated).encode(st.key, st.prefix, run))
		size += len(run)
	}
	return size
}
