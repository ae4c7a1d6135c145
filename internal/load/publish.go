package load

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// A publisher sends stamped events to NATS, to each market in turn.
type publisher struct {
	conn     *nats.Conn
	clock    clock
	subjects []string
	// heads holds the number of events published on each market.
	heads   []uint64
	next    int
	message nats.Msg
	// firstSeq is the number before each market's first, when the publisher numbers events.
	firstSeq uint64
}

// tick is the shortest time between two batches. What falls due within it leaves in one write.
const tick = time.Millisecond

func newPublisher(f *Fleet) (*publisher, error) {
	// With no reconnect buffer, a broken link is an error here and not a gap blamed on the server.
	options := append([]nats.Option{nats.Name("wsbroker load"), nats.NoReconnect()}, f.target.NATSOptions...)
	conn, err := nats.Connect(f.target.NATS, options...)
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS (see --nats): %w", err)
	}
	p := &publisher{conn: conn, clock: f.readers[0].clock, heads: make([]uint64, len(f.markets))}
	for _, m := range f.markets {
		p.subjects = append(p.subjects, f.target.Subject+m.name)
	}
	p.message.Data = blankPayload(f.shape.Payload)
	if f.target.Numbered {
		p.message.Header = nats.Header{seqHeader: {""}}
		p.firstSeq = uint64(time.Now().UnixMicro())
	}
	return p, nil
}

const seqHeader = "Wsbroker-Seq"

func (p *publisher) publish(due time.Time) error {
	market := p.next
	p.next = (p.next + 1) % len(p.heads)
	p.heads[market]++
	stamp{uint32(market), uint32(p.heads[market]), p.clock.at(due)}.put(p.message.Data)
	p.message.Subject = p.subjects[market]
	if p.message.Header != nil {
		p.message.Header[seqHeader][0] = strconv.FormatUint(p.firstSeq+p.heads[market], 10)
	}
	if err := p.conn.PublishMsg(&p.message); err != nil {
		return fmt.Errorf("publishing to NATS: %w", err)
	}
	return nil
}

// everyMarket publishes one event on each market.
func (p *publisher) everyMarket() error {
	for range p.heads {
		if err := p.publish(time.Now()); err != nil {
			return err
		}
	}
	return nil
}

// A feed is what the publisher did in one run.
type feed struct {
	events uint64
	// lag is how long after they were due the events were handed to NATS.
	lag histogram
	err error
}

// run publishes until ctx ends. It is open-loop: event n is due at start + n/rate whatever
// became of the others, and carries that time, so a stall is charged to every event that it delays.
func (p *publisher) run(ctx context.Context, start time.Time, rate float64) *feed {
	out := new(feed)
	if rate == 0 {
		return out
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	due := start
	for {
		select {
		case <-ctx.Done():
			return out
		case <-timer.C:
		}
		now := time.Now()
		for batch := 1; due.Before(now); batch++ {
			if out.err = p.publish(due); out.err != nil {
				return out
			}
			out.events++
			out.lag.record(p.clock.now()-p.clock.at(due), 1)
			due = start.Add(time.Duration(min(float64(out.events)/rate, 1e9) * float64(time.Second)))
			if batch%1024 == 0 && ctx.Err() != nil {
				return out
			}
		}
		timer.Reset(max(time.Until(due), tick))
	}
}
