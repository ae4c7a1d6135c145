package fanout

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/config"
)

const (
	firstRedialWait = 10 * time.Millisecond
	maxRedialWait   = 250 * time.Millisecond
	// outageGrace is how long a replica says nothing of an outage, since its peers can repair a short one.
	outageGrace = time.Second
	// vouchWait is how long peers have, after an outage, to say what quiet streams missed.
	vouchWait = 500 * time.Millisecond
)

// A Feed keeps a link to NATS and passes what it carries to a hub.
type Feed struct {
	hub      *Hub
	dial     Dialer
	subjects config.Subjects
	network  string
	log      zerolog.Logger
	noisy    zerolog.Logger

	link    atomic.Pointer[link] // nil while down
	problem atomic.Pointer[string]
	started chan struct{} // closed at the first connection
	// changedAt is when the feed last came up or went down, on the hub's clock.
	changedAt atomic.Int64
	unrouted  unrouted
	questions chan *nats.Msg // from peers that need a repair

	// Owned by run. heardAt is when the last link last brought anything, which may be long before it was found dead.
	heardAt time.Duration
	notice  *time.Timer

	stop    context.CancelFunc
	running sync.WaitGroup
}

// A Dialer opens a connection to the feed's NATS.
type Dialer func(name string, options ...nats.Option) (*nats.Conn, error)

// StartFeed connects in the background, and reconnects until Close.
func StartFeed(hub *Hub, cfg *config.Config, dial Dialer, log zerolog.Logger) *Feed {
	ctx, stop := context.WithCancel(context.Background())
	f := &Feed{
		hub: hub, dial: dial, subjects: cfg.Subjects, network: cfg.Network, stop: stop,
		started:   make(chan struct{}),
		questions: make(chan *nats.Msg, maxQueuedQuestions),
		log:       log,
		noisy:     log.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second}),
	}
	f.unrouted.wake = make(chan struct{}, 1)
	f.running.Go(func() { f.run(ctx) })
	f.running.Go(func() { f.countUnrouted(ctx) })
	f.running.Go(func() { f.requestRefills(ctx) })
	if hub.replicated {
		f.running.Go(func() { f.askForRepairs(ctx) })
		f.running.Go(func() { f.answerRepairs(ctx) })
	}
	return f
}

// Close ends the link.
func (f *Feed) Close() {
	f.stop()
	f.running.Wait()
}

// run makes one link after another. The client's own reconnection would hide
// where in the flow of messages the loss lies, and a gap is announced at its place.
func (f *Feed) run(ctx context.Context) {
	defer f.cancelNotice()
	waiting := f.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 5 * time.Second})
	cause, wait := gapOutage, firstRedialWait
	for {
		l, err := f.connect(ctx)
		if err == nil {
			err = f.resume(l, cause)
		}
		if err == nil {
			began := time.Now()
			if cause, err = f.carry(ctx, l); time.Since(began) > time.Second {
				wait = firstRedialWait
			}
		} else if ctx.Err() == nil {
			waiting.Warn().Err(err).Msg("waiting for NATS; check --nats, or leave it out to run an embedded server")
		}
		f.problem.Store(new(err.Error()))
		if !pause(ctx, wait) {
			return
		}
		wait = min(wait*3/2, maxRedialWait)
	}
}

// resume accounts for the time without a link, then lets the new one's messages through.
func (f *Feed) resume(l *link, cause gapCause) error {
	h, first := f.hub, !f.Started()
	f.cancelNotice()
	h.suspectAll(cause)
	switch {
	case !h.replicated:
		h.tellSuspects(cause) // again, since only now is a snapshot safe to take
	case first:
		f.adoptHistory(l)
	}
	if err := f.servePeers(l); err != nil {
		l.close()
		f.announceOutage(cause, 0)
		return err
	}
	whole := l.release(first && h.replicated)
	if !whole {
		h.suspectAll(gapOverflow)
		l.release(false)
	}
	if !first || !whole {
		h.lastOutage.Store(int64(h.now()))
	}
	f.changedAt.Store(int64(h.now()))
	f.link.Store(l)
	signal(h.repairs.wake)
	if h.replicated && (!first || !whole) {
		h.askAboutSuspects(h.now() - f.heardAt)
		f.announceOutage(cause, vouchWait)
	} else if !whole {
		h.tellSuspects(gapOverflow)
	}
	if first {
		close(f.started)
	}
	h.refills.restart()
	h.metrics.FeedUp.Set(1)
	f.log.Info().Str("server", l.nc.ConnectedUrlRedacted()).Msg("feed connected")
	return nil
}

// carry returns when the feed is lost. A link whose server is stopping is replaced meanwhile.
func (f *Feed) carry(ctx context.Context, l *link) (gapCause, error) {
	for l.ctx.Err() == nil {
		select {
		case <-l.ctx.Done():
		case <-l.lameDuck:
			l = f.leaveLameDuck(ctx, l)
		}
	}
	l.close()
	f.heardAt = time.Duration(l.heardAt.Load())
	f.changedAt.Store(int64(f.hub.now()))
	f.link.Store(nil)
	f.hub.metrics.FeedUp.Set(0)
	cause, err := gapOutage, context.Cause(l.ctx)
	if ctx.Err() != nil {
		return cause, err
	}
	if last := l.nc.LastError(); last != nil && errors.Is(err, nats.ErrConnectionClosed) {
		err = last
	}
	if l.throttledLately() {
		cause, err = gapOverflow, errors.Join(err, errors.New("messages came faster than they could be applied"))
	}
	f.log.Error().Err(err).Msg("lost the feed")
	f.hub.drain()
	f.hub.suspectAll(cause)
	if f.hub.replicated {
		f.announceOutage(cause, outageGrace)
	} else {
		f.hub.tellSuspects(cause)
	}
	return cause, err
}

// announceOutage tells the subscribers of whatever is still suspect after a delay, unless a notice is due sooner.
func (f *Feed) announceOutage(cause gapCause, delay time.Duration) {
	if f.notice != nil && f.notice.Stop() {
		delay = 0 // a link that keeps failing must not put the notice off for ever
	}
	f.notice = time.AfterFunc(delay, func() {
		f.hub.drain()
		f.hub.tellSuspects(cause)
	})
}

func (f *Feed) cancelNotice() {
	if f.notice != nil {
		f.notice.Stop()
	}
}

// Started reports whether the feed has ever been connected.
func (f *Feed) Started() bool {
	select {
	case <-f.started:
		return true
	default:
		return false
	}
}

// AwaitStart returns once the feed has been connected, or after patience.
func (f *Feed) AwaitStart(patience time.Duration) {
	select {
	case <-f.started:
	case <-time.After(patience):
	}
}

// Warming reports whether the hub still lacks the history that its peers hold.
func (f *Feed) Warming() bool { return f.hub.replicated && !f.Started() }

// Down returns how long the link has been down, or 0 while it is up.
func (f *Feed) Down() time.Duration {
	if f.link.Load() != nil {
		return 0
	}
	return max(1, f.hub.now()-time.Duration(f.changedAt.Load()))
}

// Problem says why the link is down, if that is known.
func (f *Feed) Problem() string {
	if problem := f.problem.Load(); problem != nil && f.Down() > 0 {
		return *problem
	}
	return ""
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}
