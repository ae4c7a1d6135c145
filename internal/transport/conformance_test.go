package transport

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/wsbroker/wsbroker/frames"
)

// A frame's first byte.
const (
	fin, rsv1, rsv2, rsv3                   = 0x80, 0x40, 0x20, 0x10
	more, text, bin, closing, ping, pong    = 0x0, 0x1, 0x2, 0x8, 0x9, 0xa
	conformanceLimit                        = 70_000
	protocolError, unsupported, badText     = 1002, 1003, 1007
	tooBig, noCode, normalClosure, goesOnOK = 1009, 1005, 1000, 0
)

// frame is written apart from the encoder under test.
func frame(first byte, payload string) string {
	header := []byte{first}
	switch n := len(payload); {
	case n < 126:
		header = append(header, 0x80|byte(n))
	case n < 1<<16:
		header = binary.BigEndian.AppendUint16(append(header, 0x80|126), uint16(n))
	default:
		header = binary.BigEndian.AppendUint64(append(header, 0x80|127), uint64(n))
	}
	mask := []byte{0xa1, 0x02, 0xc3, 0x44}
	masked := []byte(payload)
	for i := range masked {
		masked[i] ^= mask[i%4]
	}
	return string(slices.Concat(header, mask, masked))
}

func closeFrame(code uint16, reason string) string {
	return frame(fin|closing, string(binary.BigEndian.AppendUint16(nil, code))+reason)
}

// inFragments cuts a message into frames of a size.
func inFragments(first byte, payload string, size int) string {
	var all strings.Builder
	for ; len(payload) > size; first, payload = more, payload[size:] {
		all.WriteString(frame(first, payload[:size]))
	}
	return all.String() + frame(fin|first, payload)
}

// deflated compresses messages in one context.
func deflated(level int, messages ...string) (payloads []string) {
	var buffer bytes.Buffer
	w, _ := flate.NewWriter(&buffer, level)
	for _, message := range messages {
		_, _ = io.WriteString(w, message)
		_ = w.Flush()
		payloads = append(payloads, string(buffer.Next(buffer.Len()-4)))
		buffer.Reset()
	}
	return payloads
}

func letters(size int) string {
	random, all := rand.New(rand.NewPCG(1, uint64(size))), make([]byte, size)
	for i := range all {
		all[i] = byte(' ' + random.IntN(95))
	}
	return string(all)
}

// A conformanceCase is input, the messages and pings that an echo server answers, and the code that it then closes with.
type conformanceCase struct {
	name    string
	deflate frames.Deflate
	input   string
	want    []string
	code    uint16
}

