package conn

import (
	"bufio"
	"bytes"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/transport"
)

// A handshake is the headers that accept a valid upgrade request.
type handshake struct {
	header  http.Header
	deflate frames.Deflate
}

// negotiateDeflate accepts compression, if the request offers it on terms that the broker can meet.
func (h *handshake) negotiateDeflate(r *http.Request) {
	if answer, agreed := transport.NegotiateDeflate(r.Header); agreed != frames.NoDeflate {
		h.header.Set("Sec-WebSocket-Extensions", answer)
		h.deflate = agreed
	}
}

// response is the 101, with any further headers.
func (h handshake) response(further http.Header) []byte {
	header := h.header.Clone()
	maps.Copy(header, further)
	response := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(response) // a Buffer cannot fail
	return append(response.Bytes(), "\r\n"...)
}

// checkHandshake judges a request by RFC 6455, and selects one of the accepted
// subprotocols. With a refusal, the handshake holds the headers that explain it.
func checkHandshake(r *http.Request, subprotocols []string) (handshake, *frames.Refusal) {
	run := dryRun(r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if run.accepted == nil {
		if run.status != http.StatusUpgradeRequired {
			run.status = http.StatusBadRequest
		}
		return handshake{header: run.header}, frames.Refuse(run.status, frames.BadHandshake, strings.TrimSpace(run.body.String()))
	}
	h, offered := handshake{header: run.accepted}, offeredSubprotocols(r.Header)
	if len(offered) == 0 {
		return h, nil
	}
	selected, found := selectSubprotocol(offered, subprotocols)
	if !found {
		// The offer is not quoted, since some clients carry a token in it.
		return handshake{}, frames.Refuse(http.StatusBadRequest, frames.BadHandshake, "offer no subprotocol, or one of: "+strings.Join(subprotocols, ", "))
	}
	h.header.Set("Sec-WebSocket-Protocol", selected)
	return h, nil
}

func offeredSubprotocols(header http.Header) []string {
	list := strings.Join(header.Values("Sec-WebSocket-Protocol"), ",")
	return strings.FieldsFunc(list, func(c rune) bool { return c == ',' || c == ' ' || c == '\t' })
}

// selectSubprotocol returns the client's first choice that is accepted, in the client's spelling, which is all that a browser takes.
func selectSubprotocol(offered, accepted []string) (string, bool) {
	for _, offer := range offered {
		if len(accepted) == 0 || slices.ContainsFunc(accepted, func(name string) bool { return strings.EqualFold(name, offer) }) {
			return offer, true
		}
	}
	return "", false
}

// AllowsOrigin reports whether the page that sent a request may connect. By default any may, since no cookie is used.
func (e *Edge) AllowsOrigin(r *http.Request) bool {
	origins := e.Settings().AllowedOrigins
	if len(origins) == 0 {
		return true
	}
	upgrade := &http.Request{Method: http.MethodGet, ProtoMajor: 1, ProtoMinor: 1, Host: r.Host, Header: http.Header{
		"Origin": r.Header["Origin"], "Connection": {"Upgrade"}, "Upgrade": {"websocket"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
	}}
	return dryRun(upgrade, &websocket.AcceptOptions{OriginPatterns: origins}).accepted != nil
}

// queryToken returns the token in an upgrade's URL, or "". A token that cannot be
// read is refused, or its client would be let in as anonymous. No refusal quotes the URL.
func queryToken(rawQuery string) (token string, refusal *frames.Refusal) {
	for pair := range strings.SplitSeq(rawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if !strings.EqualFold(name, "token") {
			continue
		}
		value, err := url.QueryUnescape(value)
		switch value = strings.TrimSpace(value); {
		case err != nil:
			return "", frames.Refuse(http.StatusUnauthorized, frames.TokenInvalid, "the token has a broken % escape")
		case token == "":
			token = value
		}
	}
	return token, nil
}

// dryRun runs the library's check. The library checks and accepts in one step,
// which must not happen before the token is spent, so its writer only records.
func dryRun(r *http.Request, options *websocket.AcceptOptions) *recorder {
	w := &recorder{header: make(http.Header)}
	_, _ = websocket.Accept(w, r, options) // it always fails, at the latest in Hijack
	return w
}

type recorder struct {
	header   http.Header
	status   int
	body     strings.Builder
	accepted http.Header // those of the 101, if the request is valid
}

func (r *recorder) Header() http.Header         { return r.header }
func (r *recorder) WriteHeader(status int)      { r.status = status }
func (r *recorder) Write(p []byte) (int, error) { return r.body.Write(p) }

// Hijack is the library's last step, once it has set the headers of its answer.
func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.accepted = r.header.Clone()
	return nil, nil, errors.ErrUnsupported
}
