package natstest

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// A Link is a TCP relay in front of a server, which a test can break.
type Link struct {
	listener net.Listener
	relays   sync.WaitGroup
	deaf     atomic.Bool

	mu     sync.Mutex
	target string
	cut    bool
	conns  map[net.Conn]struct{}
}

// NewLink relays to a server's URL or address until the test ends.
func NewLink(t testing.TB, target string) *Link {
	t.Helper()
	l := &Link{listener: listen(t), target: strings.TrimPrefix(target, "nats://"), conns: map[net.Conn]struct{}{}}
	l.relays.Go(func() {
		for {
			conn, err := l.listener.Accept()
			if err != nil {
				return
			}
			l.relays.Go(func() { l.relay(conn) })
		}
	})
	t.Cleanup(func() {
		l.listener.Close()
		l.Cut()
		l.relays.Wait()
	})
	return l
}

// Addr returns the host and port to dial.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// URL returns Addr as a NATS URL.
func (l *Link) URL() string { return "nats://" + l.Addr() }

// Cut closes every connection, and each new one until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = true
	l.closeAll()
}

// Deafen drops what the server sends, until Mend. Requests still take effect, but get no answer.
func (l *Link) Deafen() { l.deaf.Store(true) }

// Mend undoes Cut and Deafen.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = false
	if l.deaf.Swap(false) {
		l.closeAll()
	}
}

// Redirect closes every connection, and sends new ones to another address, or nowhere.
func (l *Link) Redirect(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = strings.TrimPrefix(target, "nats://")
	l.closeAll()
}

func (l *Link) closeAll() {
	for conn := range l.conns {
		conn.Close()
	}
	clear(l.conns)
}

func (l *Link) relay(client net.Conn) {
	defer client.Close()
	l.mu.Lock()
	target := l.target
	open := !l.cut && target != ""
	if open {
		l.conns[client] = struct{}{}
	}
	l.mu.Unlock()
	if !open {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	l.relays.Go(func() {
		_, _ = io.Copy(server, client)
		server.Close()
	})
	_, _ = io.Copy(unlessDeaf{l, client}, server)
}

type unlessDeaf struct {
	link   *Link
	client net.Conn
}

func (w unlessDeaf) Write(p []byte) (int, error) {
	if w.link.deaf.Load() {
		return len(p), nil
	}
	return w.client.Write(p)
}