// conformanceCases follows the categories of the Autobahn suite, and RFC 6455 and RFC 7692 for the outcomes.
func conformanceCases() (cases []conformanceCase) {
	var deflate frames.Deflate
	add := func(name, input string, code uint16, want ...string) {
		cases = append(cases, conformanceCase{name, deflate, input, want, code})
	}
	hello, never := frame(fin|text, "hello"), frame(fin|ping, "never answered")

	for _, size := range []int{0, 1, 125, 126, 127, 128, 65535, 65536} {
		add(fmt.Sprint("framing/text of ", size), frame(fin|text, letters(size)), goesOnOK, letters(size))
	}
	add("framing/the RFC's example", "\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58", goesOnOK, "Hello")
	add("framing/a mask of zero", "\x81\x82\x00\x00\x00\x00hi", goesOnOK, "hi")
	add("framing/no mask", "\x81\x02hi", protocolError)
	add("framing/binary", hello+frame(fin|bin, "{}"), unsupported, "hello")

	add("pings/empty", frame(fin|ping, ""), goesOnOK, "")
	add("pings/not text", frame(fin|ping, "\x00\xff\xfe"), goesOnOK, "\x00\xff\xfe")
	add("pings/125 bytes", frame(fin|ping, letters(125)), goesOnOK, letters(125))
	add("pings/126 bytes", frame(fin|ping, letters(126)), protocolError)
	add("pings/a pong unasked", frame(fin|pong, "x")+frame(fin|ping, "y"), goesOnOK, "y")
	add("pings/a pong of 126 bytes", frame(fin|pong, letters(126)), protocolError)
	add("pings/ten", strings.Repeat(frame(fin|ping, "p"), 10), goesOnOK, slices.Repeat([]string{"p"}, 10)...)

	for bits := byte(1); bits <= 7; bits++ {
		for _, opcode := range []byte{text, ping, closing} {
			add(fmt.Sprintf("reserved bits/%d on opcode %d", bits, opcode), hello+frame(fin|bits<<4|opcode, "")+never, protocolError, "hello")
		}
	}
	for _, opcode := range []byte{3, 4, 5, 6, 7, 11, 12, 13, 14, 15} {
		add(fmt.Sprint("opcodes/", opcode), hello+frame(fin|opcode, "x")+never, protocolError, "hello")
	}

	add("fragments/of a ping", frame(ping, "a")+frame(fin|more, "b"), protocolError)
	add("fragments/of a pong", frame(pong, "a")+frame(fin|more, "b"), protocolError)
	add("fragments/of a close", frame(closing, ""), protocolError)
	add("fragments/two messages", inFragments(text, "abcdefg", 3)+inFragments(text, "hij", 1), goesOnOK, "abcdefg", "hij")
	add("fragments/empty", frame(text, "")+frame(more, "")+frame(more, "x")+frame(fin|more, ""), goesOnOK, "x")
	add("fragments/round pings", frame(text, "a")+frame(fin|ping, "1")+frame(more, "b")+frame(fin|ping, "2")+frame(fin|more, "c"), goesOnOK, "1", "2", "abc")
	add("fragments/round a close", frame(text, "a")+closeFrame(normalClosure, "")+frame(fin|more, "b"), normalClosure)
	add("fragments/a last with no first", frame(fin|more, "a")+hello, protocolError)
	add("fragments/a middle with no first", frame(more, "a")+hello, protocolError)
	add("fragments/one after the last", inFragments(text, "ab", 1)+frame(fin|more, "c"), protocolError, "ab")
	add("fragments/text within text", frame(text, "a")+hello, protocolError)
	add("fragments/binary within text", frame(text, "a")+frame(fin|bin, "b"), protocolError)

	for _, good := range []string{"κόσμε", "\x00", "\x7f", "\u0080", "\u07ff", "\u0800", "\ud7ff", "\ue000", "\ufffd", "\uffff", "\U00010000", "\U0010ffff", "a€b😀c"} {
		add(fmt.Sprintf("UTF-8/%+q", good), frame(fin|text, good)+inFragments(text, good, 1), goesOnOK, good, good)
	}
	for _, bad := range []string{
		"\x80", "\xbf", "\xfe", "\xff", "\xc0", "\xc1", "\xe0\x80", "\xe0\x9f", "\xf0\x80", "\xf0\x8f", // stray, and overlong
		"\xed\xa0", "\xed\xbf", "\xf4\x90", "\xf5", "\xf8", "\xfc", // surrogates, and past U+10FFFF
		"\xc2 ", "\xe2\x82 ", "\xf0\x9f\x98 ", "\xe2\xe2", // cut short by the next character
	} {
		add(fmt.Sprintf("UTF-8/%+q", bad), frame(fin|text, "κό"+bad+"σμε"), badText)
		add(fmt.Sprintf("UTF-8/%+q in a first fragment", bad), frame(text, "κό"+bad), badText)
		add(fmt.Sprintf("UTF-8/%+q in half a frame", bad), frame(fin|text, bad+"never sent")[:6+len(bad)], badText)
	}
	for _, unfinished := range []string{"\xc2", "\xe2\x82", "\xf0\x9f\x98"} {
		add(fmt.Sprintf("UTF-8/ends in %+q", unfinished), frame(fin|text, unfinished), badText)
		add(fmt.Sprintf("UTF-8/fragments end in %+q", unfinished), frame(text, unfinished)+frame(fin|more, ""), badText)
	}

	add("closes/empty", frame(fin|closing, ""), noCode)
	add("closes/one byte", frame(fin|closing, "\x03"), protocolError)
	add("closes/the longest reason", closeFrame(normalClosure, letters(123)), normalClosure)
	add("closes/too long a reason", closeFrame(normalClosure, letters(124)), protocolError)
	add("closes/a reason that is not text", closeFrame(normalClosure, "\xed\xa0\x80"), badText)
	add("closes/nothing counts after one", hello+closeFrame(normalClosure, "")+hello+never+closeFrame(3000, ""), normalClosure, "hello")
	for _, code := range []uint16{1000, 1001, 1002, 1003, 1007, 1008, 1009, 1010, 1011, 1012, 1013, 1014, 3000, 3999, 4000, 4999} {
		add(fmt.Sprint("closes/", code), closeFrame(code, ""), code)
	}
	for _, code := range []uint16{0, 999, 1004, 1005, 1006, 1015, 1016, 1100, 2000, 2999, 5000, 65535} {
		add(fmt.Sprint("closes/", code), closeFrame(code, ""), protocolError)
	}

	full := letters(conformanceLimit)
	add("limits/at the limit", frame(fin|text, full)+inFragments(text, full, 1300), goesOnOK, full, full)
	add("limits/over it, by the header alone", frame(fin|text, full+"x")[:14], tooBig)
	add("limits/over it in fragments", inFragments(text, full+"x", 4096), tooBig)
	add("limits/a length of 2^63", "\x81\xff\x80"+strings.Repeat("\x00", 11), tooBig)
	add("limits/a length of 2^64-1", "\x81\xff"+strings.Repeat("\xff", 12), tooBig)
	add("limits/a thousand messages", strings.Repeat(hello, 1000), goesOnOK, slices.Repeat([]string{"hello"}, 1000)...)

	compressed := func(payload string) string { return frame(fin|rsv1|text, payload) }
	const rfcHello, rfcHelloAgain = "\xf2\x48\xcd\xc9\xc9\x07\x00", "\xf2\x00\x11\x00\x00" // RFC 7692, section 7.2.3
	const rfcFinalHello = "\xf3\x48\xcd\xc9\xc9\x07\x00"
	add("compression/not agreed", compressed(rfcHello), protocolError)
	deflate = frames.DeflateEachMessage
	add("compression/one block", compressed(rfcHello), goesOnOK, "Hello")
	add("compression/a stored block", compressed("\x00\x05\x00\xfa\xffHello\x00"), goesOnOK, "Hello")
	add("compression/a final block", compressed(rfcFinalHello+"\x00"), goesOnOK, "Hello")
	add("compression/two blocks", compressed("\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00"), goesOnOK, "Hello")
	add("compression/empty", compressed("\x00"), goesOnOK, "")
	add("compression/among plain messages", hello+compressed(rfcHello)+hello, goesOnOK, "hello", "Hello", "hello")
	add("compression/in fragments round a ping", frame(rsv1|text, rfcHello[:3])+frame(fin|ping, "p")+frame(fin|more, rfcHello[3:]), goesOnOK, "p", "Hello")
	add("compression/marked on a later fragment", frame(rsv1|text, rfcHello[:3])+frame(fin|rsv1|more, rfcHello[3:]), protocolError)
	add("compression/of a ping", frame(fin|rsv1|ping, ""), protocolError)
	add("compression/with another reserved bit", frame(fin|rsv1|rsv2|text, rfcHello)+frame(fin|rsv3|text, ""), protocolError)
	add("compression/corrupt", compressed("\xff\xff\xff"), protocolError)
	add("compression/more after a final block", compressed(rfcFinalHello+rfcHelloAgain), goesOnOK, "HelloHello")
	add("compression/too many final blocks", compressed(strings.Repeat(rfcFinalHello, 5)+"\x00"), tooBig)
	add("compression/over the limit after a final block", compressed(rfcFinalHello+deflated(flate.BestSpeed, full[4:])[0]), tooBig)
	add("compression/a context that was given up", compressed(rfcHello)+compressed(rfcHelloAgain), protocolError, "Hello")
	add("compression/of bad text", compressed(deflated(flate.BestSpeed, "a\xffb")[0]), badText)
	for _, level := range []int{flate.NoCompression, flate.HuffmanOnly, flate.BestCompression} {
		add(fmt.Sprint("compression/at the limit, level ", level), inFragments(rsv1|text, deflated(level, full)[0], 4096), goesOnOK, full)
		add(fmt.Sprint("compression/over the limit, level ", level), compressed(deflated(level, full+"x")[0]), tooBig)
	}
	add("compression/8 KiB that inflate to 8 MiB", compressed(deflated(flate.DefaultCompression, strings.Repeat(" ", 8<<20))[0]), tooBig)
	deflate = frames.DeflateWithContext
	add("compression/a shared context", compressed(rfcHello)+hello+compressed(rfcHelloAgain), goesOnOK, "Hello", "hello", "Hello")
	messages := []string{letters(100), letters(20_000), letters(100), letters(10_000), letters(20_000), letters(40_000), letters(40_000)[10_000:], letters(100)}
	var sliding string
	for _, payload := range deflated(flate.BestCompression, messages...) {
		sliding += compressed(payload)
	}
	add("compression/a window that slides", sliding, goesOnOK, messages...)
	return cases
}

