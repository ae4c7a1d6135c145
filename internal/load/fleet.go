package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Fleet is a set of connected clients, and the publisher that feeds them. One goroutine uses it at a time.
type Fleet struct {
	target    Target
	shape     Shape
	name      string // keeps this fleet's markets and accounts apart from any other's
	endpoints []endpoint
	markets   []market
	clients   []*Client
	readers   []*reader
	publisher *publisher

	ctx       context.Context // ends when the fleet closes
	cancel    context.CancelFunc
	done      sync.WaitGroup
	joinSlots chan struct{}
	connected atomic.Int64
	accounts  atomic.Int64

	opening Joins
	// empty is the server's usage before the first client came.
	empty *Usage
	// disturbed is set after a run that may have left events on their way.
	disturbed bool
}

const (
	// Clients come a few at a time at first, and all at once in a storm. Then the bound
	// keeps the handshakes under way within a listen queue, where a lost SYN costs a second.
	openingJoins = 64
	stormJoins   = 1024
	// openPatience is how long the opening may go on being refused, with no client getting in.
	openPatience = 5 * time.Second
)

// Open connects every client, and returns once each has received an event on each of its markets.
func Open(ctx context.Context, target Target, shape Shape) (*Fleet, error) {
	f, err := newFleet(target, shape)
	if err != nil {
		return nil, err
	}
	if err := f.open(ctx); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func newFleet(target Target, shape Shape) (*Fleet, error) {
	if err := shape.Validate(); err != nil {
		return nil, err
	}
	f := &Fleet{target: target, shape: shape, name: fmt.Sprintf("L%05x", rand.N(1<<20)), joinSlots: make(chan struct{}, stormJoins)}
	for _, address := range target.URLs {
		e, err := parseEndpoint(address, target.TLS)
		if err != nil {
			return nil, err
		}
		f.endpoints = append(f.endpoints, e)
	}
	if len(f.endpoints) == 0 {
		return nil, errors.New("no broker address")
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.markets = newMarkets(f.name, shape)
	clock := clock{time.Now()}
	for range min(runtime.GOMAXPROCS(0), shape.Sockets) {
		f.readers = append(f.readers, &reader{clock: clock, done: &f.done})
	}
	for i := range shape.Sockets {
		f.clients = append(f.clients, &Client{fleet: f, reader: f.readers[i%len(f.readers)], number: i, account: i, subs: chooseMarkets(i, shape)})
	}
	f.accounts.Store(int64(shape.Sockets))
	return f, nil
}

func (f *Fleet) open(ctx context.Context) (err error) {
	for _, r := range f.readers {
		if r.poller, err = newPoller(r, len(f.clients)/len(f.readers)+1); err != nil {
			return err
		}
	}
	if f.publisher, err = newPublisher(f); err != nil {
		return err
	}
	f.empty = f.usage(ctx)
	start := time.Now()
	if err := f.joinAll(ctx); err != nil {
		return err
	}
	f.opening = newJoins(len(f.clients), time.Since(start))
	if full := f.usage(ctx); f.empty != nil && full != nil {
		f.opening.ServerMicrosEach = float64((full.CPU - f.empty.CPU).Microseconds()) / float64(len(f.clients))
	}
	return f.synchronize(ctx)
}

func (f *Fleet) joinAll(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range openingJoins {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(f.clients) && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := f.joinPatiently(ctx, f.clients[i]); err != nil {
					fail(err)
				}
			}
		})
	}
	finished := make(chan struct{})
	go func() {
		workers.Wait()
		close(finished)
	}()
	for waiting := true; waiting; {
		select {
		case <-finished:
			waiting = false
		case <-time.After(minSamplePeriod):
			if f.target.Opening != nil {
				f.target.Opening(int(f.connected.Load()))
			}
		}
	}
	if err := context.Cause(ctx); err != nil {
		err = fmt.Errorf("stopped at %d of %d sockets: %w", f.connected.Load(), len(f.clients), err)
		if hint := advice(err); hint != "" {
			return fmt.Errorf("%w\n%s", err, hint)
		}
		return err
	}
	return nil
}

