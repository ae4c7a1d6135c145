package load

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// A publisher sends stamped events to NATS. One goroutine uses it at a time.
type publisher struct {
	conn    *nats.Conn
	clock   clock
	catalog *catalog
	// outputs is indexed by stream, and ends before the venue's own.
	outputs []output
	// turns holds, for each source with no skew, the stream that is next.
	turns   []int
	random  *rand.Rand
	message nats.Msg
	// firstSeq is the number before each stream's first, when the publisher numbers events.
	firstSeq uint64
}

// An output is the publisher's side of one stream.
type output struct {
	subject string
	// head is the number of events published.
	head uint64
	book *movingBook
	// refill makes the book's next message a snapshot. A broker's request sets it from another goroutine.
	refill atomic.Bool
}

// tick is the shortest time between two batches. What falls due within it leaves in one write.
const tick = time.Millisecond

const seqHeader = "Wsbroker-Seq"

func newPublisher(f *Fleet) (*publisher, error) {
	// With no reconnect buffer, a broken link is an error here and not a gap blamed on the server.
	options := append([]nats.Option{nats.Name("wsbroker load"), nats.NoReconnect()}, f.target.NATSOptions...)
	conn, err := nats.Connect(f.target.NATS, options...)
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS (see --nats): %w", err)
	}
	sources := f.catalog.sources
	last := sources[len(sources)-1]
	p := &publisher{
		conn: conn, clock: f.clock, catalog: f.catalog, random: newRandom(1),
		outputs: make([]output, last.first+last.count), turns: make([]int, len(sources)),
	}
	for i := range p.outputs {
		s, prefix := &f.catalog.streams[i], cmp.Or(f.target.Subjects.Market, "md")
		if s.source.Scope == policy.PerAccount {
			prefix = cmp.Or(f.target.Subjects.Account, "acct")
		}
		if p.outputs[i].subject = prefix + "." + s.Subject(); hasEntries(s.source.Kind) {
			p.outputs[i].book = newMovingBook(s.source, p.random)
		}
	}
	if f.target.Numbered {
		p.message.Header = nats.Header{seqHeader: {""}}
		p.firstSeq = uint64(time.Now().UnixMicro())
	}
	if err := cmp.Or(p.serveRefills(cmp.Or(f.target.Subjects.Refill, "wsbroker.refill")), f.serveCommands(conn), conn.Flush()); err != nil {
		conn.Close()
		return nil, fmt.Errorf("subscribing on NATS: %w", err)
	}
	return p, nil
}

// serveRefills answers a broker that has lost a book with a snapshot, in the place of that book's next delta.
func (p *publisher) serveRefills(prefix string) error {
	for _, from := range p.catalog.sources {
		if !hasEntries(from.Kind) {
			continue
		}
		books := make(map[string]*output, from.count)
		for i := from.first; i < from.first+from.count; i++ {
			books[p.catalog.streams[i].Market+p.catalog.streams[i].Account] = &p.outputs[i]
		}
		_, err := p.conn.Subscribe(prefix+"."+from.Channel, func(request *nats.Msg) {
			var wanted frames.ServerMessage
			if json.Unmarshal(request.Data, &wanted) == nil && books[wanted.Market+wanted.Account] != nil {
				books[wanted.Market+wanted.Account].refill.Store(true)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) publish(stream int, due time.Time) error {
	out := &p.outputs[stream]
	out.head++
	event, payload := stamp{uint32(stream), uint32(out.head), p.clock.at(due)}, p.message.Data[:0]
	if out.book != nil {
		payload = out.book.appendNext(payload, event, out.refill.Swap(false), p.random)
	} else {
		payload = event.append(payload)
	}
	p.message.Subject, p.message.Data = out.subject, appendPadding(payload, p.catalog.streams[stream].source.Size.of(event))
	if p.message.Header != nil {
		p.message.Header[seqHeader][0] = strconv.FormatUint(p.firstSeq+out.head, 10)
	}
	if err := p.conn.PublishMsg(&p.message); err != nil {
		return fmt.Errorf("publishing to NATS: %w", err)
	}
	return nil
}

// everyStream publishes one event on each stream, which for a book is a snapshot.
func (p *publisher) everyStream() error {
	for i := range p.outputs {
		p.outputs[i].refill.Store(true)
		if err := p.publish(i, time.Now()); err != nil {
			return err
		}
	}
	return nil
}

// next chooses the stream for an event of source i.
func (p *publisher) next(i int) int {
	from := p.catalog.sources[i]
	if from.popularity != nil {
		return from.first + from.pick(p.random)
	}
	turn := p.turns[i]
	p.turns[i] = (turn + 1) % from.count
	return from.first + turn
}

// A publication is what the publisher did in one run.
type publication struct {
	events uint64
	// lag is how long after they were due the events were handed to NATS.
	lag histogram
	err error
}

// run publishes each feed at scale times its rate, until ctx ends.
func (p *publisher) run(ctx context.Context, start time.Time, scale float64) *publication {
	out := new(publication)
	var schedules []schedule
	for i, from := range p.catalog.sources {
		if from.count == 0 {
			continue
		}
		schedules = append(schedules, schedule{rate: scale * float64(from.Rate), burst: from.Burst, act: func(due time.Time) error {
			out.events++
			out.lag.record(p.clock.now()-p.clock.at(due), 1)
			return p.publish(p.next(i), due)
		}})
	}
	out.err = keepSchedules(ctx, start, schedules)
	return out
}
