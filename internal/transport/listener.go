package transport

import (
	"container/list"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"
)

const (
	proxyHeaderTimeout = 10 * time.Second
	// evictAfter is how long a connection is safe from eviction. While all are, new ones wait in the kernel.
	evictAfter = 50 * time.Millisecond
)

// A Peer is how a Listener should treat connections from one address.
type Peer struct {
	// Proxied connections begin with a PROXY protocol header.
	Proxied bool
	// Limit bounds the connections from Bucket that have not upgraded. Zero is no limit.
	Bucket netip.Prefix
	Limit  int
}

// ListenConfig is what a Listener is built from. Only TLS may be nil.
type ListenConfig struct {
	TLS  *tls.Config
	Peer func(address netip.Addr) Peer
	// MaxPending bounds all the connections that have not upgraded. It is asked at each accept.
	MaxPending func() int
	// OnDrop is called for each connection that is closed over either bound.
	OnDrop func()
}

// A Listener is the public port: TCP, then the PROXY protocol and TLS where they are
// configured. Its http.Server must use its ConnState and ConnContext.
type Listener struct {
	net.Listener
	config ListenConfig

	mu      sync.Mutex
	pending map[net.Conn]*pendingConn
	buckets map[netip.Prefix]int
	// evictable is the pending connections that are not being admitted, the longest quiet first.
	evictable list.List
}

type pendingConn struct {
	listener *Listener
	tcp      net.Conn
	layered  net.Conn
	bucket   netip.Prefix
	since    time.Time
	place    *list.Element // nil while being admitted
}

// Listen layers a TCP listener.
func Listen(tcp net.Listener, config ListenConfig) *Listener {
	return &Listener{Listener: tcp, config: config, pending: make(map[net.Conn]*pendingConn), buckets: make(map[netip.Prefix]int)}
}

// Accept reads nothing, so no client can hold it up.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		address, _ := netip.ParseAddrPort(tcp.RemoteAddr().String())
		peer, layered := l.config.Peer(address.Addr().Unmap().WithZone("")), tcp
		if peer.Proxied {
			layered = proxyproto.NewConn(tcp, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(proxyHeaderTimeout))
		}
		if l.config.TLS != nil {
			layered = tlsServer(layered, l.config.TLS)
		}
		if l.add(&pendingConn{listener: l, tcp: tcp, layered: layered, bucket: peer.Bucket}, peer.Limit) {
			l.makeRoom()
			return layered, nil
		}
		l.config.OnDrop()
		_ = tcp.Close()
	}
}

func (l *Listener) add(p *pendingConn, limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit > 0 && l.buckets[p.bucket] >= limit {
		return false
	}
	l.buckets[p.bucket]++
	l.pending[p.layered] = p
	l.touch(p)
	return true
}

// makeRoom closes the oldest connections until the rest fit the bound.
func (l *Listener) makeRoom() {
	for {
		oldest, wait := l.takeOldest(max(1, l.config.MaxPending()))
		switch {
		case oldest != nil:
			l.config.OnDrop()
			_ = oldest.Close()
		case wait > 0:
			time.Sleep(min(wait, time.Millisecond))
		default:
			return
		}
	}
}

func (l *Listener) takeOldest(bound int) (tcp net.Conn, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.evictable.Len() <= bound {
		return nil, 0
	}
	oldest := l.evictable.Front().Value.(*pendingConn)
	if wait = evictAfter - time.Since(oldest.since); wait > 0 {
		return nil, wait
	}
	l.forget(oldest)
	return oldest.tcp, 0
}

// touch makes a connection the last to be evicted. It needs mu, as do spare and forget.
func (l *Listener) touch(p *pendingConn) {
	l.spare(p)
	p.since, p.place = time.Now(), l.evictable.PushBack(p)
}

func (l *Listener) spare(p *pendingConn) {
	if p.place != nil {
		l.evictable.Remove(p.place)
		p.place = nil
	}
}

func (l *Listener) forget(p *pendingConn) {
	l.spare(p)
	delete(l.pending, p.layered)
	if l.buckets[p.bucket]--; l.buckets[p.bucket] == 0 {
		delete(l.buckets, p.bucket)
	}
}

// ConnState stops counting a connection once it is a socket, or closed.
func (l *Listener) ConnState(connection net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch p := l.pending[connection]; {
	case p == nil:
	case state == http.StateHijacked || state == http.StateClosed:
		l.forget(p)
	default:
		l.touch(p)
	}
}

type pendingKey struct{}

// ConnContext lets Admitting find a request's connection.
func (l *Listener) ConnContext(ctx context.Context, connection net.Conn) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return context.WithValue(ctx, pendingKey{}, l.pending[connection])
}

// Admitting takes a request's connection out of MaxPending until done is called,
// so that it is not evicted with its token spent. The caller must bound these itself.
func Admitting(request *http.Request) (done func()) {
	p, _ := request.Context().Value(pendingKey{}).(*pendingConn)
	if p == nil {
		return func() {}
	}
	l := p.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spare(p)
	return func() { l.ConnState(p.layered, http.StateActive) }
}

// unwrapProxy returns the connection under the PROXY protocol, and what that layer had read ahead.
func unwrapProxy(connection net.Conn) (_ net.Conn, buffered []byte) {
	proxied, ok := connection.(*proxyproto.Conn)
	if !ok {
		return connection, nil
	}
	_ = proxied.SetReadDeadline(time.Unix(1, 0))
	buffered, _ = io.ReadAll(proxied) // ends at the deadline
	return proxied.Raw(), buffered
}
