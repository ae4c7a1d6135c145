package transport

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Below minShared a copy costs the kernel as little as a reference does.
	minShared = 16 << 10
	maxShared = 1 << 20
	// shareAfter is how many sockets must want the same bytes before staging them is likely to pay.
	shareAfter = 6
	// maxStaged bounds the file, which lasts one sweep.
	maxStaged = 8 << 20
)

// A sharedFile spares the kernel from copying the same burst for every socket. The
// burst is written once to a file in memory, and sendfile queues references to its
// pages. Bytes in the file are never overwritten: truncating it leaves each page
// to the sockets that have yet to send it.
type sharedFile struct {
	fd   int
	size int64
	// bursts is a cache, by the top byte of the fingerprint.
	bursts [256]burst
	used   bool
}

type burst struct {
	fingerprint uint64
	wanted      int
	runs        []run // nil until staged
	offset      int64
}

// newSharedFile returns nil if the system has no such files.
func newSharedFile() *sharedFile {
	fd, err := unix.MemfdCreate("wsbroker-bursts", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	return &sharedFile{fd: fd}
}

// send writes a queue that other sockets have too, and otherwise does nothing. It needs Conn.mu.
func (f *sharedFile) send(c *Conn) {
	size := c.eventBytes
	if size < minShared || size > maxShared || c.answerBytes > 0 || c.tls != nil || c.socket.poller == nil || len(c.queue) > maxVectors {
		return
	}
	offset, staged := f.find(c.queue, size)
	if !staged {
		return
	}
	position := int(offset) // an off_t
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDFILE, uintptr(c.socket.fd), uintptr(f.fd), uintptr(unsafe.Pointer(&position)), uintptr(size), 0, 0)
	if errno == 0 { // the plain send that follows tells a full socket from a broken one
		c.afterWrite(int(n), false, nil)
	}
}

// find returns where a queue's bytes are in the file, and puts them there once enough sockets have asked.
func (f *sharedFile) find(queue []run, size int) (offset int64, staged bool) {
	sum := fingerprint(queue)
	b := &f.bursts[sum>>56]
	if b.runs != nil {
		return b.offset, slices.EqualFunc(b.runs, queue, func(a, b run) bool {
			return &a.bytes[0] == &b.bytes[0] && len(a.bytes) == len(b.bytes)
		})
	}
	if f.used = true; b.fingerprint != sum {
		*b = burst{fingerprint: sum}
	}
	if b.wanted++; b.wanted == shareAfter && f.size+int64(size) <= maxStaged {
		vectors := make([][]byte, len(queue))
		for i := range queue {
			vectors[i] = queue[i].bytes
		}
		if n, _ := unix.Pwritev(f.fd, vectors, f.size); n == size {
			b.runs, b.offset = slices.Clone(queue), f.size
		}
		f.size += int64(size)
	}
	return b.offset, b.runs != nil
}

// fingerprint is the same for queues that point to the same bytes, and seldom for others.
func fingerprint(queue []run) (sum uint64) {
	const odd = 0x9e3779b97f4a7c15
	for i := range queue {
		bytes := queue[i].bytes
		sum = (sum ^ uint64(uintptr(unsafe.Pointer(unsafe.SliceData(bytes)))) ^ uint64(len(bytes))<<40) * odd
	}
	return sum
}

// reset forgets the sweep's bursts. A file that cannot be emptied fills up, and is then not used.
func (f *sharedFile) reset() {
	if f.used {
		f.bursts, f.used = [256]burst{}, false
	}
	if f.size > 0 && unix.Ftruncate(f.fd, 0) == nil {
		f.size = 0
	}
}

func (f *sharedFile) close() { _ = unix.Close(f.fd) }
