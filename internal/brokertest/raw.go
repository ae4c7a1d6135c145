package brokertest

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// The first byte of a final frame of each kind.
const (
	Text  = 0x81
	Close = 0x88
	Ping  = 0x89
	Pong  = 0x8a
)

// A Raw socket sends whatever bytes a test likes, and answers nothing by itself.
type Raw struct {
	*net.TCPConn
	t      testing.TB
	reader *bufio.Reader
}

// Handshake writes an upgrade request.
func Handshake(token string) string {
	return "GET /ws?token=" + token + " HTTP/1.1\r\nHost: edge\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
}

// DialRaw sends request, which may carry frames after it, and reads the HTTP answer.
func (e Endpoint) DialRaw(request string) (*Raw, Response) {
	e.T.Helper()
	connection, err := net.Dial("tcp", strings.TrimPrefix(e.URL, "http://"))
	if err != nil {
		e.T.Fatal(err)
	}
	e.T.Cleanup(func() { _ = connection.Close() })
	r := &Raw{connection.(*net.TCPConn), e.T, bufio.NewReader(connection)}
	if err := r.SetDeadline(time.Now().Add(2 * Patience)); err != nil {
		e.T.Fatal(err)
	}
	r.Send([]byte(request))
	response, err := http.ReadResponse(r.reader, nil)
	if err != nil {
		e.T.Fatal(err)
	}
	return r, read(response)
}

// ConnectRaw mints a token and opens a Raw socket.
func (e Endpoint) ConnectRaw(account, tier string) *Raw {
	e.T.Helper()
	r, response := e.DialRaw(Handshake(e.Token(account, tier)))
	if response.Status != http.StatusSwitchingProtocols {
		e.T.Fatalf("upgrade refused: %d %s", response.Status, response.Body)
	}
	return r
}

// Masked encodes a client's frame.
func Masked(first byte, payload string) []byte {
	frame := []byte{first}
	switch n := len(payload); {
	case n < 126:
		frame = append(frame, 0x80|byte(n))
	case n < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, 0x80|126), uint16(n))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, 0x80|127), uint64(n))
	}
	mask := []byte{0x12, 0x34, 0x56, 0x78}
	frame = append(frame, mask...)
	for i := range len(payload) {
		frame = append(frame, payload[i]^mask[i%4])
	}
	return frame
}

// Send writes bytes.
func (r *Raw) Send(data []byte) {
	r.t.Helper()
	if _, err := r.Write(data); err != nil {
		r.t.Errorf("writing: %v", err)
	}
}

// Receive reads one frame.
func (r *Raw) Receive() (first byte, payload []byte, err error) {
	var header [8]byte
	if _, err := io.ReadFull(r.reader, header[:2]); err != nil {
		return 0, nil, err
	}
	first, length := header[0], uint64(header[1])
	if size := map[uint64]int{126: 2, 127: 8}[length]; size > 0 {
		header = [8]byte{}
		if _, err := io.ReadFull(r.reader, header[8-size:]); err != nil {
			return 0, nil, err
		}
		length = binary.BigEndian.Uint64(header[:])
	}
	payload = make([]byte, length)
	_, err = io.ReadFull(r.reader, payload)
	return first, payload, err
}

// Next reads one frame, which must be a message.
func (r *Raw) Next() Frame {
	r.t.Helper()
	first, payload, err := r.Receive()
	if err != nil || first != Text {
		r.t.Fatalf("got frame %#x %q (%v), want a message", first, payload, err)
	}
	frame := Decode[Frame](r.t, string(payload))
	frame.Text = string(payload)
	return frame
}

// Closed reads up to the close frame, and returns it as "1008 revoked", or the error that came instead.
func (r *Raw) Closed() string {
	for {
		first, payload, err := r.Receive()
		if err != nil {
			return err.Error()
		}
		if first == Close {
			return CloseText(payload)
		}
	}
}

// CloseText writes the payload of a close frame as "1008 revoked".
func CloseText(payload []byte) string {
	if len(payload) < 2 {
		return "no code"
	}
	return strings.TrimSpace(fmt.Sprintf("%d %s", binary.BigEndian.Uint16(payload), payload[2:]))
}
