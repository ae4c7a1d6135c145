package transport

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"
)

// serve runs an HTTP server behind a Listener, and returns a way to dial it and the count of drops.
func (r rig) serve(peer Peer, maxPending int, handler http.HandlerFunc) (dial func(request string) net.Conn, drops *atomic.Int32) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	drops = new(atomic.Int32)
	l := Listen(tcp, ListenConfig{
		Peer: func(netip.Addr) Peer { return peer }, MaxPending: func() int { return maxPending }, OnDrop: func() { drops.Add(1) },
	})
	server := &http.Server{Handler: handler, ConnState: l.ConnState, ConnContext: l.ConnContext}
	go func() { _ = server.Serve(l) }()
	r.Cleanup(func() { _ = server.Close() })
	return func(request string) net.Conn {
		connection, err := net.Dial("tcp", tcp.Addr().String())
		r.check(err)
		r.Cleanup(func() { _ = connection.Close() })
		r.check(connection.SetDeadline(time.Now().Add(patience)))
		_, err = io.WriteString(connection, request)
		r.check(err)
		return connection
	}, drops
}

const get = "GET / HTTP/1.1\r\nHost: test\r\n\r\n"

func (r rig) expectOK(connection net.Conn) {
	r.Helper()
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	r.check(err)
	r.check(response.Body.Close())
}

func (r rig) expectEOF(connection net.Conn) {
	r.Helper()
	if _, err := connection.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		r.Fatalf("got %v, want the end of the stream", err)
	}
}

func TestTheOldestPendingConnectionGoesButNeverAnAdmission(t *testing.T) {
	t.Parallel()
	r := rig{T: t}
	admitting, admit := make(chan struct{}), make(chan struct{})
	dial, drops := r.serve(Peer{}, 4, func(_ http.ResponseWriter, request *http.Request) {
		defer Admitting(request)()
		close(admitting)
		<-admit
	})
	admission := dial(get)
	await(r, admitting, "the request")
	var silent []net.Conn
	for range 10 {
		silent = append(silent, dial(""))
	}
	for _, connection := range silent[:6] {
		r.expectEOF(connection)
	}
	close(admit)
	r.expectOK(admission)
	if drops.Load() != 6 {
		t.Errorf("%d drops", drops.Load())
	}
}

func TestOneAddressHasABoundOfItsOwn(t *testing.T) {
	t.Parallel()
	r := rig{T: t}
	dial, drops := r.serve(Peer{Limit: 2}, 100, func(http.ResponseWriter, *http.Request) {})
	first, second := dial(""), dial(get)
	r.expectEOF(dial(""))
	r.expectOK(second)
	r.check(first.(*net.TCPConn).CloseWrite())
	r.expectEOF(first)
	r.eventually("there is room again", func() bool {
		before := drops.Load()
		_, err := dial(get).Read(make([]byte, 1))
		return err == nil && drops.Load() == before
	})
}

func TestFramesThatCameWithThePROXYHeaderAreKept(t *testing.T) {
	t.Parallel()
	r := rig{T: t}
	transport := r.transport(Config{})
	dial, _ := r.serve(Peer{Proxied: true}, 100, func(w http.ResponseWriter, _ *http.Request) {
		connection, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		r.adopt(transport, connection, Options{Early: early}, echo)
	})
	for _, size := range []int{1, 150, 4000, 9000} {
		p := newPeer(dial("PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n" + get + frame(fin|text, letters(size))))
		r.expect(p, letters(size))
	}
}
