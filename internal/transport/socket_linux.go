package transport

import (
	"io"
	"math"
	"net"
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
	sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
)

// A socket is a link that is a bare descriptor. Its reads and writes are raw system
// calls: they cannot block, and telling the scheduler of them would only make it
// hand this core to another thread.
type socket struct {
	fd     int32
	events uint32 // what epoll watches it for
	poller *epoll
}

var vectorArrays = sync.Pool{New: func() any { return new([maxVectors]unix.Iovec) }}

// appendVectors describes as much of output as one system call should take.
func appendVectors(vectors []unix.Iovec, output []run) (_ []unix.Iovec, size int) {
	for i := 0; i < min(len(output), maxVectors) && size < maxWrite; i++ {
		n := min(len(output[i].bytes), maxWrite-size)
		vector := unix.Iovec{Base: &output[i].bytes[0]}
		vector.SetLen(n)
		vectors, size = append(vectors, vector), size+n
	}
	return vectors, size
}

func (s *socket) send(output []run) (n int, full bool, err error) {
	if len(output) == 1 { // spares the kernel two copies from user memory
		bytes := output[0].bytes
		size := min(len(bytes), maxWrite)
		sent, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(&bytes[0])), uintptr(size), sendFlags, 0, 0)
		return sendOutcome(int(sent), size, errno)
	}
	array := vectorArrays.Get().(*[maxVectors]unix.Iovec)
	defer vectorArrays.Put(array)
	vectors, size := appendVectors(array[:0], output)
	defer clear(vectors)
	message := unix.Msghdr{Iov: &vectors[0]}
	message.SetIovlen(len(vectors))
	sent, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&message)), sendFlags)
	return sendOutcome(int(sent), size, errno)
}

func sendOutcome(sent, size int, errno syscall.Errno) (n int, full bool, err error) {
	switch errno {
	case 0:
		return sent, sent < size, nil
	case unix.EAGAIN, unix.EINTR:
		return 0, true, nil
	default:
		return 0, false, errno
	}
}

func (s *socket) receive(buffer []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), unix.MSG_DONTWAIT, 0, 0)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return int(n), nil
}

func (s *socket) unacknowledged() int { return sendQueue(int(s.fd)) }

func sendQueue(fd int) int {
	n, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	if err != nil {
		return math.MaxInt32
	}
	return int(n)
}

func (s *socket) acceptAll() { setUnsentLimit(int(s.fd), false) }

// closeWrite fails only on a broken connection, which the next read reports.
func (s *socket) closeWrite() { _ = unix.Shutdown(int(s.fd), unix.SHUT_WR) }

// limitUnsent is best effort: without it a stalled socket only costs more memory.
func limitUnsent(connection net.Conn, on bool) {
	control(connection, func(fd int) { setUnsentLimit(fd, on) })
}

// heldByKernel is what has been written to a connection, and the peer has not acknowledged.
func heldByKernel(connection net.Conn) (n int) {
	control(connection, func(fd int) { n = sendQueue(fd) })
	return n
}

func control(connection net.Conn, use func(fd int)) {
	if tcp, ok := connection.(*net.TCPConn); ok {
		raw, _ := tcp.SyscallConn() // fails only for a nil connection
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

func setUnsentLimit(fd int, on bool) {
	limit := math.MaxInt32
	if on {
		limit = maxUnsent
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, limit)
}
