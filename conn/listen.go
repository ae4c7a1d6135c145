package conn

import (
	"crypto/tls"
	"net"
	"net/netip"

	"github.com/wsbroker/wsbroker/internal/transport"
)

// The bounds on connections that have not upgraded.
const (
	maxPendingPerIP = 1024
	maxPending      = 16 << 10
)

// A Listener is the public port. Its http.Server must use its ConnState and ConnContext.
type Listener = transport.Listener

// Listen adds the PROXY protocol and TLS to a TCP listener, where they are configured. secure may be nil.
func (e *Edge) Listen(tcp net.Listener, secure *tls.Config) *Listener {
	return transport.Listen(tcp, transport.ListenConfig{
		TLS:        secure,
		Peer:       e.peer,
		MaxPending: e.pendingLimit,
		OnDrop:     e.metrics.Drops.WithLabelValues("pending_connections").Inc,
	})
}

func (e *Edge) peer(ip netip.Addr) transport.Peer {
	cfg, address := e.Settings(), Address{ip}
	if address.within(cfg.TrustedProxies) {
		return transport.Peer{Proxied: cfg.ProxyProtocol}
	}
	return transport.Peer{Bucket: address.bucket(), Limit: max(maxPendingPerIP, int(address.SocketCap(cfg)))}
}

func (e *Edge) pendingLimit() int {
	return min(currentDescriptors().pending(e.sessions.reserved()+int(e.lingering.Load())), maxPending)
}
