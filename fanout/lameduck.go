package fanout

import (
	"context"
	"errors"
	"hash/maphash"
)

// leaveLameDuck moves the feed to another server while the old one still serves.
// It returns the link to go on with: the old one, failed, if there was no other.
func (f *Feed) leaveLameDuck(ctx context.Context, old *link) *link {
	f.log.Info().Str("server", old.nc.ConnectedUrlRedacted()).Msg("the feed's server is stopping; moving to another")
	for old.ctx.Err() == nil {
		next, err := f.takeOver(ctx, old)
		if err == nil {
			f.log.Info().Str("server", next.nc.ConnectedUrlRedacted()).Msg("the feed moved, and lost nothing")
			return next
		}
		f.noisy.Warn().Err(err).Msg("could not move the feed")
		pause(old.ctx, maxRedialWait)
	}
	return old
}

// takeOver runs two links side by side until each message has surely come on one
// of them. The old one serves meanwhile, and the new one then skips what it brought.
func (f *Feed) takeOver(ctx context.Context, old *link) (next *link, err error) {
	both := &overlap{hub: f.hub, brought: make(map[uint64]broughtMessage)}
	old.change(func() { old.recorder = both })
	defer old.change(func() { old.recorder = nil })
	if next, err = f.connect(ctx); err != nil {
		return nil, err
	}
	pause(ctx, routeSettle)
	old.change(func() { both.settled = true })
	pause(ctx, routeSettle)       // what the old link has just brought may still be on its way to the new one
	_ = next.catchUp(syncTimeout) // if it fails, so has the link
	var early int
	next.change(func() { early = len(next.held) })
	pause(ctx, routeSettle)
	if err := errors.Join(f.servePeers(next), old.catchUp(syncTimeout), next.ctx.Err()); err != nil {
		next.close()
		return nil, err
	}

	old.retire()
	both.early = early
	next.change(func() { next.filter = both })
	if !next.release(false) {
		next.close()
		old.fail(errors.New("too many messages came while the feed changed servers"))
		return nil, context.Cause(old.ctx)
	}
	f.link.Store(next)
	pause(ctx, routeSettle)
	_ = next.catchUp(syncTimeout) // if it fails, so has the link
	next.change(func() { next.filter = nil })
	old.close()
	return next, nil
}

func (l *link) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
}

// An overlap is the messages that the old link brought while the new one was starting.
type overlap struct {
	hub     *Hub
	brought map[uint64]broughtMessage
	// settled is whether the new link has surely been subscribed for a while.
	settled bool
	// early is how many of the new link's messages came so soon that the old one must have brought them too.
	early int
}

// A broughtMessage counts equal messages.
type broughtMessage struct {
	// sure counts those that the new link must bring too, and unsure those that may predate it.
	sure, unsure int
}

func (o *overlap) identify(a *arrival) uint64 {
	return maphash.Comparable(o.hub.seed, [...]uint64{o.hub.hash(a.key), a.seq, maphash.Bytes(o.hub.seed, a.data)})
}

func (o *overlap) record(a *arrival) {
	id := o.identify(a)
	equal := o.brought[id]
	if o.settled {
		equal.sure++
	} else {
		equal.unsure++
	}
	o.brought[id] = equal
}

// admit reports whether a message on the new link is new. Without publishers'
// numbers, a body that is published twice can make that unknowable, which is a gap.
func (o *overlap) admit(a *arrival) bool {
	early := o.early > 0
	o.early--
	id := o.identify(a)
	equal, brought := o.brought[id]
	switch {
	case !brought:
		return true
	case o.hub.publisherSeq:
		return false
	case equal.unsure == 0 && equal.sure == 0:
		return true
	case equal.unsure == 0:
		equal.sure--
	case equal.unsure == 1 && equal.sure == 0 && early:
		equal.unsure--
	default:
		a.sort, a.data = arrivedUncertain, nil
		return true
	}
	o.brought[id] = equal
	return false
}
