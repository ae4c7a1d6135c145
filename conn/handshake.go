package conn

import (
	"bufio"
	"bytes"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/frames"
)

// checkHandshake returns the 101 response that would accept the request. The
// library checks and accepts in one step, which must not happen before the
// token is spent, so it is run against a writer that only takes notes.
func checkHandshake(w http.ResponseWriter, r *http.Request, origins []string) ([]byte, *frames.Refusal) {
	notes := &rehearsal{header: make(http.Header)}
	// The origin of a page is no credential here, since no cookie is used.
	_, err := websocket.Accept(notes, r, &websocket.AcceptOptions{OriginPatterns: origins, InsecureSkipVerify: len(origins) == 0})
	if errors.Is(err, errRehearsed) {
		return notes.accepted, nil
	}
	if notes.status == http.StatusForbidden {
		return nil, frames.Refuse(notes.status, frames.OriginNotAllowed, "this origin may not connect")
	}
	for _, name := range []string{"Connection", "Upgrade", "Sec-WebSocket-Version"} {
		if value := notes.header.Get(name); value != "" {
			w.Header().Set(name, value)
		}
	}
	if notes.status != http.StatusUpgradeRequired {
		notes.status = http.StatusBadRequest
	}
	return nil, frames.Refuse(notes.status, frames.BadHandshake, strings.TrimSpace(notes.body.String()))
}

var errRehearsed = errors.New("the handshake is valid")

type rehearsal struct {
	header   http.Header
	status   int
	body     strings.Builder
	accepted []byte
}

func (r *rehearsal) Header() http.Header         { return r.header }
func (r *rehearsal) WriteHeader(status int)      { r.status = status }
func (r *rehearsal) Write(p []byte) (int, error) { return r.body.Write(p) }

// Hijack is the library's last step, once it has set the headers of its answer.
func (r *rehearsal) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	response := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	if err := r.header.Write(response); err != nil {
		return nil, nil, err
	}
	r.accepted = append(response.Bytes(), "\r\n"...)
	return nil, nil, errRehearsed
}
