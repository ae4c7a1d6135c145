package fanout

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
)

const (
	redialWait = 250 * time.Millisecond
	// maxPendingBytes is how far the hub may fall behind NATS, for each of the two subscriptions.
	maxPendingBytes    = 128 << 20
	maxPendingMessages = 1 << 20
	// syncTimeout bounds the wait for messages that NATS has already sent.
	syncTimeout = time.Second
)

// run makes one connection after another. The client's own reconnection would
// hide where in the flow of messages the loss lies, and a gap is announced at its place.
func (f *Feed) run(ctx context.Context) {
	cause, waiting := gapOutage, f.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 5 * time.Second})
	for {
		wasUp, err := f.carry(ctx, cause)
		if ctx.Err() != nil {
			return
		}
		if wasUp {
			if cause = gapOutage; errors.Is(err, nats.ErrSlowConsumer) {
				cause = gapOverflow
			}
			f.log.Error().Err(err).Msg("lost the feed")
			// Subscribers learn now that their data is stale, and again when it is safe to take a snapshot.
			f.hub.loseAll(cause)
		} else {
			waiting.Warn().Err(err).Msg("waiting for NATS; check --nats, or leave it out to run an embedded server")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialWait):
		}
	}
}

// carry runs one connection until it fails or drops a message.
func (f *Feed) carry(parent context.Context, lastLoss gapCause) (wasUp bool, err error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	nc, err := f.dial("feed", nats.NoReconnect(),
		nats.ClosedHandler(func(nc *nats.Conn) { fail(cmp.Or(nc.LastError(), nats.ErrConnectionClosed)) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { fail(err) }))
	if err != nil {
		return false, err
	}
	defer nc.Close()

	// Messages wait at the gate until the gap before them has been announced.
	var gate sync.RWMutex
	gate.Lock()
	err = errors.Join(f.subscribe(ctx, fail, nc, &gate, false), f.subscribe(ctx, fail, nc, &gate, true))
	if err == nil {
		err = f.resume(ctx, nc, lastLoss)
	}
	if err != nil {
		fail(err)
	}
	gate.Unlock()
	if err != nil {
		return false, err
	}

	f.link.Store(nc)
	if !f.Started() {
		close(f.started)
	}
	f.hub.metrics.FeedUp.Set(1)
	f.log.Info().Str("server", nc.ConnectedUrlRedacted()).Msg("feed connected")
	<-ctx.Done()
	f.lostAt.Store(int64(f.hub.now()))
	f.link.Store(nil)
	f.hub.metrics.FeedUp.Set(0)

	gate.Lock() // waits for the messages that are being published
	defer gate.Unlock()
	return true, context.Cause(ctx)
}

func (f *Feed) subscribe(ctx context.Context, fail context.CancelCauseFunc, nc *nats.Conn, gate *sync.RWMutex, private bool) error {
	prefix := f.subjects.Market + "."
	if private {
		prefix = f.subjects.Account + "."
	}
	sub, err := nc.Subscribe(prefix+">", func(msg *nats.Msg) {
		gate.RLock()
		defer gate.RUnlock()
		// The error handler hears of a drop too late to hold back the messages after it.
		if dropped, err := msg.Sub.Dropped(); dropped > 0 {
			fail(nats.ErrSlowConsumer)
		} else if err == nil && ctx.Err() == nil {
			f.receive(msg.Subject[len(prefix):], private, msg)
		}
	})
	if err != nil {
		return err
	}
	return sub.SetPendingLimits(maxPendingMessages, maxPendingBytes)
}

// resume waits until NATS has the subscriptions, then accounts for the time without them.
func (f *Feed) resume(ctx context.Context, nc *nats.Conn, lastLoss gapCause) error {
	if err := cmp.Or(nc.Flush(), nc.LastError()); err != nil {
		return err
	}
	if nc.ConnectedClusterName() != "" {
		// A flush says nothing of the other NATS nodes, which learn of a subscription a moment later.
		time.Sleep(routeSettle)
	}
	f.hub.loseAll(lastLoss)
	if f.peers == "" {
		return nil
	}
	if !f.Started() {
		f.adoptHistory(ctx, nc)
	}
	return f.serveHistory(nc)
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
func (f *Feed) Warming() bool { return f.peers != "" && !f.Started() }

// Down returns how long the link has been down, or 0 while it is up.
func (f *Feed) Down() time.Duration {
	if f.link.Load() != nil {
		return 0
	}
	return max(1, f.hub.now()-time.Duration(f.lostAt.Load()))
}

// Reach gives the hub a moment to catch up with a cursor from a replica that is
// ahead of this one. It reports whether it waited, which serves other cursors too.
func (f *Feed) Reach(key Key, cursor uint64) bool {
	nc := f.link.Load()
	if nc == nil || f.peers == "" || !f.hub.ahead(key, cursor) {
		return false
	}
	_ = catchUpWith(nc) // if this fails, the cursor gets out_of_sync
	return true
}

// catchUpWith returns when the hub has every message that NATS had sent at the call.
func catchUpWith(nc *nats.Conn) error {
	ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
	defer cancel()
	if err := nc.FlushWithContext(ctx); err != nil {
		return err
	}
	reached := make(chan struct{})
	if err := nc.Barrier(func() { close(reached) }); err != nil {
		return err
	}
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
