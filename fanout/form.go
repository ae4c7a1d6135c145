package fanout

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"

	"github.com/wsbroker/wsbroker/frames"
)

// A form is how a subscriber's frames are encoded. Each event is encoded once for each form in use.
type form uint8

const (
	plain    form = 0
	deflated form = 1
	// labelled frames name their account.
	labelled form = 2
)

const formCount = 4

// name is the stream as frames of this form name it.
func (f form) name(key Key) Key {
	if f&labelled == 0 {
		key.Account = ""
	}
	return key
}

// encode converts a run of plain events.
func (f form) encode(key Key, prefix frames.EventPrefix, run []byte) []byte {
	if f == plain {
		return run
	}
	var named []byte
	if f&labelled != 0 {
		named = []byte(key.EventPrefix())
	}
	var encoded []byte
	for len(run) > 0 {
		var text []byte
		if text, run = cutFrame(run); named != nil {
			text = slices.Concat(named, text[len(prefix):])
		}
		if frame := f.frame(text); encoded == nil {
			encoded = frame
		} else {
			encoded = append(encoded, frame...)
		}
	}
	return encoded
}

type compressor struct {
	output bytes.Buffer
	writer *flate.Writer
}

var compressors = sync.Pool{New: func() any {
	writer, _ := flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	return &compressor{writer: writer}
}}

// frame compresses each message on its own (RFC 7692, with no context takeover), where that makes it smaller.
func (f form) frame(text []byte) []byte {
	const compressedBit, flushMarkSize = 0x40, 4
	if f&deflated == 0 {
		return frames.TextFrame(text)
	}
	c := compressors.Get().(*compressor)
	defer compressors.Put(c)
	c.output.Reset()
	c.writer.Reset(&c.output)
	// Neither can fail, since a bytes.Buffer does not.
	_, _ = c.writer.Write(text)
	_ = c.writer.Flush()
	compressed := c.output.Bytes()[:c.output.Len()-flushMarkSize]
	if len(compressed) >= len(text) {
		return frames.TextFrame(text)
	}
	frame := frames.TextFrame(compressed)
	frame[0] |= compressedBit
	return frame
}

// cutFrame returns the text of the first frame of a run that the hub encoded.
func cutFrame(run []byte) (text, rest []byte) {
	start, length := 2, int(run[1])
	switch length {
	case 126:
		start, length = 4, int(binary.BigEndian.Uint16(run[2:]))
	case 127:
		start, length = 10, int(binary.BigEndian.Uint64(run[2:]))
	}
	return run[start : start+length], run[start+length:]
}
