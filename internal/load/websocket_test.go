package load

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/internal/seeded"
)

type transcript []string

func (*transcript) recognize(data []byte) []byte { return data }

func (t *transcript) handle(opcode byte, payload []byte) {
	*t = append(*t, fmt.Sprintf("%d %s", opcode, payload))
}

func serverFrame(first byte, payload []byte) []byte {
	frame := []byte{first}
	switch n := len(payload); {
	case n < 126:
		frame = append(frame, byte(n))
	case n < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, 126), uint16(n))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, 127), uint64(n))
	}
	return append(frame, payload...)
}

func readInChunks(stream []byte, size int) (got transcript, err error) {
	var r frameReader
	for chunk := range slices.Chunk(stream, size) {
		// As the poller does, reuse the buffer at once.
		buffer := bytes.Clone(chunk)
		if err := r.feed(buffer, &got); err != nil {
			return got, err
		}
		clear(buffer)
	}
	return got, nil
}

func TestFramesSurviveAnySplit(t *testing.T) {
	seeded.Check(t, 100, func(t *rapid.T) {
		var stream []byte
		var want transcript
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 125, 126, 300, 65535, 65536}), 1, 6).Draw(t, "sizes") {
			payload := bytes.Repeat([]byte{'a' + byte(i)}, size)
			if rapid.Bool().Draw(t, "fragmented") {
				stream = slices.Concat(stream, serverFrame(opText, payload[:size/2]), serverFrame(finBit|opPing, []byte("p")), serverFrame(finBit|opContinuation, payload[size/2:]))
				want.handle(opPing, []byte("p"))
			} else {
				stream = append(stream, serverFrame(finBit|opText, payload)...)
			}
			want.handle(opText, payload)
		}
		got, err := readInChunks(stream, rapid.IntRange(1, 70_000).Draw(t, "chunk"))
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %d messages and %v, want the %d that were sent", len(got), err, len(want))
		}
	})
}

func TestBadFramesAreRefused(t *testing.T) {
	for name, test := range map[string]struct {
		stream []byte
		want   error
	}{
		"masked":             {appendFrame(nil, opText, []byte("x")), errBadFrame},
		"reserved bit":       {serverFrame(finBit|0x40|opText, nil), errBadFrame},
		"unknown opcode":     {serverFrame(finBit|3, nil), errBadFrame},
		"stray continuation": {serverFrame(finBit|opContinuation, nil), errBadFrame},
		"text in a message":  {append(serverFrame(opText, nil), serverFrame(finBit|opText, make([]byte, 200))...), errBadFrame},
		"long ping":          {serverFrame(finBit|opPing, make([]byte, 126)), errBadFrame},
		"huge":               {[]byte{finBit | opText, 127, 255, 255, 255, 255, 255, 255, 255, 255}, errHugeMessage},
	} {
		if _, err := readInChunks(test.stream, len(test.stream)); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

// FuzzFrameReader checks that what is read from any bytes does not depend on how they were split.
func FuzzFrameReader(f *testing.F) {
	f.Add(append(serverFrame(finBit|opText, make([]byte, 130)), serverFrame(finBit|opClose, []byte{3, 240})...), uint8(2))
	f.Add(append(serverFrame(opBinary, []byte("a")), serverFrame(finBit, []byte("b"))...), uint8(0))
	f.Fuzz(func(t *testing.T, stream []byte, chunk uint8) {
		whole, wholeErr := readInChunks(stream, len(stream)+1)
		split, splitErr := readInChunks(stream, int(chunk)+1)
		if !slices.Equal(whole, split) || !errors.Is(wholeErr, splitErr) {
			t.Fatalf("whole: %q, %v; split: %q, %v", whole, wholeErr, split, splitErr)
		}
	})
}

func FuzzParseSeq(f *testing.F) {
	for _, seed := range []string{"", "7", "12345678", "123456789", "9007199254740991", "12345678901234567", "1234567:", "/2345678", "1234\xb0678"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseUint(text, 10, 64)
		if err != nil || len(text) > 16 {
			want = 0
		}
		if got := parseSeq([]byte(text)); got != want {
			t.Fatalf("parseSeq(%q) = %d, want %d", text, got, want)
		}
	})
}
