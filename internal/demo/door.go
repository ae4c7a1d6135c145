package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/coder/websocket"
)

const addressHeader = "Simulated-Address"

// A door is a loopback port for the simulated clients alone, where each is taken to come from
// the address that it names. So they use none of 127.0.0.1's allowance, and the public
// listener trusts nobody whom it would not trust under serve.
type door struct {
	server *http.Server
	url    string
}

func openDoor(public http.Handler) (*door, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("no port for the simulated clients: %w", err)
	}
	server := &http.Server{ReadTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = r.Header.Get(addressHeader)
		public.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener) }() // until close
	return &door{server, "ws://" + listener.Addr().String() + "/ws?token="}, nil
}

func (d *door) dial(ctx context.Context, token, address string) (*websocket.Conn, error) {
	options := &websocket.DialOptions{HTTPHeader: http.Header{addressHeader: {address}}}
	socket, _, err := websocket.Dial(ctx, d.url+url.QueryEscape(token), options) //nolint:bodyclose // the library closes it
	if err == nil {
		socket.SetReadLimit(-1) // real publishers may share the demo's markets
	}
	return socket, err
}

func (d *door) close() { _ = d.server.Close() }
