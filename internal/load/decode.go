package load

import (
	"bytes"
	"encoding/json"
	"hash/maphash"

	"github.com/wsbroker/wsbroker/frames"
)

const payloadKey = `,"payload":`

// Decode knows how each stream's stamped events start, so it checks one by comparing bytes. Parsing it
// as JSON would take a hundred times as long, which is more than the server spends. Other frames are parsed.
func (*Native) Decode(message []byte, c *Client) {
	streams := c.fleet.catalog.streams
	seqEnd := bytes.Index(message, []byte(payloadKey))
	if payloadAt := seqEnd + len(payloadKey); seqEnd > 0 && len(message) > payloadAt+stampEnd {
		if event := readStamp(message[payloadAt:]); uint64(event.stream) < uint64(len(streams)) {
			s := &streams[event.stream]
			if n := len(s.envelope); n > 0 && n < seqEnd && string(message[:n]) == s.envelope && len(message)-1-payloadAt == s.source.Size.of(event) {
				if seq := parseSeq(message[n:seqEnd]); seq != 0 {
					c.reader.memo.remember(message, payloadAt+stampEnd, event, seq)
					c.deliver(c.subscription(event.stream), event, seq)
					return
				}
			}
		}
	}
	c.decodeJSON(message)
}

// An event is an event frame, parsed. Many clients share it, so nothing changes it.
type event struct {
	topic        frames.Topic
	seq, prevSeq uint64
	size         int
	stamp        stamp
	// update is nil unless the payload is that of a book or a table.
	update *update
}

// An eventCache holds the events that a reader parsed lately, by the hash of their frames.
type eventCache struct {
	events map[uint64]*event
	// weight is about the bytes that the events hold.
	weight int
}

const maxCacheWeight = 16 << 20

func (c *eventCache) add(hash uint64, e *event) {
	if c.events == nil || c.weight > maxCacheWeight {
		*c = eventCache{events: map[uint64]*event{}}
	}
	c.events[hash] = e
	c.weight += 256 + e.size
}

func (c *Client) decodeJSON(message []byte) {
	hash := maphash.Bytes(hashSeed, message)
	e := c.reader.parsed.events[hash]
	if e == nil {
		var m frames.ServerMessage
		if json.Unmarshal(message, &m) != nil {
			c.Malformed()
			return
		}
		if m.Op != frames.OpEvent {
			c.takeReply(&m)
			return
		}
		e = &event{topic: m.Stream().Topic, seq: m.Seq, prevSeq: m.PrevSeq, size: len(m.Payload)}
		if hasEntries(c.fleet.catalog.kinds[m.Channel]) {
			e.update, e.stamp = parseUpdate(m.Payload)
		} else if len(m.Payload) >= stampEnd {
			e.stamp = readStamp(m.Payload)
		}
		c.reader.parsed.add(hash, e)
	}
	switch sub := c.subscriptionTo(e.topic); {
	case sub == nil || e.seq == 0:
		c.Malformed()
	case sub.book != nil:
		c.takeUpdate(sub, e, message)
	case sub.live:
		c.takeLive(sub, e.seq)
	case e.stamp.stream != sub.stream || e.size != c.fleet.catalog.streams[sub.stream].source.Size.of(e.stamp):
		c.Malformed()
	default:
		c.deliver(sub, e.stamp, e.seq)
	}
}

// takeLive checks an event of the venue's own by its number alone.
func (c *Client) takeLive(sub *subscription, seq uint64) {
	if sub.seq != 0 && !sub.excused && sub.judgeStep(int64(seq-sub.seq), c.joining != nil, &c.tally.faults) {
		return
	}
	sub.seq, sub.started, sub.excused = seq, true, false
	c.tally.deliveries++
}

// takeReply handles every frame but an event.
func (c *Client) takeReply(m *frames.ServerMessage) {
	switch {
	case m.Op == frames.OpResponse, m.Op == frames.OpError && m.ID != nil:
		c.answered(m)
		return
	case m.Op == frames.OpError:
		c.Refused(string(m.Code), m.Message)
		return
	case m.Op == frames.OpSubscribed && m.Market == frames.Every:
		c.Subscribed()
		return
	}
	switch sub := c.subscriptionTo(m.Stream().Topic); {
	case sub == nil:
		c.Malformed()
	case m.Op == frames.OpSubscribed:
		// A book's cursor is the seq of a frame, since the next delta chains to that.
		if sub.seq == 0 && sub.book == nil {
			sub.seq = m.SeqAtJoin
		}
		c.Subscribed()
	case m.Op == frames.OpOutOfSync:
		c.tally.faults.OutOfSync++
		c.excuse(sub, m.Market)
	case m.Op == frames.OpUnsubscribed:
		c.tally.refusals.count("unsubscribed: "+string(m.Reason), 1)
		c.excuse(sub, m.Market)
	default:
		c.Malformed()
	}
}

// excuse notes that the server owned up to a loss on sub, or on every market of its wildcard.
func (c *Client) excuse(sub *subscription, market string) {
	excuse := func(s *subscription) {
		if s.excused = true; s.book != nil {
			s.seq = 0
			s.book.forget()
		}
	}
	if excuse(sub); market != frames.Every {
		return
	}
	for i := range c.subs {
		if c.subs[i].spec == sub.spec {
			excuse(&c.subs[i])
		}
	}
	for _, s := range c.unlisted {
		if s.spec == sub.spec {
			excuse(s)
		}
	}
}