// parseInPieces returns what an echo server would answer, and the code that it would close with.
func parseInPieces(parser frames.Parser, input []byte, size int) (got []string, code uint16) {
	for piece := range slices.Chunk(bytes.Clone(input), size) {
		for len(piece) > 0 {
			kind, payload, rest, err := parser.Next(piece)
			if reason, ended := errors.AsType[frames.Close](err); ended {
				return got, reason.Code
			}
			if piece = rest; kind == frames.Message || kind == frames.Ping {
				got = append(got, string(payload))
			}
		}
		parser.Trim()
	}
	return got, goesOnOK
}

func TestConformanceOfTheParserWholeAndAByteAtATime(t *testing.T) {
	t.Parallel()
	for _, test := range conformanceCases() {
		for _, size := range []int{len(test.input), 1, 2, 7, 997} {
			got, code := parseInPieces(frames.Parser{MaxMessage: conformanceLimit, Deflate: test.deflate}, []byte(test.input), size)
			if !slices.Equal(got, test.want) || code != test.code {
				t.Errorf("%s, in pieces of %d: got %.20q and %d, want %.20q and %d", test.name, size, got, code, test.want, test.code)
			}
		}
	}
}

// converse holds a case's whole conversation, to the end of the stream.
func (r rig) converse(test conformanceCase, p *peer, pieceSize int) {
	r.Helper()
	if test.code == goesOnOK {
		test.input, test.code = test.input+closeFrame(normalClosure, ""), normalClosure
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		for piece := range slices.Chunk([]byte(test.input), pieceSize) {
			_, _ = p.Write(piece) // what went wrong shows in the answers
		}
	}()
	var got []string
	payload, err := p.next()
	for ; err == nil; payload, err = p.next() {
		got = append(got, payload)
	}
	if reason, _ := errors.AsType[frames.Close](err); !slices.Equal(got, test.want) || reason.Code != test.code {
		r.Errorf("%s: got %.20q and %#v, want %.20q and %d", test.name, got, err, test.want, test.code)
	}
	await(r, written, "the input to be taken")
	_ = p.Close()
}

