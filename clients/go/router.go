package wsbroker

import (
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// halfOpen is longer than the broker goes on counting the subscriptions of a half-open socket.
const halfOpen = time.Minute

// A router keeps every subscription on the current socket, and hands each its frames.
// Its methods need the client's lock.
type router struct {
	client  *Client
	streams map[string]*stream // by the id of their subscribes
	lostAt  time.Time
	// Acks make the routes, as only the broker knows a group's markets or a default period. Nil discards.
	routes map[frames.Stream]*stream
	// A replay or a snapshot comes before its ack, and waits in early for the route.
	early []*Frame
}

func (r *router) add(owner *subscriber, topic Topic) error {
	topic, err := topic.normal()
	if err != nil {
		return err
	}
	for _, other := range r.streams {
		if other.topic.overlaps(topic) {
			return alreadySubscribed(topic.Channel)
		}
	}
	s := &stream{subscriber: owner, id: r.client.newID(), topic: topic, cursors: make(map[string]uint64)}
	r.streams[s.id], owner.streams = s, append(owner.streams, s)
	r.subscribe(s, 0)
	return nil
}

func (r *router) attach() {
	r.routes, r.early = make(map[frames.Stream]*stream), nil
	for _, s := range r.streams {
		r.subscribe(s, 0)
	}
}

func (r *router) detach() {
	r.lostAt = time.Now()
	for _, s := range r.streams {
		s.sink.interrupted()
		signal(s.changed)
	}
}

// remove ends a subscription, and leaves its streams.
func (r *router) remove(owner *subscriber, cause error) {
	owner.end(cause)
	for _, s := range owner.streams {
		if r.streams[s.id] != nil {
			delete(r.streams, s.id)
			r.unsubscribe(s, 0)
		}
	}
}

func (r *router) subscribe(s *stream, failures int) {
	r.send(s.id, s.request, func(refusal *Error) {
		// The room may be held by this client's own last socket.
		if refusal.saysLater() || refusal.crowded() && (s.accepted || time.Since(r.lostAt) < halfOpen) {
			r.retry(refusal, failures, func() { r.subscribe(s, failures+1) })
			return
		}
		if !s.accepted {
			delete(r.streams, s.id)
		}
		r.remove(s.subscriber, refusal)
	})
}

func (r *router) unsubscribe(s *stream, failures int) {
	request := func() (frames.Request, bool) { return s.topic.request(frames.OpUnsubscribe), true }
	r.send(r.client.newID(), request, func(refusal *Error) {
		if refusal.saysLater() {
			r.retry(refusal, failures, func() { r.unsubscribe(s, failures+1) })
		}
	})
}

func (r *router) send(id string, request func() (frames.Request, bool), refused func(*Error)) {
	if l := r.client.link; l != nil {
		l.send(&job{id: id, request: request, repeatable: true, answered: func(answer *Frame) {
			if answer.Op == frames.OpError {
				refused(refusalIn(answer))
			}
		}})
	}
}

// retry calls again later, unless the socket has been replaced by then.
func (r *router) retry(refusal *Error, failures int, again func()) {
	c, l := r.client, r.client.link
	time.AfterFunc(refusal.RetryAfter+backoff(failures), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.link == l {
			again()
		}
	})
}

func (r *router) receive(frame *Frame) {
	switch frame.Op {
	case frames.OpEvent, frames.OpOutOfSync:
		r.deliver(frame)
	case frames.OpNotice:
		frame.Channel = "notices"
		r.deliver(frame)
	case frames.OpSubscribed:
		r.subscribed(frame)
	case frames.OpUnsubscribed:
		r.unsubscribed(frame)
	}
}

func (r *router) deliver(frame *Frame) {
	name := frame.Stream()
	s, routed := r.routes[name]
	if !routed {
		name.Market = frames.Every
		s, routed = r.routes[name]
	}
	if !routed {
		r.early = append(r.early, frame)
	} else if s.live() {
		s.sink.receive(s, frame)
		signal(s.changed)
	}
}

func (r *router) subscribed(ack *Frame) {
	s, name := r.streams[string(ack.ID)], ack.Stream()
	if holder := r.routes[name]; holder.live() && holder != s {
		// Two names for one stream. The unsubscribe ends both, and the holder then resumes.
		if s != nil {
			r.remove(s.subscriber, alreadySubscribed(ack.Channel))
		}
		return
	}
	early := r.early
	r.routes[name], r.early = s, nil
	for _, frame := range early {
		r.deliver(frame)
	}
	if s.live() {
		s.sink.acked(s, ack)
		s.accepted = true
		signal(s.changed)
	}
}

func (r *router) unsubscribed(ack *Frame) {
	s := r.routes[ack.Stream()]
	delete(r.routes, ack.Stream())
	switch {
	case !s.live():
	case ack.Reason != "":
		r.remove(s.subscriber, errorf(ack.Reason, "the broker ended the subscription to %s", ack.Stream()))
	default:
		r.subscribe(s, 0)
	}
}

func (s *stream) live() bool { return s != nil && s.err == nil }

func alreadySubscribed(channel string) *Error {
	return errorf(AlreadySubscribed, "a socket holds a stream once, and this client has that one of %s", channel)
}
