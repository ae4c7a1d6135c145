//go:build !linux

package load

import (
	"errors"
	"net"
	"syscall"
)

// Only Linux has a poller. Elsewhere each socket is read by a goroutine.
type poller struct{}

func newPoller(*reader, int) (*poller, error) { return nil, nil }

func (*poller) attach(net.Conn, *Client) (link, error) { return nil, errors.ErrUnsupported }

func (*poller) stop() {}

var narrowWindow func(network, address string, raw syscall.RawConn) error
