package load

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A poller reads all of a reader's sockets from one goroutine into one buffer. A read then costs
// one system call, where a goroutine for each socket costs two and a trip through the scheduler.
type poller struct {
	reader *reader
	fd     int
	// file lets the runtime's own poller wait for fd, so that no thread blocks on it.
	file   *os.File
	events []unix.EpollEvent
	buffer []byte
	record [16 << 10]byte // the most text that a TLS record holds

	// clients is indexed by descriptor, and guarded by reader.mu.
	clients []*Client
}

// yieldAfter is how long the poller may keep its core from the publisher.
const yieldAfter micros = 500

func newPoller(r *reader, sockets int) (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	p := &poller{
		reader: r, fd: fd, file: os.NewFile(uintptr(fd), "epoll"),
		events: make([]unix.EpollEvent, sockets), buffer: make([]byte, 256<<10),
	}
	raw, err := p.file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, p.file.Close())
	}
	r.done.Go(func() {
		for raw.Read(p.round) == nil {
		}
	})
	return p, nil
}

func (p *poller) stop() { _ = p.file.Close() }

// round reads once from every socket that has bytes, and reports whether any had.
func (p *poller) round(uintptr) bool {
	// Neither call here can block. Raw calls keep the runtime from handing the core to another thread during a long copy.
	ready, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events[0])), uintptr(len(p.events)), 0, 0, 0)
	if errno != 0 || ready == 0 {
		return errno == unix.EINTR
	}
	r := p.reader
	start := r.clock.now()
	yielded := start
	var deliveries uint64
	r.mu.Lock()
	for _, event := range p.events[:ready] {
		c := p.clients[event.Fd]
		if c == nil {
			continue
		}
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(event.Fd), uintptr(unsafe.Pointer(&p.buffer[0])), uintptr(len(p.buffer)), 0, 0, 0)
		now := r.clock.now()
		switch {
		case errno == unix.EAGAIN || errno == unix.EINTR:
		case errno != 0 || n == 0:
			c.end(errLost)
		default:
			before := r.tally.deliveries
			if secure, ok := c.link.(*secureLink); ok {
				secure.decrypt(p.buffer[:n], p.record[:], c, now)
			} else {
				c.consume(p.buffer[:n], now)
			}
			deliveries += r.tally.deliveries - before
		}
		if now-yielded > yieldAfter {
			r.mu.Unlock()
			runtime.Gosched()
			r.mu.Lock()
			yielded = r.clock.now()
		}
	}
	// Bytes that arrive just after their socket's turn wait for about one round.
	r.tally.readLag.record(r.clock.now()-start, deliveries)
	r.mu.Unlock()
	runtime.Gosched()
	return true
}

// attach moves conn's socket out of the runtime's poller, and into this one.
func (p *poller) attach(conn net.Conn, c *Client) (link, error) {
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	if err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	for len(p.clients) <= fd {
		p.clients = append(p.clients, nil)
	}
	p.clients[fd] = c
	return &polledLink{p, fd}, nil
}

type polledLink struct {
	poller *poller
	fd     int
}

func (l *polledLink) write(frame []byte) error {
	n, err := unix.SendmsgN(l.fd, frame, nil, nil, unix.MSG_NOSIGNAL)
	if err == nil && n < len(frame) {
		return io.ErrShortWrite
	}
	return err
}

func (l *polledLink) close() {
	l.poller.clients[l.fd] = nil
	_ = unix.EpollCtl(l.poller.fd, unix.EPOLL_CTL_DEL, l.fd, nil)
	_ = unix.Close(l.fd)
}

// narrowWindow shrinks a socket's receive buffer before it connects. The server's kernel then keeps
// its own buffer small too, and the server meets a stalled client within seconds.
func narrowWindow(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<10) })
}
