package load

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
)

// The client's half of RFC 6455. A library would cost a goroutine, two buffers
// and a copy for each socket, and the generator would saturate before the server.

const (
	opContinuation = 0x0
	opText         = 0x1
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xA

	finBit       = 0x80
	reservedBits = 0x70
	maskBit      = 0x80

	maxMessage = 64 << 20
)

var (
	errBadFrame    = errors.New("invalid WebSocket frame")
	errHugeMessage = fmt.Errorf("message over %d MiB", maxMessage>>20)
)

// A frameHandler takes whole messages and control frames. The payload is valid only during the call.
type frameHandler interface {
	handle(opcode byte, payload []byte)
	// recognize may take whole frames from the start of data by itself. It returns the rest.
	recognize(data []byte) []byte
}

// A frameReader finds frames in a byte stream. It copies only a frame that straddles two reads.
type frameReader struct {
	partial   []byte
	fragments []byte
	// fragmented is the opcode of the message in fragments, or 0.
	fragmented byte
}

// feed passes each frame that data completes to h.
func (r *frameReader) feed(data []byte, h frameHandler) error {
	for len(r.partial) > 0 {
		header, size, err := measureFrame(r.partial)
		if err != nil {
			return err
		}
		if len(r.partial) == size {
			frame := r.partial
			r.partial = r.partial[:0]
			if err := r.dispatch(frame[0], frame[header:], h); err != nil {
				return err
			}
			break
		}
		if len(data) == 0 {
			return nil
		}
		n := min(size-len(r.partial), len(data))
		r.partial, data = append(r.partial, data[:n]...), data[n:]
	}
	for {
		if r.fragmented == 0 {
			data = h.recognize(data)
		}
		if len(data) == 0 {
			return nil
		}
		header, size, err := measureFrame(data)
		if err != nil {
			return err
		}
		if size > len(data) {
			r.partial = append(r.partial, data...)
			return nil
		}
		if err := r.dispatch(data[0], data[header:size], h); err != nil {
			return err
		}
		data = data[size:]
	}
}

// measureFrame returns the sizes of the header and of the whole frame that data
// starts with. If data ends inside the header, size is only a lower bound.
func measureFrame(data []byte) (header, size int, err error) {
	if len(data) < 2 {
		return 2, 2, nil
	}
	if data[0]&reservedBits != 0 || data[1]&maskBit != 0 {
		return 0, 0, errBadFrame
	}
	switch data[1] {
	case 126:
		if len(data) < 4 {
			return 4, 4, nil
		}
		return 4, 4 + int(binary.BigEndian.Uint16(data[2:])), nil
	case 127:
		if len(data) < 10 {
			return 10, 10, nil
		}
		length := binary.BigEndian.Uint64(data[2:])
		if length > maxMessage {
			return 0, 0, errHugeMessage
		}
		return 10, 10 + int(length), nil
	}
	return 2, 2 + int(data[1]), nil
}

func (r *frameReader) dispatch(first byte, payload []byte, h frameHandler) error {
	opcode, final := first&0x0F, first&finBit != 0
	switch opcode {
	case opClose, opPing, opPong:
		if !final || len(payload) > 125 {
			return errBadFrame
		}
		h.handle(opcode, payload)
	case opText, opBinary:
		if r.fragmented != 0 {
			return errBadFrame
		}
		if final {
			h.handle(opcode, payload)
		} else {
			r.fragmented, r.fragments = opcode, append(r.fragments, payload...)
		}
	case opContinuation:
		if r.fragmented == 0 {
			return errBadFrame
		}
		if len(r.fragments)+len(payload) > maxMessage {
			return errHugeMessage
		}
		r.fragments = append(r.fragments, payload...)
		if final {
			h.handle(r.fragmented, r.fragments)
			r.fragmented, r.fragments = 0, nil
		}
	default:
		return errBadFrame
	}
	return nil
}

// appendFrame appends one masked frame, as a client sends it.
func appendFrame(dst []byte, opcode byte, payload []byte) []byte {
	dst = append(dst, finBit|opcode)
	switch n := len(payload); {
	case n < 126:
		dst = append(dst, maskBit|byte(n))
	case n < 1<<16:
		dst = binary.BigEndian.AppendUint16(append(dst, maskBit|126), uint16(n))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, maskBit|127), uint64(n))
	}
	var mask [4]byte
	binary.BigEndian.PutUint32(mask[:], rand.Uint32())
	dst = append(dst, mask[:]...)
	for i, b := range payload {
		dst = append(dst, b^mask[i%4])
	}
	return dst
}

// closeReason describes the payload of a close frame, as in "1008 slow_consumer".
func closeReason(payload []byte) string {
	if len(payload) < 2 {
		return "1005"
	}
	code := strconv.Itoa(int(binary.BigEndian.Uint16(payload)))
	if len(payload) == 2 {
		return code
	}
	return code + " " + string(payload[2:])
}