func (f *Fleet) joinPatiently(ctx context.Context, c *Client) error {
	connected, since := f.connected.Load(), time.Now()
	for attempt := 0; ; attempt++ {
		err := f.join(ctx, c, attempt)
		if now := f.connected.Load(); now > connected {
			connected, since = now, time.Now()
		}
		if err == nil || !passing(err) || time.Since(since) > openPatience || !sleep(ctx, backoff(attempt)) {
			return err
		}
	}
}

// rejoin brings back a client whose socket has ended. The caller holds the client's lock.
func (f *Fleet) rejoin(c *Client) {
	if f.ctx.Err() != nil {
		return
	}
	f.done.Go(func() {
		// Counting from 1 sends the client to the next server, so that it resumes on another replica.
		for attempt := 1; f.ctx.Err() == nil; attempt++ {
			f.joinSlots <- struct{}{}
			err := f.join(f.ctx, c, attempt)
			<-f.joinSlots
			if err == nil {
				return
			}
			sleep(f.ctx, backoff(attempt))
		}
	})
}

// join opens one socket for c, and waits for its acks.
func (f *Fleet) join(ctx context.Context, c *Client, attempt int) (err error) {
	r := c.reader
	defer func() {
		if err != nil && ctx.Err() == nil {
			r.mu.Lock()
			r.tally.refusals.count(reasonOf(err), 1)
			r.mu.Unlock()
		}
	}()
	r.mu.Lock()
	who, cursors := caller{number: c.number, turn: c.number + attempt, account: f.accountName(c.account)}, c.cursors()
	r.mu.Unlock()
	conn, early, err := f.connect(ctx, who, cursors)
	if err != nil {
		return err
	}

	outcome := make(chan error, 1)
	r.mu.Lock()
	if c.link, err = r.attach(conn, c); err == nil {
		c.frames, c.unacked, c.joining = frameReader{}, len(c.subs), outcome
		c.consume(early, r.clock.now())
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeoutCause(ctx, joinTimeout, errNoAck)
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if c.joining == outcome {
			c.end(context.Cause(ctx))
		}
	})()
	defer cancel()
	return <-outcome
}

var errNoAck = errors.New("no ack")

func (f *Fleet) accountName(number int) string { return fmt.Sprintf("load-%s-%d", f.name, number) }

// each visits every client with its lock held, until visit returns false. It reports whether it visited all.
func (f *Fleet) each(visit func(*Client) bool) bool {
	for _, c := range f.clients {
		c.reader.mu.Lock()
		more := visit(c)
		c.reader.mu.Unlock()
		if !more {
			return false
		}
	}
	return true
}

// collect takes what the readers have counted since it was last called.
func (f *Fleet) collect() *tally {
	sum := new(tally)
	for _, r := range f.readers {
		r.mu.Lock()
		sum.add(&r.tally)
		r.tally = tally{}
		r.mu.Unlock()
	}
	return sum
}

func (f *Fleet) usage(ctx context.Context) *Usage {
	if f.target.Usage == nil {
		return nil
	}
	usage, err := f.target.Usage(ctx)
	if err != nil {
		return nil
	}
	return &usage
}

// Close closes every socket, and waits for the fleet's goroutines.
func (f *Fleet) Close() {
	f.cancel()
	goodbye := appendFrame(nil, opClose, []byte{1000 >> 8, 1000 & 0xFF})
	hangUpAll := func(c *Client) bool {
		if c.link != nil {
			_ = c.link.write(goodbye)
			c.end(errCut)
		}
		return true
	}
	f.each(hangUpAll)
	// Holding every slot waits out the joins under way, one of which may yet have succeeded.
	for range cap(f.joinSlots) {
		f.joinSlots <- struct{}{}
	}
	f.each(hangUpAll)
	for range cap(f.joinSlots) {
		<-f.joinSlots
	}
	for _, r := range f.readers {
		if r.poller != nil {
			r.poller.stop()
		}
	}
	f.done.Wait()
	if f.publisher != nil {
		f.publisher.conn.Close()
	}
}

func backoff(attempt int) time.Duration {
	limit := 100 * time.Millisecond << min(attempt, 4)
	return limit/2 + rand.N(limit/2)
}

// sleep reports whether it slept for all of d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
