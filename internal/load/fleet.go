package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// A Fleet is a set of connected clients, and the publisher that feeds them. One goroutine uses it at a time.
type Fleet struct {
	target    Target
	traffic   *Traffic
	name      string // keeps this fleet's markets and accounts apart from any other's
	endpoints []endpoint
	clock     clock
	catalog   *catalog
	clients   []*Client
	groups    [][]*Client
	readers   []*reader
	// publisher is nil if the traffic has no feed.
	publisher *publisher
	// fanout is the mean number of subscribers of an event.
	fanout float64

	ctx       context.Context // ends when the fleet closes
	cancel    context.CancelFunc
	done      sync.WaitGroup
	joinSlots chan struct{}
	connected atomic.Int64
	accounts  atomic.Int64
	// throttled is set while slow readers keep to their rate. At the end of a run they catch up.
	throttled atomic.Bool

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

// Open connects every client, and returns once each has received an event on each of its fed streams.
func Open(ctx context.Context, target Target, traffic *Traffic) (*Fleet, error) {
	f, err := newFleet(target, traffic)
	if err != nil {
		return nil, err
	}
	if err := f.open(ctx); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func newFleet(target Target, traffic *Traffic) (*Fleet, error) {
	if err := traffic.Bind(target.Channels); err != nil {
		return nil, err
	}
	f := &Fleet{target: target, traffic: traffic, clock: clock{time.Now()}, name: fmt.Sprintf("L%05x", rand.N(1<<20)), joinSlots: make(chan struct{}, stormJoins)}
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
	f.catalog = newCatalog(traffic, f.name, f.accountName)
	for range min(runtime.GOMAXPROCS(0), traffic.Clients()) {
		f.readers = append(f.readers, &reader{tallies: make([]tally, len(traffic.Groups))})
	}
	taken := map[*source]int{}
	for g := range traffic.Groups {
		group := &traffic.Groups[g]
		for range group.Clients {
			i := len(f.clients)
			r := f.readers[i%len(f.readers)]
			c := &Client{fleet: f, reader: r, group: group, number: i, account: i, tally: &r.tallies[g], subs: f.catalog.choose(group, i, taken)}
			f.clients = append(f.clients, c)
			f.fanout += f.share(c)
		}
		f.groups = append(f.groups, f.clients[len(f.clients)-group.Clients:])
	}
	f.accounts.Store(int64(len(f.clients)))
	return f, nil
}

// share is the part of all the events that falls on the streams of c.
func (f *Fleet) share(c *Client) (sum float64) {
	total := f.traffic.Rate()
	for _, sub := range c.subs {
		if from := f.catalog.streams[sub.stream].source; from != nil {
			sum += float64(from.Rate) / total * from.share(int(sub.stream)-from.first)
		}
	}
	return sum
}

func (f *Fleet) open(ctx context.Context) (err error) {
	for _, r := range f.readers {
		if err := r.start(); err != nil {
			return err
		}
	}
	if len(f.traffic.Feeds) > 0 {
		if f.publisher, err = newPublisher(f); err != nil {
			return err
		}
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
			c.tally.refusals.count(reasonOf(err), 1)
			r.mu.Unlock()
		}
	}()
	r.mu.Lock()
	who := caller{number: c.number, turn: c.number + attempt, identity: f.identity(c.group, c.account), narrow: c.group.slow()}
	cursors, acks := c.cursors()
	r.mu.Unlock()
	conn, err := f.connect(ctx, who, cursors)
	if err != nil {
		return err
	}

	outcome := make(chan error, 1)
	r.mu.Lock()
	c.socket, c.unacked, c.joining = &socket{client: c, conn: conn}, acks, outcome
	conn.Start(c.socket)
	c.finishJoin()
	r.mu.Unlock()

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

func (f *Fleet) accountPrefix() string         { return "load-" + f.name + "-" }
func (f *Fleet) accountName(number int) string { return f.accountPrefix() + strconv.Itoa(number) }

func (f *Fleet) identity(group *Group, account int) Identity {
	return Identity{f.accountName(account), group.Tier, group.Permissions}
}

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

// collect takes what the readers have counted for each group since it was last called, and adds their lag to readLag.
func (f *Fleet) collect(readLag *histogram) []tally {
	groups := make([]tally, len(f.groups))
	for _, r := range f.readers {
		r.mu.Lock()
		for i := range groups {
			groups[i].add(&r.tallies[i])
		}
		readLag.add(&r.readLag)
		clear(r.tallies)
		r.readLag = histogram{}
		r.mu.Unlock()
	}
	return groups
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
	hangUpAll := func(c *Client) bool {
		if c.socket != nil {
			c.socket.conn.End(frames.Close{Code: 1000})
			c.leave(errCut)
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
		if r.transport != nil {
			r.transport.Close()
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
