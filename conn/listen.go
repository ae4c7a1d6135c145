package conn

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"
)

const (
	headerTimeout = 10 * time.Second
	// maxPending bounds an IP's connections that are not sockets, or one client could take every descriptor.
	maxPending = 1024
)

// A Listener is the public port: TCP, then the PROXY protocol and TLS where they are configured.
type Listener struct {
	net.Listener
	edge *Edge
	tls  *tls.Config

	mu      sync.Mutex
	pending map[netip.Prefix]int
	counted map[net.Conn]netip.Prefix
}

// Listen layers a TCP listener. secure may be nil. The http.Server's ConnState must be the Listener's.
func (e *Edge) Listen(tcp net.Listener, secure *tls.Config) *Listener {
	return &Listener{Listener: tcp, edge: e, tls: secure, pending: make(map[netip.Prefix]int), counted: make(map[net.Conn]netip.Prefix)}
}

// Accept reads nothing, so no client can hold it up.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		cfg, peer := l.edge.Settings(), ParseAddress(tcp.RemoteAddr().String())
		connection, trusted := tcp, peer.within(cfg.TrustedProxies)
		if trusted && cfg.ProxyProtocol {
			connection = proxyproto.NewConn(tcp, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(headerTimeout))
		}
		if l.tls != nil {
			connection = tls.Server(&cipherConn{Conn: connection}, l.tls)
		}
		if trusted || l.count(connection, peer, max(maxPending, int(peer.SocketCap(cfg)))) {
			return connection, nil
		}
		l.edge.parts.Metrics.Drops.WithLabelValues("pending_connections").Inc()
		_ = tcp.Close()
	}
}

func (l *Listener) count(connection net.Conn, peer Address, limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending[peer.bucket()] >= limit {
		return false
	}
	l.pending[peer.bucket()]++
	l.counted[connection] = peer.bucket()
	return true
}

// ConnState stops counting a connection once it is a socket, or closed.
func (l *Listener) ConnState(connection net.Conn, state http.ConnState) {
	if state != http.StateHijacked && state != http.StateClosed {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if bucket, counted := l.counted[connection]; counted {
		delete(l.counted, connection)
		if l.pending[bucket]--; l.pending[bucket] == 0 {
			delete(l.pending, bucket)
		}
	}
}

// tcpOf finds the bottom of the layers that Accept made.
func tcpOf(connection net.Conn) *net.TCPConn {
	if secure, ok := connection.(*tls.Conn); ok {
		connection = secure.NetConn().(*cipherConn).Conn
	}
	if proxied, ok := connection.(*proxyproto.Conn); ok {
		connection = proxied.Raw()
	}
	return connection.(*net.TCPConn)
}
