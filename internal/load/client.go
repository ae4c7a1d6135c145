package load

import (
	"errors"
	"fmt"
)

// A Client is one well-behaved subscriber, over all the sockets that it opens in turn.
// Its exported methods are for a Dialect to call from Decode.
type Client struct {
	fleet  *Fleet
	reader *reader
	number int

	// Guarded by reader.mu.
	subs    []subscription
	last    *subscription // took the last event
	link    link          // nil between sockets
	frames  frameReader
	now     micros // when the bytes being handled were read
	unacked int
	joining chan<- error // takes the outcome of a join, and is nil otherwise
	account int
	delay   delaySum
}

// A link is an open socket. The caller holds reader.mu.
type link interface {
	write(frame []byte) error
	close()
}

// A subscription is a client's place in one market.
type subscription struct {
	market uint32
	// index and seq are those of the last event. A seq of 0 is unknown.
	index uint32
	seq   uint64
	// started is set by the first event. Excused is set from an out_of_sync to the next event.
	started, excused bool
}

// Event checks and times one delivery. A server that does not number events passes a seq of 0.
func (c *Client) Event(payload []byte, seq uint64) {
	if len(payload) != c.fleet.shape.Payload {
		c.Malformed()
		return
	}
	c.deliver(readStamp(payload), seq)
}

func (c *Client) deliver(event stamp, seq uint64) {
	sub := c.subscription(event.market)
	if sub == nil {
		c.Malformed()
		return
	}
	t := &c.reader.tally
	if event.index != sub.index+1 || seq != sub.seq+1 {
		if duplicate := sub.judge(event.index, seq, &t.faults); duplicate {
			return
		}
	}
	*sub = subscription{market: event.market, index: event.index, seq: seq, started: true}
	c.last = sub
	c.count(event.due)
}

// count records the delivery of an event that was due at the given time.
func (c *Client) count(due micros) {
	delay, t := c.now-due, &c.reader.tally
	t.deliveries++
	t.latency.record(delay, 1)
	c.delay.total += uint64(delay)
	c.delay.count++
}

// judge counts what is wrong, if anything, with an event that does not plainly follow the last.
func (s *subscription) judge(index uint32, seq uint64, faults *Faults) (duplicate bool) {
	step := int64(int32(index - s.index))
	numbered := seq != 0 && s.seq != 0
	if !s.started {
		if !numbered || s.excused {
			return false
		}
		// Before the first event, only the ack's seq_at_join says what comes next.
		step = int64(seq - s.seq)
	}
	switch {
	case step <= 0:
		faults.Duplicates++
		return true
	case step > 1:
		s.lose(uint64(step-1), faults)
	case numbered && seq != s.seq+1 && !s.excused:
		faults.Malformed++
	}
	return false
}

func (s *subscription) lose(events uint64, faults *Faults) {
	faults.Lost += events
	if !s.excused {
		faults.SilentGaps++
	}
}

func (c *Client) subscription(market uint32) *subscription {
	if uint64(market) >= uint64(len(c.fleet.markets)) {
		return nil
	}
	if sub := &c.subs[c.fleet.markets[market].band]; sub.market == market {
		return sub
	}
	return nil
}

// Subscribed counts the ack of one subscription.
func (c *Client) Subscribed() {
	if c.unacked--; c.unacked == 0 && c.joining != nil {
		c.reader.tally.joins++
		c.fleet.connected.Add(1)
		c.joining <- nil
		c.joining = nil
	}
}

// Refused reports an error from the server. It ends a join that is under way.
func (c *Client) Refused(code, message string) {
	if c.joining != nil {
		c.end(&refusal{Code: code, Message: message})
		return
	}
	c.reader.tally.refusals.count(code, 1)
}

// Malformed counts a message that the dialect could not read.
func (c *Client) Malformed() { c.reader.tally.faults.Malformed++ }

// Send sends a short text message, such as the answer to a ping.
func (c *Client) Send(message []byte) { c.send(opText, message) }

func (c *Client) send(opcode byte, payload []byte) {
	if c.link != nil && c.link.write(appendFrame(nil, opcode, payload)) != nil {
		c.end(errLost)
	}
}

// consume handles bytes that were read from the socket at now.
func (c *Client) consume(data []byte, now micros) {
	c.now = now
	c.reader.tally.bytes += uint64(len(data))
	if err := c.frames.feed(data, c); err != nil {
		c.Malformed()
		c.end(err)
	}
}

func (c *Client) handle(opcode byte, payload []byte) {
	if c.link == nil {
		return
	}
	switch opcode {
	case opText, opBinary:
		c.fleet.target.Dialect.Decode(payload, c)
	case opPing:
		c.send(opPong, payload)
	case opClose:
		_ = c.link.write(appendFrame(nil, opClose, payload[:min(len(payload), 2)]))
		c.end(errors.New(closeReason(payload)))
	}
}

var (
	errLost = errors.New("1006 connection lost")
	// errCut is the generator's own doing, and is not counted.
	errCut = errors.New("cut by the generator")
)

// end closes the socket, if there is one. The client then comes back, as a real one would.
func (c *Client) end(cause error) {
	if c.link == nil {
		return
	}
	c.link.close()
	c.link = nil
	if c.joining != nil {
		c.joining <- fmt.Errorf("subscribing: %w", cause)
		c.joining = nil
		return
	}
	c.fleet.connected.Add(-1)
	if !errors.Is(cause, errCut) {
		c.reader.tally.closes.count(cause.Error(), 1)
	}
	c.fleet.rejoin(c)
}

// cursors says where the client would resume. One that cannot resume starts afresh.
func (c *Client) cursors() []Cursor {
	cursors := make([]Cursor, len(c.subs))
	for i := range c.subs {
		sub := &c.subs[i]
		cursors[i] = Cursor{c.fleet.markets[sub.market].name, sub.seq}
		sub.started = sub.started && sub.seq != 0
	}
	return cursors
}
