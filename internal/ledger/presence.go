package ledger

import (
	"container/list"
	"encoding/json"
	"sync"
	"time"
)

const (
	// maxUnpublished bounds the announcements that wait for NATS. Past it, the oldest are dropped.
	maxUnpublished = 1 << 18
	presenceRetry  = 100 * time.Millisecond
	presenceFlush  = 500 * time.Millisecond
)

// An announcement is the body of a presence message.
type announcement struct {
	Account string `json:"account"`
	Online  bool   `json:"online"`
}

func (a announcement) encode() []byte {
	body, _ := json.Marshal(a) // A string and a bool always encode.
	return body
}

// Presence publishes a single process's announcements in order, and holds them while NATS is away.
// An offline that is still waiting when its account returns is withdrawn: sent late, it would
// cancel the orders of a client that is connected.
type Presence struct {
	publish   func(body []byte) error
	wake      chan struct{}
	stop      chan struct{}
	sender    sync.WaitGroup
	closeOnce sync.Once

	mu      sync.Mutex
	queue   list.List
	waiting map[announcement]*list.Element
}

// NewPresence starts publishing. publish must fail, not buffer, while NATS is away.
func NewPresence(publish func(body []byte) error) *Presence {
	p := &Presence{
		publish: publish,
		wake:    make(chan struct{}, 1),
		stop:    make(chan struct{}),
		waiting: map[announcement]*list.Element{},
	}
	p.sender.Go(p.send)
	return p
}

// Set is a PresenceFunc. It never blocks.
func (p *Presence) Set(account string, online bool) {
	a := announcement{account, online}
	p.mu.Lock()
	defer p.mu.Unlock()
	if stale := p.waiting[announcement{account, false}]; stale != nil {
		p.remove(stale)
	}
	if p.waiting[a] == nil {
		p.waiting[a] = p.queue.PushBack(a)
	}
	if p.queue.Len() > maxUnpublished {
		p.remove(p.queue.Front())
	}
	signal(p.wake)
}

// Close publishes what it can in half a second.
func (p *Presence) Close() {
	p.closeOnce.Do(func() { close(p.stop) })
	p.sender.Wait()
}

func (p *Presence) send() {
	var retry <-chan time.Time
	for wake := p.wake; ; {
		select {
		case <-wake:
		case <-retry:
		case <-p.stop:
			for deadline := time.Now().Add(presenceFlush); !p.drain() && time.Now().Before(deadline); {
				time.Sleep(presenceRetry)
			}
			return
		}
		if p.drain() {
			wake, retry = p.wake, nil
		} else {
			wake, retry = nil, time.After(presenceRetry)
		}
	}
}

// drain reports whether it emptied the queue.
func (p *Presence) drain() bool {
	for {
		p.mu.Lock()
		first := p.queue.Front()
		p.mu.Unlock()
		if first == nil {
			return true
		}
		if p.publish(first.Value.(announcement).encode()) != nil {
			return false
		}
		p.mu.Lock()
		p.remove(first)
		p.mu.Unlock()
	}
}

// remove does nothing if the element has left the queue already.
func (p *Presence) remove(element *list.Element) {
	if a := element.Value.(announcement); p.waiting[a] == element {
		delete(p.waiting, a)
		p.queue.Remove(element)
	}
}

// signal wakes the goroutine that receives from a channel of capacity 1.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
