package conn

import (
	"bytes"
	"crypto/tls"
	"net"
	"sync"
	"syscall"
	"time"
)

// parcelSize is how much is copied or encrypted at a time: four TLS records.
const parcelSize = 64 << 10

var parcels = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newParcel() *bytes.Buffer { return parcels.Get().(*bytes.Buffer) }

func recycle(parcel *bytes.Buffer) {
	parcel.Reset()
	parcels.Put(parcel)
}

// A link is a connection's layers. Reads go through all of them, and writes
// straight to TCP. A parcel is bytes that have left the queue for the wire,
// encrypted if need be; it must be written before anything else.
type link struct {
	conn net.Conn
	tcp  *net.TCPConn
	// raw is used for every write, and never a saved descriptor, whose number could be reused.
	raw    syscall.RawConn
	cipher *cipherConn // nil without TLS
}

// newLink needs a connection from Edge.Listen.
func newLink(connection net.Conn) link {
	l := link{conn: connection, tcp: tcpOf(connection)}
	l.raw, _ = l.tcp.SyscallConn()          // fails only for a nil connection
	_ = connection.SetDeadline(time.Time{}) // net/http's; if this fails, so does the first read
	limitUnsent(l.raw, true)
	if secure, ok := connection.(*tls.Conn); ok {
		l.cipher = secure.NetConn().(*cipherConn)
		l.cipher.divert()
	}
	return l
}

// send writes as much of the queue as it can without blocking.
func (l *link) send(queue []run) (taken int, unsent *bytes.Buffer, err error) {
	if l.cipher == nil {
		taken, err = sendNow(l.raw, queue)
		return taken, nil, err
	}
	for {
		n, parcel, err := l.packFrom(queue, taken)
		if err != nil || n == 0 {
			return taken, nil, err
		}
		taken += n
		sent, err := sendNow(l.raw, []run{{bytes: parcel.Bytes()}})
		if parcel.Next(sent); err != nil || parcel.Len() > 0 {
			return taken, parcel, err
		}
		recycle(parcel)
	}
}

// pack makes a parcel of the start of the queue.
func (l *link) pack(queue []run) (taken int, parcel *bytes.Buffer, err error) {
	return l.packFrom(queue, 0)
}

func (l *link) packFrom(queue []run, skip int) (taken int, parcel *bytes.Buffer, err error) {
	parcel = newParcel()
	for _, r := range queue {
		start := min(skip, len(r.bytes))
		skip -= start
		if parcel.Write(r.bytes[start:min(len(r.bytes), start+parcelSize-parcel.Len())]); parcel.Len() == parcelSize {
			break
		}
	}
	if taken = parcel.Len(); taken > 0 && l.cipher == nil {
		return taken, parcel, nil
	}
	defer recycle(parcel)
	if taken == 0 {
		return 0, nil, nil
	}
	if _, err := l.conn.Write(parcel.Bytes()); err != nil {
		return 0, nil, err
	}
	return taken, l.cipher.collect(), nil
}

// write blocks for at most patience, and removes from the parcel what it wrote.
func (l *link) write(parcel *bytes.Buffer, patience time.Duration) (int, error) {
	if err := l.tcp.SetWriteDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	n, err := l.tcp.Write(parcel.Bytes())
	parcel.Next(n)
	_ = l.tcp.SetWriteDeadline(time.Time{}) // fails only once closed
	return n, err
}

// acceptAll lets the kernel take the last bytes, which it delivers even after the descriptor is closed.
func (l *link) acceptAll() { limitUnsent(l.raw, false) }

// Neither of these can fail in a way that leaves anything to do.
func (l *link) closeWrite() { _ = l.tcp.CloseWrite() }
func (l *link) close()      { _ = l.tcp.Close() }
