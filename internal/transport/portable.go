package transport

import (
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"time"
)

// A portablePoller only sleeps: portable links post to their loop by themselves.
type portablePoller struct {
	timer *time.Timer
	woken chan struct{}
}

func newPortablePoller() *portablePoller {
	return &portablePoller{timer: time.NewTimer(never), woken: make(chan struct{}, 1)}
}

func (p *portablePoller) attach(c *Conn, connection net.Conn) (link, error) {
	return newPortableLink(c, connection), nil
}

func (p *portablePoller) arm(timeout time.Duration) { p.timer.Reset(timeout) }
func (p *portablePoller) wake()                     { signal(p.woken) }
func (p *portablePoller) yield()                    { runtime.Gosched() }
func (p *portablePoller) close()                    { p.timer.Stop() }

func (p *portablePoller) poll(ready []readiness, wait bool) []readiness {
	if wait {
		select {
		case <-p.woken:
		case <-p.timer.C:
		}
	}
	return ready
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// portableBuffer is what a portable link takes before it is full.
const portableBuffer = 128 << 10

// A portableLink makes a net.Conn look like a socket that does not block. One
// goroutine reads ahead by one buffer. Another exists while there is output.
type portableLink struct {
	conn     net.Conn
	owner    *Conn
	received chan struct{} // tells the reader that its buffer is free

	mu                sync.Mutex
	input             []byte
	output            []byte // not yet taken by the writer
	unsent, capacity  int    // unsent includes what the writer has taken
	readErr, writeErr error
	reading, writing  bool
	wantsRoom         bool
	// Both wait for the writer.
	writeClosed, closed bool
}

func newPortableLink(owner *Conn, connection net.Conn) *portableLink {
	l := &portableLink{conn: connection, owner: owner, received: make(chan struct{}, 1), capacity: portableBuffer}
	limitUnsent(connection, true)
	return l
}

// readAhead starts with a small buffer, and doubles it for a socket that fills it.
func (l *portableLink) readAhead() {
	for buffer := make([]byte, 4<<10); ; {
		n, err := l.conn.Read(buffer)
		l.mu.Lock()
		l.input, l.readErr = buffer[:n], err
		l.mu.Unlock()
		l.owner.notify()
		if err != nil {
			return
		}
		if n > 0 {
			if _, open := <-l.received; !open {
				return
			}
		}
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 2*n)
		}
	}
}

func (l *portableLink) receive(buffer []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.input) == 0 {
		return 0, l.readErr
	}
	n := copy(buffer, l.input)
	if l.input = l.input[n:]; len(l.input) == 0 {
		signal(l.received)
	}
	return n, nil
}

func (l *portableLink) send(output []run) (n int, full bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writeErr != nil {
		return 0, false, l.writeErr
	}
	for i := 0; i < len(output) && !full; i++ {
		bytes := output[i].bytes
		taken := min(len(bytes), l.capacity-l.unsent)
		l.output = append(l.output, bytes[:taken]...)
		n, l.unsent, full = n+taken, l.unsent+taken, taken < len(bytes)
	}
	if !l.writing {
		l.writing = true
		go l.writeBehind()
	}
	return n, full, nil
}

// writeBehind writes in short tries, since the kernel wakes a writer only when much room is free.
func (l *portableLink) writeBehind() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for pending := []byte(nil); l.unsent > 0 && l.writeErr == nil; {
		if len(pending) == 0 {
			pending, l.output = l.output, nil
		}
		l.mu.Unlock()
		_ = l.conn.SetWriteDeadline(time.Now().Add(l.owner.retryInterval())) // if this fails, so does the write
		n, err := l.conn.Write(pending)
		l.mu.Lock()
		pending, l.unsent = pending[n:], l.unsent-n
		if !errors.Is(err, os.ErrDeadlineExceeded) || l.closed {
			l.writeErr = err
		}
		if l.wantsRoom {
			l.owner.notify()
		}
	}
	l.writing = false
	l.finish()
}

// finish carries out a close once nothing is being written. It needs mu.
func (l *portableLink) finish() {
	if l.writing {
		return
	}
	if half, ok := l.conn.(interface{ CloseWrite() error }); ok && l.writeClosed {
		_ = half.CloseWrite()
	}
	if l.closed {
		_ = l.conn.Close()
	}
}

func (l *portableLink) watch(c *Conn, read, write bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.reading {
		l.reading = true
		go l.readAhead()
	}
	l.wantsRoom = write
	if read && (len(l.input) > 0 || l.readErr != nil) || write && (l.unsent < l.capacity || l.writeErr != nil) {
		c.notify()
	}
	return nil
}

func (l *portableLink) unacknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsent + heldByKernel(l.conn)
}

func (l *portableLink) acceptAll() {
	limitUnsent(l.conn, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.capacity += 2 * shortBacklog
}

func (l *portableLink) closeWrite() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writeClosed = true
	l.finish()
}

// close lets the writer finish its try only if the last bytes are a close frame.
func (l *portableLink) close() {
	close(l.received)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed = true; !l.writeClosed {
		_ = l.conn.Close()
	}
	l.finish()
}
