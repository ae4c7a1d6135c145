//go:build clients && unix

package clients

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A balancer stands between clients and brokers, and fails as networks do.
type balancer struct {
	address string

	mu     sync.Mutex
	target string
	relays []*relay
}

type relay struct {
	client, broker net.Conn
	// A silent relay passes nothing either way, not even that one end has closed.
	silent atomic.Bool
}

func newBalancer(t *testing.T) *balancer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	b := &balancer{address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			b.relay(client)
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		b.cut()
	})
	return b
}

func (b *balancer) relay(client net.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.target == "" {
		client.Close()
		return
	}
	broker, err := net.Dial("tcp", b.target)
	if err != nil {
		client.Close()
		return
	}
	r := &relay{client: client, broker: broker}
	b.relays = append(b.relays, r)
	go r.pass(client, broker)
	go r.pass(broker, client)
}

func (r *relay) pass(from, to net.Conn) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if r.silent.Load() {
			_, _ = io.Copy(io.Discard, from)
			return
		}
		_, _ = to.Write(buffer[:n]) // the other direction notices
		if err != nil {
			_ = to.(*net.TCPConn).CloseWrite()
			return
		}
	}
}

// direct sends new connections to an address, or refuses them if it is empty.
func (b *balancer) direct(target string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.target = target
}

// silence leaves every connection half open, until release is called.
func (b *balancer) silence() (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	silenced := b.relays
	for _, r := range silenced {
		r.silent.Store(true)
	}
	return func() { closeAll(silenced) }
}

func (b *balancer) cut() {
	b.mu.Lock()
	defer b.mu.Unlock()
	closeAll(b.relays)
}

func closeAll(relays []*relay) {
	for _, r := range relays {
		r.client.Close()
		r.broker.Close()
	}
}
