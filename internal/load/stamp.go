package load

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
)

// A payload is {"stamp":"<24 hex digits>","pad":"xxx…"}. That of a book has more fields between the two.
const (
	stampOpen   = `{"stamp":"`
	stampDigits = 24
	stampEnd    = len(stampOpen) + stampDigits
	padOpen     = `,"pad":"`
	padClose    = `"}`
	minPayload  = stampEnd + len(`"`) + len(padOpen) + len(padClose)
)

// A stamp identifies an event whatever server carried it. Index and due wrap around.
type stamp struct {
	stream uint32
	// index counts the stream's events from 1.
	index uint32
	due   micros
}

// micros is a time since the fleet opened, or the difference of two, in microseconds.
type micros uint32

// append starts a payload.
func (s stamp) append(dst []byte) []byte {
	var raw [stampDigits / 2]byte
	binary.BigEndian.PutUint32(raw[0:], s.stream)
	binary.BigEndian.PutUint32(raw[4:], s.index)
	binary.BigEndian.PutUint32(raw[8:], uint32(s.due))
	return append(hex.AppendEncode(append(dst, stampOpen...), raw[:]), '"')
}

var padding = strings.Repeat("x", 1<<10)

// appendPadding ends a payload, at size bytes unless it is too long for that.
func appendPadding(payload []byte, size int) []byte {
	payload = append(payload, padOpen...)
	for end := size - len(padClose); len(payload) < end; {
		payload = append(payload, padding[:min(end-len(payload), len(padding))]...)
	}
	return append(payload, padClose...)
}

// readStamp needs stampEnd bytes. Other text than a stamp gives numbers that fail the checks.
func readStamp(payload []byte) stamp { return parseStamp(payload[len(stampOpen):stampEnd]) }

func parseStamp(digits []byte) stamp {
	return stamp{hex8(digits), hex8(digits[8:]), micros(hex8(digits[16:]))}
}

// hex8 decodes eight hex digits at once, merging neighbours in a register.
func hex8(digits []byte) uint32 {
	x := binary.BigEndian.Uint64(digits)
	x = x&0x0F0F0F0F0F0F0F0F + 9*(x>>6&0x0101010101010101)
	x = (x | x>>4) & 0x00FF00FF00FF00FF
	x = (x | x>>8) & 0x0000FFFF0000FFFF
	return uint32(x | x>>16)
}

// parseSeq decodes 1 to 16 decimal digits, eight at a time. It returns 0 for anything else.
func parseSeq(digits []byte) uint64 {
	if len(digits) > 16 {
		return 0
	}
	var n uint64
	for ; len(digits) >= 8; digits = digits[8:] {
		x := binary.LittleEndian.Uint64(digits) - 0x3030303030303030
		if (x|(x+0x7676767676767676))&0x8080808080808080 != 0 {
			return 0
		}
		x = (x*10 + x>>8) & 0x00FF00FF00FF00FF
		x = (x*100 + x>>16) & 0x0000FFFF0000FFFF
		n = n*1e8 + (x*10000+x>>32)&0xFFFFFFFF
	}
	for _, digit := range digits {
		if digit-'0' > 9 {
			return 0
		}
		n = n*10 + uint64(digit-'0')
	}
	return n
}
