package fanout

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
)

const (
	seqHeader  = "Wsbroker-Seq"
	headHeader = "Wsbroker-Head"

	// routeSettle is the time allowed for a message or a subscription to cross a NATS cluster.
	routeSettle = 100 * time.Millisecond
	// syncTimeout bounds the wait for messages that NATS has already sent.
	syncTimeout = time.Second
	// maxHeld bounds the messages that a new link keeps until it is released.
	maxHeld = 48 << 20
	// Pings keep a quiet link talking, and one that brings nothing for maxSilence has failed.
	pingInterval, maxSilence = 2 * time.Second, 7 * time.Second
)

// A link is one connection to NATS. It knows no stream. Its messages are held until it is released.
type link struct {
	feed     *Feed
	nc       *nats.Conn
	ctx      context.Context // ends, with the cause, when the link fails
	fail     context.CancelCauseFunc
	lameDuck chan struct{}
	// repairInbox is the prefix under which peers send what they were asked for.
	repairInbox string

	subscriptions atomic.Pointer[[]*nats.Subscription]
	// On the hub's clock.
	throttledAt, heardAt atomic.Int64

	mu               sync.Mutex
	flowing, retired bool
	held             []arrival
	heldBytes        int
	overflowed       bool
	// Set while two links overlap: the old one records, and the new one filters.
	recorder, filter *overlap
}

// connect returns a link once NATS has its subscriptions.
func (f *Feed) connect(ctx context.Context) (*link, error) {
	var err error
	l := &link{feed: f, lameDuck: make(chan struct{}, 1)}
	l.ctx, l.fail = context.WithCancelCause(ctx)
	l.nc, err = f.dial("feed", nats.NoReconnect(), nats.NoEcho(), l.throttle,
		nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(math.MaxInt), // see watch
		nats.LameDuckModeHandler(func(*nats.Conn) { signal(l.lameDuck) }),
		nats.ClosedHandler(func(*nats.Conn) { l.fail(nats.ErrConnectionClosed) }),
		nats.ErrorHandler(l.onError))
	if err != nil {
		l.fail(err)
		return nil, err
	}
	go l.watch()
	if err = errors.Join(l.subscribe(f.subjects.Market+".", false), l.subscribe(f.subjects.Account+".", true)); err == nil {
		err = l.nc.Flush()
	}
	if refused := l.nc.LastError(); err == nil && errors.Is(refused, nats.ErrPermissionViolation) {
		err = refused
	}
	if err != nil {
		l.close()
		return nil, err
	}
	if l.nc.ConnectedClusterName() != "" {
		// A flush says nothing of the other NATS nodes, which learn of a subscription a moment later.
		pause(ctx, routeSettle)
	}
	return l, nil
}

// watch fails a link that has gone silent. Counting pongs would fail a busy one too, since they wait behind its messages.
func (l *link) watch() {
	const step = 500 * time.Millisecond // in steps, so that a process which was paused does not blame the link
	var last int64
	for silence := time.Duration(0); silence < maxSilence; silence += step {
		if !pause(l.ctx, step) {
			return
		}
		if active := max(l.heardAt.Load(), l.throttledAt.Load()); active != last {
			last, silence = active, -step
		}
	}
	l.fail(nats.ErrStaleConnection)
}

// onError ends the link only if it has lost one of the feed's own subscriptions.
func (l *link) onError(_ *nats.Conn, _ *nats.Subscription, err error) {
	subjects := l.feed.subjects
	for _, prefix := range []string{subjects.Market, subjects.Account} {
		if strings.Contains(err.Error(), `Subscription to "`+prefix+".") {
			l.fail(err)
			return
		}
	}
	l.feed.noisy.Warn().Err(err).Str("connection", "feed").Msg("NATS reported an error")
}

func (l *link) subscribe(prefix string, private bool) error {
	sub, err := l.nc.Subscribe(prefix+">", func(msg *nats.Msg) {
		if a, ok := l.feed.read(msg, msg.Subject[len(prefix):], private); ok {
			l.pass(a)
		}
	})
	if err != nil {
		return err
	}
	subscriptions := []*nats.Subscription{sub}
	if before := l.subscriptions.Load(); before != nil {
		subscriptions = append(subscriptions, *before...)
	}
	l.subscriptions.Store(&subscriptions)
	return sub.SetPendingLimits(-1, -1) // the throttle bounds them, and drops nothing
}

// read names a message's stream and number. It reports false if there is nothing to pass on.
func (f *Feed) read(msg *nats.Msg, subject string, private bool) (a arrival, ok bool) {
	var reason string
	if a.key, a.channel, reason = f.hub.route(subject, private); reason != "" {
		f.unrouted.add(reason)
		f.noisy.Warn().Str("subject", msg.Subject).Str("reason", reason).Msg("dropped a feed message: its subject names no stream")
		return a, false
	}
	a.data = msg.Data
	number := seqHeader
	if len(msg.Data) == 0 && header(msg, headHeader) != "" {
		a.sort, number = arrivedHead, headHeader
	}
	if !f.hub.publisherSeq {
		return a, a.sort != arrivedHead
	}
	if a.seq, ok = frames.ParseWhole(header(msg, number)); !ok || a.seq == 0 && a.sort != arrivedHead {
		a.sort, a.seq = arrivedUnnumbered, 0
	}
	return a, true
}

// header finds a header in any letter case.
func header(msg *nats.Msg, name string) string {
	values, found := msg.Header[name]
	if !found {
		for key := range msg.Header {
			if strings.EqualFold(key, name) {
				values = msg.Header[key]
			}
		}
	}
	if len(values) == 0 {
		return ""
	}
	return strings.TrimSpace(values[0])
}

func (l *link) pass(a arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.retired:
	case l.flowing:
		l.forward(a)
	case l.overflowed || l.heldBytes > maxHeld:
		l.held, l.heldBytes, l.overflowed = nil, 0, true
	default:
		l.held, l.heldBytes = append(l.held, a), l.heldBytes+a.size()
	}
}

// forward needs mu.
func (l *link) forward(a arrival) {
	if l.recorder != nil {
		l.recorder.record(&a)
	}
	if l.filter == nil || l.filter.admit(&a) {
		l.feed.hub.ingest(a)
	}
}

// release lets the messages through. If too many had come to be held, it reports
// false and starts to hold afresh, so that the caller can first mark the loss.
func (l *link) release(overlaps bool) (whole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.overflowed {
		l.overflowed = false
		return false
	}
	for _, a := range l.held {
		a.overlaps = overlaps && a.sort == arrivedEvent
		l.forward(a)
	}
	l.held, l.heldBytes, l.flowing = nil, 0, true
	return true
}

// retire returns when the link will pass on nothing more.
func (l *link) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retired, l.held = true, nil
}

func (l *link) close() {
	l.fail(nats.ErrConnectionClosed)
	l.retire()
	l.nc.Close()
}

// catchUp returns when the hub has applied every message that NATS had sent at the call.
func (l *link) catchUp(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	if err := l.nc.FlushWithContext(ctx); err != nil {
		return err
	}
	reached := make(chan struct{})
	if err := l.nc.Barrier(func() { close(reached) }); err != nil {
		return err
	}
	select {
	case <-reached:
		l.feed.hub.drain()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
