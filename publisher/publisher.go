// Package publisher is the venue's end of the broker's feed. It numbers each
// stream's messages, names their subjects, sends heads so that a lost last
// message shows, and answers the broker's requests for a snapshot.
package publisher

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	seqHeader  = "Wsbroker-Seq"
	headHeader = "Wsbroker-Head"
	// maxHeadBackoff is the longest pause between a quiet stream's heads, in head intervals.
	maxHeadBackoff = 32
)

// ErrClosed is returned by Publish after Close.
var ErrClosed = errors.New("publisher: closed")

// Options are all optional.
type Options struct {
	// Source answers refills. Without one, they are ignored.
	Source Source
	// HeadInterval is how long a stream is quiet before its first head: 1 s by
	// default. The pause then doubles, up to 32 times that.
	HeadInterval time.Duration
	// The prefixes are the broker's subjects.market, subjects.account and subjects.refill, and have the same defaults.
	MarketPrefix, AccountPrefix, RefillPrefix string
}

// A Publisher is safe for concurrent use. Each stream must have only one.
type Publisher struct {
	nc      *nats.Conn
	options Options
	refills *nats.Subscription // nil without a Source

	mu      sync.Mutex            // taken after the Source's lock, and held while sending, so that numbers leave in order
	streams map[Stream]*numbering // by canonical name
	closed  bool
}

// A numbering is where one stream stands.
type numbering struct {
	stream    Stream // as the caller spells it
	subject   string
	seq       uint64
	head      *time.Timer
	headPause time.Duration
}

// New starts to answer refills on nc, which stays the caller's to close.
func New(nc *nats.Conn, options Options) (*Publisher, error) {
	options.HeadInterval = cmp.Or(options.HeadInterval, time.Second)
	options.MarketPrefix = cmp.Or(options.MarketPrefix, "md")
	options.AccountPrefix = cmp.Or(options.AccountPrefix, "acct")
	options.RefillPrefix = cmp.Or(options.RefillPrefix, "wsbroker.refill")
	p := &Publisher{nc: nc, options: options, streams: make(map[Stream]*numbering)}
	if options.Source != nil {
		var err error
		if p.refills, err = nc.Subscribe(options.RefillPrefix+".>", p.refill); err != nil {
			return nil, fmt.Errorf("publisher: listening for refills: %w", err)
		}
	}
	return p, nil
}

// Publish sends a JSON payload under the stream's next number. A message that
// NATS refuses still uses up its number, so that subscribers learn of the loss.
func (p *Publisher) Publish(stream Stream, payload []byte) error {
	return p.send(stream, payload, 1)
}

// send advances the stream's number by step, which is 0 to repeat the newest.
func (p *Publisher) send(stream Stream, payload []byte, step uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	name := stream.canonical()
	n := p.streams[name]
	if n == nil {
		subject, err := name.subject(p.options)
		if err != nil {
			return err
		}
		// The clock is ahead of every number that an earlier run used.
		n = &numbering{subject: subject, seq: uint64(time.Now().UnixMicro())}
		n.head = time.AfterFunc(p.options.HeadInterval, func() { p.headIsDue(name) })
		p.streams[name] = n
	}
	n.stream = stream
	n.seq += step
	n.headPause = p.options.HeadInterval
	n.head.Reset(n.headPause)
	return p.nc.PublishMsg(n.message(seqHeader, payload))
}

func (p *Publisher) headIsDue(stream Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.streams[stream]; n != nil {
		_ = p.nc.PublishMsg(n.message(headHeader, nil)) // the next head says the same
		n.headPause = min(2*n.headPause, maxHeadBackoff*p.options.HeadInterval)
		n.head.Reset(n.headPause)
	}
}

// Forget sends a last head and frees a stream that has ended, such as an expired market's.
// Publishing on it again shows as a gap.
func (p *Publisher) Forget(stream Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forget(stream.canonical())
}

func (p *Publisher) forget(stream Stream) {
	if n := p.streams[stream]; n != nil {
		n.head.Stop()
		_ = p.nc.PublishMsg(n.message(headHeader, nil)) // nothing more can be done for it
		delete(p.streams, stream)
	}
}

// Close sends each stream's last head, and waits for NATS to have everything.
func (p *Publisher) Close() error {
	if p.refills != nil {
		_ = p.refills.Unsubscribe() // fails only if it has already ended
	}
	p.mu.Lock()
	p.closed = true
	for stream := range p.streams {
		p.forget(stream)
	}
	p.mu.Unlock()
	return p.nc.Flush()
}

func (n *numbering) message(header string, payload []byte) *nats.Msg {
	return &nats.Msg{Subject: n.subject, Header: nats.Header{header: {strconv.FormatUint(n.seq, 10)}}, Data: payload}
}
