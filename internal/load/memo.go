package load

import "encoding/binary"

// A memo remembers events that one client has decoded. Hundreds of other clients get the same
// bytes moments later, mostly in runs of one market, and need only compare them. That is several
// times cheaper, which decides whether one core can keep up with the server.
type memo [1 << 13]memoEntry

type memoEntry struct {
	stamp
	// size is that of the whole frame, and known that of its start, up to the end of the stamp.
	size, known uint16
	seq         uint64
	start       [136]byte
}

func (m *memo) entry(market, index uint32) *memoEntry {
	return &m[(market*41+index)%uint32(len(m))]
}

// remember keeps the first known bytes of a message that decoded to event and seq.
func (m *memo) remember(message []byte, known int, event stamp, seq uint64) {
	const header = 4
	e := m.entry(event.market, event.index)
	if e.stamp == event && e.seq == seq || header+known > len(e.start) || header+len(message) >= 1<<16 {
		return
	}
	e.stamp, e.seq, e.size, e.known = event, seq, uint16(header+len(message)), uint16(header+known)
	e.start[0], e.start[1] = finBit|opText, 126
	binary.BigEndian.PutUint16(e.start[2:], uint16(len(message)))
	copy(e.start[header:], message[:known])
}

// recognize delivers the frames at the start of data for as long as each is a remembered event,
// and exactly the next of the market that the client last heard from. It returns the rest.
func (c *Client) recognize(data []byte) []byte {
	sub, r := c.last, c.reader
	if sub == nil || !sub.started || sub.excused || c.link == nil {
		return data
	}
	for {
		e := r.memo.entry(sub.market, sub.index+1)
		if e.size == 0 || e.market != sub.market || e.index != sub.index+1 || e.seq != sub.seq+1 ||
			len(data) < int(e.size) || string(data[:e.known]) != string(e.start[:e.known]) {
			return data
		}
		sub.index, sub.seq = e.index, e.seq
		c.count(e.due)
		data = data[e.size:]
	}
}
