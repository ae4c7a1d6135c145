package conn

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// An Address is where a client connects from. The zero Address is one that could not be resolved.
type Address struct {
	ip netip.Addr
}

// ClientAddress is the peer or, behind trusted proxies, the right-most
// X-Forwarded-For entry that is not one of them. Entries further left are the client's own words.
func (e *Edge) ClientAddress(r *http.Request) Address {
	return resolve(r.RemoteAddr, r.Header.Values("X-Forwarded-For"), e.Settings().TrustedProxies)
}

func resolve(peer string, forwardedFor []string, proxies []netip.Prefix) Address {
	address := ParseAddress(peer)
	hops := strings.Join(forwardedFor, ",")
	for address.within(proxies) && hops != "" {
		comma := strings.LastIndexByte(hops, ',')
		address = ParseAddress(strings.TrimSpace(hops[comma+1:]))
		hops = hops[:max(comma, 0)]
	}
	return address
}

// ParseAddress takes an IP with or without a port, as proxies write both.
func ParseAddress(text string) Address {
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		ip = withPort.Addr()
	}
	return Address{ip.Unmap().WithZone("")}
}

func (a Address) within(ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(a.ip) })
}

// bucket is what the per-IP limits count: an IPv4 address, or an IPv6 /64, which one subscriber usually has whole.
func (a Address) bucket() netip.Prefix {
	prefix, _ := a.ip.Prefix(min(a.ip.BitLen(), 64))
	return prefix
}

// Resolved reports whether the client's IP is known.
func (a Address) Resolved() bool { return a.ip.IsValid() }

// String names the address's bucket.
func (a Address) String() string {
	switch {
	case !a.Resolved():
		return "unresolved"
	case a.ip.Is4():
		return a.ip.String()
	default:
		return a.bucket().String()
	}
}

// SocketCap is the most sockets that the address may hold.
func (a Address) SocketCap(cfg *config.Config) policy.Limit {
	limit, narrowest := cfg.Sockets.PerIP, -1
	for _, override := range cfg.Sockets.PerIPOverrides {
		if override.CIDR.Contains(a.ip) && override.CIDR.Bits() > narrowest {
			limit, narrowest = override.Sockets, override.CIDR.Bits()
		}
	}
	return limit
}

// UpgradeRate is the attempts a second that the address may make.
func (a Address) UpgradeRate(cfg *config.Config) policy.Limit {
	if !a.Resolved() {
		return cfg.Sockets.UnresolvedUpgradeRate
	}
	return cfg.Sockets.UpgradeRate
}
