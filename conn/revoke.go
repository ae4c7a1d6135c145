package conn

import (
	"net/netip"

	"github.com/wsbroker/wsbroker/frames"
)

// CloseSocket ends the socket that holds a session, and reports whether it is in this process.
func (e *Edge) CloseSocket(session string) bool {
	return e.revoke(func(s *socket) bool { return s.id == session }) > 0
}

// CloseRange ends this process's sockets from a range of addresses, and returns how many there were.
func (e *Edge) CloseRange(banned netip.Prefix) int {
	return e.revoke(func(s *socket) bool { return banned.Contains(s.address.ip) })
}

func (e *Edge) revoke(matches func(*socket) bool) (closed int) {
	for _, s := range e.allSockets() {
		if matches(s) {
			s.close(frames.CloseRevoked)
			closed++
		}
	}
	return closed
}