func TestConformanceOverSockets(t *testing.T) {
	cases := conformanceCases()
	everyWay(t, func(r rig) {
		if r.mode == IOUring || r.mode == Portable && r.secure && hasEpoll {
			r.Skip("reads as epoll does, or as it does without TLS")
		}
		transport := r.transport(Config{Limits: Limits{MaxMessage: conformanceLimit}})
		for _, test := range cases {
			s, p := r.open(transport, Options{Deflate: test.deflate}, echo)
			r.converse(test, p, 1<<20)
			await(r, s.gone, "the close of "+test.name)
		}
	})
}

// A pipe, unlike TCP, never joins two writes.
func TestConformanceOfTheLoopAByteAtATime(t *testing.T) {
	t.Parallel()
	r := rig{T: t, mode: Portable}
	transport := r.transport(Config{Limits: Limits{MaxMessage: conformanceLimit}})
	for _, test := range conformanceCases() {
		if len(test.input) < 1000 && test.code == goesOnOK {
			server, client := net.Pipe()
			r.adopt(transport, server, Options{Deflate: test.deflate}, echo)
			r.converse(test, newPeer(client), 1)
		}
	}
}

func FuzzParser(f *testing.F) {
	for _, test := range conformanceCases() {
		if len(test.input) < 300 {
			f.Add([]byte(test.input), uint8(test.deflate), uint8(0), false)
		}
	}
	f.Add(slices.Concat(frames.TextFrame([]byte("hello")), frames.PingFrame(), frames.CloseSlow.Frame()), uint8(0), uint8(2), true)
	f.Fuzz(func(t *testing.T, input []byte, deflate, pieceSize uint8, client bool) {
		parser := frames.Parser{MaxMessage: 200, Deflate: frames.Deflate(deflate % 3), Client: client}
		whole, wholeCode := parseInPieces(parser, input, len(input)+1)
		split, splitCode := parseInPieces(parser, input, int(pieceSize)+1)
		if !slices.Equal(whole, split) || wholeCode != splitCode {
			t.Fatalf("at once: %q and %d; in pieces: %q and %d", whole, wholeCode, split, splitCode)
		}
		for _, payload := range whole {
			if len(payload) > parser.MaxMessage || len(payload) > 125 && !client && !utf8.ValidString(payload) {
				t.Fatalf("accepted %q", payload)
			}
		}
	})
}
