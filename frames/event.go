package frames

import "strconv"

const (
	payloadKey   = `,"payload":`
	maxSeqDigits = 16
)

// An EventPrefix is the part of a topic's event frames that never changes.
type EventPrefix string

// NewEventPrefix expects a valid channel and market, which need no escaping.
func NewEventPrefix(topic Topic) EventPrefix {
	market := "null"
	if topic.Market != "" {
		market = `"` + topic.Market + `"`
	}
	return EventPrefix(`{"op":"event","channel":"` + topic.Channel + `","market":` + market + `,"seq":`)
}

// MaxSize is the most that Append adds for a payload.
func (p EventPrefix) MaxSize(payload []byte) int {
	return maxHeaderSize + p.sizeWithoutSeq(payload) + maxSeqDigits
}

// Append encodes an event, WebSocket header included.
func (p EventPrefix) Append(dst []byte, seq uint64, payload []byte) []byte {
	var scratch [maxSeqDigits]byte
	digits := strconv.AppendUint(scratch[:0], seq, 10)
	dst = appendHeader(dst, opText, p.sizeWithoutSeq(payload)+len(digits))
	dst = append(dst, p...)
	dst = append(dst, digits...)
	dst = append(dst, payloadKey...)
	dst = append(dst, payload...)
	return append(dst, '}')
}

func (p EventPrefix) sizeWithoutSeq(payload []byte) int {
	return len(p) + len(payloadKey) + len(payload) + len("}")
}
