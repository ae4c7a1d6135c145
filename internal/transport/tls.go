package transport

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	maxRecordText = 16 << 10
	// encryptAtOnce is how much of a queue becomes records for one write.
	encryptAtOnce = 8 * maxRecordText
)

var (
	plaintexts    = sync.Pool{New: func() any { return new([]byte) }}
	recordBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

// A tlsLayer lies under crypto/tls. During the handshake it passes everything to
// the connection. Once detached, TLS reads what the loop has read and writes to a
// buffer, so that neither blocks. From then on it is guarded by Conn.mu.
type tlsLayer struct {
	net.Conn // nil once detached
	tls      *tls.Conn
	unread   []byte
	records  *[]byte // nil when all are sent
	sent     int     // of records
	unsent   [1]run
}

// TLSClient is tls.Client for a connection that will be adopted.
func TLSClient(connection net.Conn, config *tls.Config) *tls.Conn {
	layer := &tlsLayer{Conn: connection}
	layer.tls = tls.Client(layer, config)
	return layer.tls
}

func tlsServer(connection net.Conn, config *tls.Config) *tls.Conn {
	layer := &tlsLayer{Conn: connection}
	layer.tls = tls.Server(layer, config)
	return layer.tls
}

func (l *tlsLayer) detach() net.Conn {
	connection := l.Conn
	l.Conn = nil
	return connection
}

func (l *tlsLayer) Read(dst []byte) (int, error) {
	if l.Conn != nil {
		return l.Conn.Read(dst)
	}
	if len(l.unread) == 0 {
		return 0, os.ErrDeadlineExceeded // the one error after which TLS can go on in the middle of a record
	}
	n := copy(dst, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

func (l *tlsLayer) Write(record []byte) (int, error) {
	if l.Conn != nil {
		return l.Conn.Write(record)
	}
	if l.records == nil {
		l.records = recordBuffers.Get().(*[]byte)
	}
	if len(*l.records) > 2*encryptAtOnce {
		return 0, errors.New("the peer asks for TLS key updates and does not read them")
	}
	*l.records = append(*l.records, record...)
	return len(record), nil
}

// SetWriteDeadline is called by TLS around its close_notify.
func (l *tlsLayer) SetWriteDeadline(at time.Time) error {
	if l.Conn == nil {
		return nil
	}
	return l.Conn.SetWriteDeadline(at)
}

// Close does nothing once the connection belongs to a Conn.
func (l *tlsLayer) Close() error {
	if l.Conn == nil {
		return nil
	}
	return l.Conn.Close()
}

// decrypt appends the text of every record that these bytes complete. It reports whether the input has ended.
func (l *tlsLayer) decrypt(text, records []byte) (_ []byte, ended bool) {
	for l.unread = records; ; {
		text = slices.Grow(text, 512)
		n, err := l.tls.Read(text[len(text):cap(text)])
		if text = text[:len(text)+n]; err != nil {
			l.unread = nil
			return text, !errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
}

// encrypt makes records of the start of a queue.
func (l *tlsLayer) encrypt(queue []run, limit int) (taken int, err error) {
	for len(queue) > 0 && taken < limit && err == nil {
		var n int
		if first := queue[0].bytes; len(queue) == 1 || len(first) >= maxRecordText {
			n, err = l.tls.Write(first[:min(len(first), limit-taken)])
			queue = queue[1:]
		} else {
			n, queue, err = l.encryptJoined(queue, limit-taken)
		}
		taken += n
	}
	return taken, err
}

// encryptJoined lets the small runs at the start of a queue share records.
func (l *tlsLayer) encryptJoined(queue []run, limit int) (taken int, rest []run, err error) {
	buffer := plaintexts.Get().(*[]byte)
	defer plaintexts.Put(buffer)
	text := (*buffer)[:0]
	for ; len(queue) > 0 && len(queue[0].bytes) < maxRecordText && len(text) < limit; queue = queue[1:] {
		text = append(text, queue[0].bytes[:min(len(queue[0].bytes), limit-len(text))]...)
	}
	*buffer = text
	taken, err = l.tls.Write(text)
	return taken, queue, err
}

// closeNotify can only fail if TLS already has, and then the stream's end says enough.
func (l *tlsLayer) closeNotify() { _ = l.tls.CloseWrite() }

func (l *tlsLayer) hasRecords() bool { return l.records != nil }

func (l *tlsLayer) output() []run {
	l.unsent[0].bytes = (*l.records)[l.sent:]
	return l.unsent[:]
}

func (l *tlsLayer) advance(n int) {
	if l.sent += n; l.sent == len(*l.records) {
		l.dropRecords()
	}
}

// compact swaps a buffer that is mostly empty for one that fits, and returns the size of what is held.
func (l *tlsLayer) compact() int {
	if l.records == nil {
		return 0
	}
	if unsent := (*l.records)[l.sent:]; cap(*l.records) > 2*len(unsent)+1024 {
		fitted := slices.Clone(unsent)
		l.dropRecords()
		l.records = &fitted
	}
	return cap(*l.records)
}

func (l *tlsLayer) dropRecords() {
	if l.records != nil {
		*l.records = (*l.records)[:0]
		recordBuffers.Put(l.records)
		l.records, l.sent, l.unsent[0].bytes = nil, 0, nil
	}
}
