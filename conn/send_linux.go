package conn

import (
	"math"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxVectors = 1024 // IOV_MAX
	// maxUnsent is what the kernel may hold beyond the bytes in flight. Left
	// alone it takes megabytes for a client that has stopped reading, out of a
	// pool that all sockets share, and the backlog limit would mean little.
	maxUnsent = 256 << 10
)

// A sender is the scratch space of one system call, pooled so that a write allocates nothing.
type sender struct {
	vectors [maxVectors]unix.Iovec
	message unix.Msghdr
	sent    uintptr
	errno   syscall.Errno
	call    func(fd uintptr) // send, bound once
}

var senders = sync.Pool{New: func() any {
	s := new(sender)
	s.message.Iov, s.call = &s.vectors[0], s.send
	return s
}}

// send cannot block. Telling the scheduler of the call would only make it hand this core to another thread.
func (s *sender) send(fd uintptr) {
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	if only := &s.vectors[0]; s.message.Iovlen == 1 { // spares the kernel two copies from user memory
		s.sent, _, s.errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(only.Base)), uintptr(only.Len), flags, 0, 0)
	} else {
		s.sent, _, s.errno = unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&s.message)), flags)
	}
}

// sendNow writes what the kernel takes without waiting, in one call for up to maxVectors runs.
func sendNow(raw syscall.RawConn, queue []run) (taken int, err error) {
	s := senders.Get().(*sender)
	defer senders.Put(s)
	for len(queue) > 0 {
		vectors, size := s.vectors[:min(len(queue), maxVectors)], 0
		for i := range vectors {
			vectors[i].Base = &queue[i].bytes[0]
			vectors[i].SetLen(len(queue[i].bytes))
			size += len(queue[i].bytes)
		}
		s.message.SetIovlen(len(vectors))
		err := raw.Control(s.call) // unlike Write, it does not touch the poller, which nothing here waits for
		clear(vectors)
		switch {
		case err != nil:
			return taken, err
		case s.errno == unix.EAGAIN || s.errno == unix.EINTR:
			return taken, nil
		case s.errno != 0:
			return taken, s.errno
		case int(s.sent) < size:
			return taken + int(s.sent), nil
		}
		taken, queue = taken+size, queue[len(vectors):]
	}
	return taken, nil
}

// limitUnsent is best effort: without it a stalled socket only costs more memory.
func limitUnsent(raw syscall.RawConn, on bool) {
	limit := math.MaxInt32
	if on {
		limit = maxUnsent
	}
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, limit) })
}
