package command

import "sync"

// A Pipeline is one socket's unanswered commands. The zero Pipeline is ready.
type Pipeline struct {
	mu       sync.Mutex
	inFlight map[string]int // by lane
	queued   map[string]int // by lane: how many of unsent
	unsent   []outgoing
	sending  bool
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
	if !p.sending {
		p.sending = true
		go p.drain()
	}
}

func (p *Pipeline) drain() {
	for {
		p.mu.Lock()
		batch := p.unsent
		p.unsent, p.sending = nil, len(batch) > 0
		p.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, next := range batch {
			p.mu.Lock()
			p.queued[next.lane]--
			p.mu.Unlock()
			next.publish()
		}
	}
}
