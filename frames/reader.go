package frames

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"sync"
	"unicode/utf8"
)

// Kind says what a frame from a client amounts to.
type Kind int

// The kinds of frame that a Reader returns.
const (
	// Message is a whole text message, whether it came in one frame or in many.
	Message Kind = iota
	// Fragment is a part of a message that is not yet whole.
	Fragment
	Ping
	Pong
)

const readBufferSize = 4096

// A Reader parses a client's frames. Unlike a WebSocket library's, it shows
// every frame, so that all can be metered, and it holds no state between
// messages, so that an idle socket needs none.
type Reader struct {
	source     *bufio.Reader
	maxMessage int
	message    bytes.Buffer
	inMessage  bool
	control    [maxControlPayload]byte
}

var readers = sync.Pool{New: func() any {
	return &Reader{source: bufio.NewReaderSize(nil, readBufferSize)}
}}

// NewReader borrows a Reader. The caller must Release it.
func NewReader(source io.Reader, maxMessage int) *Reader {
	r := readers.Get().(*Reader)
	r.source.Reset(source)
	r.maxMessage, r.inMessage = maxMessage, false
	return r
}

// Release ends the loan, and the life of any payload.
func (r *Reader) Release() {
	r.source.Reset(nil)
	if r.message.Cap() > readBufferSize {
		r.message = bytes.Buffer{}
	}
	readers.Put(r)
}

// InMessage reports whether a fragmented message is still unfinished.
func (r *Reader) InMessage() bool { return r.inMessage }

// Idle reports whether the Reader can be released with no input lost.
func (r *Reader) Idle() bool { return !r.inMessage && r.source.Buffered() == 0 }

// HasFrame reports whether Next is sure to return without reading.
func (r *Reader) HasFrame() bool {
	buffered, _ := r.source.Peek(r.source.Buffered())
	if len(buffered) < 2 || len(buffered) < headerSize(buffered) {
		return false
	}
	return uint64(len(buffered)-headerSize(buffered)) >= parseHeader(buffered).length
}

// Next reads one frame, whose payload is valid until the next call. A frame
// that ends the socket is returned as a Close error, to be sent to the client.
func (r *Reader) Next() (Kind, []byte, error) {
	h, err := r.readHeader()
	switch {
	case err != nil:
		return 0, nil, err
	case h.opcode == opPing || h.opcode == opPong || h.opcode == opClose:
		return r.readControl(h)
	case h.opcode == opBinary && !r.inMessage:
		return 0, nil, CloseBinary
	case h.opcode == opText && !r.inMessage:
		r.message.Reset()
		return r.readData(h)
	case h.opcode == opContinuation && r.inMessage:
		return r.readData(h)
	default:
		return 0, nil, CloseProtocol
	}
}

type header struct {
	final  bool
	opcode byte
	length uint64
	mask   [4]byte
}

func (r *Reader) readHeader() (header, error) {
	raw, err := r.source.Peek(2)
	if err != nil {
		return header{}, err
	}
	if raw[0]&reservedBits != 0 || raw[1]&maskedBit == 0 {
		return header{}, CloseProtocol
	}
	if raw, err = r.source.Peek(headerSize(raw)); err != nil {
		return header{}, err
	}
	h := parseHeader(raw)
	_, err = r.source.Discard(len(raw))
	return h, err
}

// headerSize needs the first two bytes of a masked frame.
func headerSize(raw []byte) int {
	switch raw[1] & lengthBits {
	case length16:
		return 2 + 2 + 4
	case length64:
		return 2 + 8 + 4
	default:
		return 2 + 4
	}
}

func parseHeader(raw []byte) header {
	h := header{
		final:  raw[0]&finalBit != 0,
		opcode: raw[0] & opcodeBits,
		length: uint64(raw[1] & lengthBits),
		mask:   [4]byte(raw[headerSize(raw)-4:]),
	}
	switch h.length {
	case length16:
		h.length = uint64(binary.BigEndian.Uint16(raw[2:]))
	case length64:
		h.length = binary.BigEndian.Uint64(raw[2:])
	}
	return h
}

func (h header) unmask(payload []byte) {
	for i := range payload {
		payload[i] ^= h.mask[i&3]
	}
}

func (r *Reader) readData(h header) (Kind, []byte, error) {
	start := r.message.Len()
	if h.length > uint64(r.maxMessage-start) {
		return 0, nil, CloseTooBig
	}
	// The buffer grows as bytes arrive, so a header alone reserves nothing.
	if _, err := io.CopyN(&r.message, r.source, int64(h.length)); err != nil {
		return 0, nil, err
	}
	message := r.message.Bytes()
	h.unmask(message[start:])
	if r.inMessage = !h.final; r.inMessage {
		return Fragment, message[start:], nil
	}
	if !utf8.Valid(message) {
		return 0, nil, CloseBadUTF8
	}
	return Message, message, nil
}

func (r *Reader) readControl(h header) (Kind, []byte, error) {
	if !h.final || h.length > maxControlPayload {
		return 0, nil, CloseProtocol
	}
	payload := r.control[:h.length]
	if _, err := io.ReadFull(r.source, payload); err != nil {
		return 0, nil, err
	}
	h.unmask(payload)
	switch h.opcode {
	case opPing:
		return Ping, payload, nil
	case opPong:
		return Pong, payload, nil
	default:
		return 0, nil, answerClose(payload)
	}
}
