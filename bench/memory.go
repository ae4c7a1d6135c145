package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/frames"
)

// A memoryCase is a load that tempts the broker to hold too much.
type memoryCase struct {
	name, title string
	historyMiB  int
	run         func(*lab, context.Context, *server) error
}

var memoryCases = []memoryCase{
	{"accounts", "an event each for a million accounts", 16, (*lab).manyAccounts},
	{"ingest", "100,000 events a second", 256, (*lab).steadyIngest},
	{"flood", "small events as fast as NATS takes them", 256, (*lab).flood},
	{"state", "1,400 state values of 98 KiB", 256, (*lab).largeValues},
	{"trickle", "readers that trickle, on many streams", 16, (*lab).trickle},
	{"replays", "readers that ask for replays and stop", 128, (*lab).abandonedReplays},
}

// memory compares the broker's peak resident memory in each case with the rule: 1.25 × history.bytes, plus 192 MiB.
func (l *lab) memory(ctx context.Context, t *table) error {
	var failures []error
	for range l.Runs {
		for _, c := range memoryCases {
			if !slices.Contains(l.Cases, c.name) {
				continue
			}
			if err := l.peakMemory(ctx, t, c); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
				log.Print(failures[len(failures)-1])
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	t.Notes = append(t.Notes, "The rule also allows for each socket and subscription. There are at most 100 sockets here, and nothing is allowed for them.")
	return errors.Join(failures...)
}

func (l *lab) peakMemory(ctx context.Context, t *table, c memoryCase) error {
	setup := brokerSetup{config: fmt.Sprintf("history: {bytes: %dMiB}\n%s", c.historyMiB, plainSocketConfig)}
	// With a second core, NATS messages can be read faster than they are handled.
	setup.cpus = l.ServerCPU + "," + l.LoadCPU
	if l.Servers[0] == "earlier" {
		setup.path = l.earlierPath()
	}
	s, err := l.startBroker(ctx, setup)
	if err != nil {
		return err
	}
	defer s.stop()
	runErr := c.run(l, ctx, s)
	peak, err := peakResident(s.pid)
	if err != nil {
		return errors.Join(runErr, err)
	}
	rule := 1.25*float64(c.historyMiB) + 192
	t.record(c.title, column{"history.bytes", "MiB", false}, float64(c.historyMiB), nil)
	t.record(c.title, column{"peak resident", "MiB", false}, peak/mebibyte, nil)
	t.record(c.title, column{"peak", "% of the rule", false}, 100*peak/mebibyte/rule, nil)
	return runErr
}

// jsonOf is a payload of the given size.
func jsonOf(size int) []byte { return []byte(`"` + strings.Repeat("x", size-2) + `"`) }

func marketName(i int) string { return "M" + strconv.Itoa(i) }

func marketNames(from, to, step int) (names []string) {
	for i := from; i < to; i += step {
		names = append(names, marketName(i))
	}
	return names
}

func (l *lab) manyAccounts(ctx context.Context, s *server) error {
	return l.publishEach(ctx, s, l.scaled(1_000_000), func(i int) string { return "acct.fills.a" + strconv.Itoa(i) }, jsonOf(200))
}

// steadyIngest lasts long enough, at the default step, to fill the history twice.
func (l *lab) steadyIngest(ctx context.Context, s *server) error {
	scenario := l.scenario("ingest")
	scenario.Plan.Duration = l.steps(10)
	_, err := runOnce(ctx, s.target, scenario)
	return err
}

// flood writes the NATS protocol by hand, which is faster than any broker reads it.
func (l *lab) flood(ctx context.Context, _ *server) error {
	conn, err := net.Dial("tcp", strings.TrimPrefix(l.feedURL, "nats://"))
	if err != nil {
		return err
	}
	defer conn.Close()
	var batch []byte
	for i := range 5000 {
		batch = fmt.Appendf(batch, "PUB %s%s 7\r\n{\"n\":1}\r\n", subjectPrefix, marketName(i))
	}
	_, err = conn.Write([]byte(`CONNECT {"verbose":false}` + "\r\n"))
	for start := time.Now(); err == nil && ctx.Err() == nil && time.Since(start) < l.steps(3); {
		_, err = conn.Write(batch)
	}
	return err
}

// largeValues also checks that every value was kept, since they fit in the history.
func (l *lab) largeValues(ctx context.Context, s *server) error {
	const size = 98 << 10
	count := l.scaled(1400)
	if err := l.publishEach(ctx, s, count, func(i int) string { return "md.ticker." + marketName(i) }, jsonOf(size)); err != nil {
		return err
	}
	// Each takes a share, to stay within an account's burst of replayed bytes.
	const readers = 50
	conns, err := subscribers(ctx, s, min(readers, count), false, func(i int) frames.Request {
		return frames.Request{Op: frames.OpSubscribe, Channel: "ticker", Markets: marketNames(i, count, readers)}
	})
	defer closeAll(conns)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	kept := 0
	for i, conn := range conns {
		for acks := len(marketNames(i, count, readers)); acks > 0; {
			n, err := skip(ctx, conn)
			switch {
			case err != nil:
				return err
			case n > size:
				kept++
			default:
				acks--
			}
		}
	}
	if kept != count {
		return fmt.Errorf("only %d of %d values were kept", kept, count)
	}
	return nil
}

// trickle has each reader hold 50 streams of its own, so that no two pin the same events.
func (l *lab) trickle(ctx context.Context, s *server) error {
	readers := l.scaled(100)
	markets := 50 * readers
	conns, err := subscribers(ctx, s, readers, true, func(i int) frames.Request {
		return frames.Request{Op: frames.OpSubscribe, Channel: "trades", Markets: marketNames(i, markets, readers)}
	})
	defer closeAll(conns)
	if err != nil {
		return err
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, conn := range conns {
		reading.Go(func() {
			for range time.Tick(50 * time.Millisecond) {
				if _, err := skip(ctx, conn); err != nil {
					return
				}
			}
		})
	}
	return l.publishEach(ctx, s, 200*markets, func(i int) string { return subjectPrefix + marketName(i%markets) }, jsonOf(1000))
}

// abandonedReplays asks for a stream's history again each time that it has been replaced, and never reads.
func (l *lab) abandonedReplays(ctx context.Context, s *server) error {
	const events, size, rounds, readers = 1000, 50_000, 12, 8
	market := marketName(0)
	var conns []*websocket.Conn
	defer func() { closeAll(conns) }()
	for round := range rounds {
		if err := l.publishEach(ctx, s, events, func(int) string { return subjectPrefix + market }, jsonOf(size)); err != nil {
			return err
		}
		seq, err := head(ctx, s, market)
		if err != nil {
			return err
		}
		for i := range readers {
			conn, err := subscriber(ctx, s, round*readers+i+1, true, frames.Request{
				Op: frames.OpSubscribe, Channel: "trades", Market: &market, Since: frames.CursorAt(seq - events*9/10),
			})
			if err != nil {
				return err
			}
			conns = append(conns, conn)
		}
	}
	_, err := head(ctx, s, market) // by now the broker has read the last requests
	return err
}
