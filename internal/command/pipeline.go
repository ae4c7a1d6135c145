package command

import (
	"sync"
	"time"
)

// A Pipeline is one socket's unanswered commands. The zero Pipeline is ready.
//
// Lock order: gate, then mu.
type Pipeline struct {
	mu       sync.Mutex
	inFlight map[string]int // by lane
	queued   map[string]int // by lane: how many of unsent
	unsent   []outgoing
	idle     chan struct{} // nil unless a goroutine is sending, which closes it at its end

	gate    sync.Mutex // held while a command is handed to NATS
	stopped bool
	used    bool
}

type outgoing struct {
	lane    string
	publish func()
}

// enter takes a place in a lane, unless it has no more.
func (p *Pipeline) enter(lane string, places int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Commands that timed out while NATS took no bytes are still unsent, and must not pile up.
	if p.inFlight[lane] >= places || p.queued[lane] >= places {
		return false
	}
	if p.inFlight == nil {
		p.inFlight, p.queued = map[string]int{}, map[string]int{}
	}
	p.inFlight[lane]++
	return true
}

func (p *Pipeline) leave(lane string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight[lane]--
}

// send runs publish after those before it, off the socket's reader: a publish
// waits for its charge to be confirmed, and blocks when NATS takes no bytes.
func (p *Pipeline) send(lane string, publish func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queued[lane]++
	p.unsent = append(p.unsent, outgoing{lane, publish})
	if p.idle == nil {
		p.idle = make(chan struct{})
		go p.drain()
	}
}

func (p *Pipeline) drain() {
	for next, more := p.next(); more; next, more = p.next() {
		next.publish()
	}
}

func (p *Pipeline) next() (next outgoing, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unsent) == 0 {
		close(p.idle)
		p.unsent, p.idle = nil, nil
		return outgoing{}, false
	}
	next, p.unsent = p.unsent[0], p.unsent[1:]
	p.queued[next.lane]--
	return next, true
}

// pass runs publish unless the pipeline has stopped.
func (p *Pipeline) pass(publish func() error) error {
	p.gate.Lock()
	defer p.gate.Unlock()
	if p.stopped {
		return errStopped
	}
	p.used = true
	return publish()
}

// AwaitSent returns when no command is waiting to leave, or after the timeout.
func (p *Pipeline) AwaitSent(timeout time.Duration) {
	p.mu.Lock()
	idle := p.idle
	p.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(timeout):
		}
	}
}

// stop lets nothing pass after it returns, and reports whether anything ever did.
func (p *Pipeline) stop() (used bool) {
	p.gate.Lock()
	defer p.gate.Unlock()
	p.stopped = true
	return p.used
}
