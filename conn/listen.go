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

// pendingLimit lends out the descriptors that sockets are not using, but for half of the spare ones.
func (e *Edge) pendingLimit() int {
	spare := spareDescriptors()
	unused := descriptorLimit() - spare/2 - e.sessions.reserved() - int(e.lingering.Load())
	return min(max(unused, spare/4), maxPending)
}

// spareDescriptors is what sockets leave, by default, for listeners, NATS, files, and connections that have not upgraded.
func spareDescriptors() int {
	limit := descriptorLimit()
	return min(limit/4, max(256, limit/50))
}
