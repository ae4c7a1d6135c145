package transport

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's interface, from linux/io_uring.h.
const (
	opSendmsg = 9
	opSend    = 26

	enterGetEvents    = 1 << 0
	featureSingleMmap = 1 << 0
	// featureNativeWorkers is not used. It marks Linux 5.12, which has all that is.
	featureNativeWorkers = 1 << 9

	offsetRings       = 0
	offsetSubmissions = 0x10000000
)

type ringParams struct {
	sqEntries, cqEntries uint32
	_                    [3]uint32
	features             uint32
	_                    [4]uint32
	sq                   struct {
		_, tail uint32
		_       [4]uint32
		array   uint32
		_       [3]uint32
	}
	cq struct {
		head, tail uint32
		_          [3]uint32
		entries    uint32
		_          [4]uint32
	}
}

type submission struct {
	opcode   uint8
	_        [3]uint8
	fd       int32
	_        uint64
	address  uint64
	length   uint32
	flags    uint32
	userData uint64
	_        [3]uint64
}

type completion struct {
	userData uint64
	result   int32
	_        uint32
}

// groupBytes ends a group early, while the records that TLS made for it are still in the cache.
const groupBytes = 256 << 10

// A ring is an io_uring that is used only for sends that cannot wait. The kernel
// does each within the call that submits it, so nothing is pending between calls,
// and it does not matter which thread makes them.
type ring struct {
	fd                     int
	mappings               [][]byte
	sqTail, cqHead, cqTail *uint32
	submissions            []submission
	completions            []completion

	// The group. These keep alive everything that the submissions point to.
	sends   []pendingSend
	vectors []unix.Iovec
	bytes   int
}

type pendingSend struct {
	conn    *Conn
	size    int
	message unix.Msghdr
}

func newSubmitter() (submitter, error) {
	var params ringParams
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, groupSockets, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return nil, fmt.Errorf("io_uring_setup: %w", errno)
	}
	r := &ring{fd: int(fd), sends: make([]pendingSend, 0, groupSockets), vectors: make([]unix.Iovec, 0, 4*maxVectors)}
	if err := r.mapMemory(&params); err != nil {
		r.close()
		return nil, err
	}
	if _, errno := r.enter(0, 0); errno != 0 { // a seccomp profile can refuse this call alone
		r.close()
		return nil, fmt.Errorf("io_uring_enter: %w", errno)
	}
	return r, nil
}

func (r *ring) mapMemory(p *ringParams) error {
	if p.features&featureSingleMmap == 0 || p.features&featureNativeWorkers == 0 {
		return errors.New("io_uring needs Linux 5.12")
	}
	for _, region := range []struct {
		offset int64
		size   uint32
	}{
		{offsetRings, max(p.sq.array+4*p.sqEntries, p.cq.entries+uint32(unsafe.Sizeof(completion{}))*p.cqEntries)},
		{offsetSubmissions, uint32(unsafe.Sizeof(submission{})) * p.sqEntries},
	} {
		memory, err := unix.Mmap(r.fd, region.offset, int(region.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
		if err != nil {
			return fmt.Errorf("mapping an io_uring: %w", err)
		}
		r.mappings = append(r.mappings, memory)
	}
	rings := r.mappings[0]
	r.sqTail, r.cqHead, r.cqTail = at[uint32](rings, p.sq.tail), at[uint32](rings, p.cq.head), at[uint32](rings, p.cq.tail)
	r.completions = unsafe.Slice(at[completion](rings, p.cq.entries), p.cqEntries)
	r.submissions = unsafe.Slice(at[submission](r.mappings[1], 0), p.sqEntries)
	for i := range p.sqEntries {
		*at[uint32](rings, p.sq.array+4*i) = i
	}
	return nil
}

func at[T uint32 | submission | completion](memory []byte, offset uint32) *T {
	return (*T)(unsafe.Pointer(&memory[offset]))
}

func (r *ring) add(c *Conn, output []run) (taken, full bool) {
	if c.socket.poller == nil {
		return false, false
	}
	index, first := len(r.sends), len(r.vectors)
	r.sends = append(r.sends, pendingSend{conn: c})
	send := &r.sends[index]
	r.vectors, send.size = appendVectors(r.vectors, output)
	r.bytes += send.size

	entry := submission{fd: c.socket.fd, flags: sendFlags, userData: uint64(index)}
	if vectors := r.vectors[first:]; len(vectors) == 1 {
		entry.opcode, entry.address, entry.length = opSend, uint64(uintptr(unsafe.Pointer(vectors[0].Base))), uint32(send.size)
	} else {
		send.message.Iov = &vectors[0]
		send.message.SetIovlen(len(vectors))
		entry.opcode, entry.address, entry.length = opSendmsg, uint64(uintptr(unsafe.Pointer(&send.message))), 1
	}
	r.submissions[(*r.sqTail+uint32(index))&uint32(len(r.submissions)-1)] = entry
	return true, r.bytes >= groupBytes || cap(r.vectors)-len(r.vectors) < maxVectors
}

// submit must not be called again after an error. The sockets that it did not reach have had plain sends.
func (r *ring) submit() (err error) {
	count := len(r.sends)
	atomic.AddUint32(r.sqTail, uint32(count))
	for submitted, landed := 0, 0; landed < count; landed += r.reap() {
		n, errno := r.enter(count-submitted, min(1, submitted-landed))
		submitted += n
		if errno != 0 && errno != unix.EINTR {
			err, count = fmt.Errorf("io_uring_enter: %w", errno), submitted
		}
	}
	for i := count; i < len(r.sends); i++ {
		r.sends[i].conn.land(0, false, nil)
	}
	clear(r.sends)
	clear(r.vectors)
	r.sends, r.vectors, r.bytes = r.sends[:0], r.vectors[:0], 0
	return err
}

func (r *ring) enter(submit, await int) (submitted int, errno syscall.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(submit), uintptr(await), enterGetEvents, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

func (r *ring) reap() int {
	head, tail := *r.cqHead, atomic.LoadUint32(r.cqTail)
	for i := head; i != tail; i++ {
		done := r.completions[i&uint32(len(r.completions)-1)]
		send := &r.sends[done.userData]
		send.conn.land(sendOutcome(int(done.result), send.size, syscall.Errno(max(0, -done.result))))
	}
	atomic.StoreUint32(r.cqHead, tail)
	return int(tail - head)
}

func (r *ring) close() {
	for _, memory := range r.mappings {
		_ = unix.Munmap(memory)
	}
	_ = unix.Close(r.fd)
}
