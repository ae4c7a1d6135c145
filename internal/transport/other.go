//go:build !linux

package transport

import (
	"errors"
	"net"
)

const hasEpoll = false

type socket struct{}

func newEpoll() (poller, error)        { return nil, errors.ErrUnsupported }
func newSubmitter() (submitter, error) { return nil, errors.ErrUnsupported }
func limitUnsent(net.Conn, bool)       {}
func heldByKernel(net.Conn) int        { return 0 }

type sharedFile struct{}

func newSharedFile() *sharedFile { return nil }
func (*sharedFile) send(*Conn)   {}
func (*sharedFile) reset()       {}
func (*sharedFile) close()       {}
