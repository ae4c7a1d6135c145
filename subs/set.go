package subs

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// maxNotHeld bounds the acks that one frame can ask for without holding anything.
const maxNotHeld = 1000

// A Set is one socket's subscriptions. It queues acks on the socket's sink, and returns refusals.
type Set struct {
	account  string
	feed     *fanout.Feed
	sink     fanout.Sink
	receiver *fanout.Receiver

	mu     sync.Mutex // held across ledger calls, so a sweeper never takes it
	held   map[frames.Topic]*fanout.Subscription
	quota  quota
	closed bool
}

// NewSet takes over the seat, which Close gives back.
func NewSet(account string, seat ledger.Seat, hub *fanout.Hub, feed *fanout.Feed, sink fanout.Sink) *Set {
	return &Set{account: account, feed: feed, sink: sink, receiver: hub.NewReceiver(sink), quota: quota{seat: seat}}
}

// Subscribe joins every topic of the request, or none.
func (s *Set) Subscribe(request frames.Request, rules Rules) *frames.Error {
	topics, refusal := rules.topics(request)
	if refusal != nil {
		return refusal
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}

	answer := request.Answer()
	if added := s.countNew(topics); added > 0 {
		if ceiling := rules.socketCeiling(); len(s.held)+added > ceiling {
			return overCeiling("connection", len(s.held), ceiling, added)
		}
		if refusal := rules.checkMarkets(s.held, topics); refusal != nil {
			return refusal
		}
		if refusal := s.quota.take(added, rules); refusal != nil {
			return refusal
		}
		if refusal := rules.Socket.Pay(rules.Policy.Subscribe(request.Channel), added, &answer); refusal != nil {
			s.quota.giveBack(added)
			return refusal
		}
	}
	if s.held == nil {
		s.held = make(map[frames.Topic]*fanout.Subscription)
	}
	reached := false
	for _, topic := range topics {
		// Each replay keeps its history alive until it is sent, so a batch must not queue them all.
		if rules.Socket.Crowded() && !s.awaitRoom(rules.Socket) {
			break
		}
		key := fanout.Key{Topic: topic}
		if rules.Policy.Channels[topic.Channel].Scope == policy.PerAccount {
			key.Account = s.account
		}
		since := request.Since.For(topic.Market)
		if since != nil && !reached {
			reached = s.feed.Reach(key, *since)
		}
		s.held[topic] = s.receiver.Join(key, since, s.held[topic], answer)
	}
	return nil
}

// awaitRoom lets go of mu meanwhile, so that Close is not held up.
func (s *Set) awaitRoom(socket Socket) (open bool) {
	s.mu.Unlock()
	open = socket.AwaitRoom()
	s.mu.Lock()
	return open && !s.closed
}

func (s *Set) countNew(topics []frames.Topic) (added int) {
	for _, topic := range topics {
		if s.held[topic] == nil {
			added++
		}
	}
	return added
}

// Unsubscribe leaves every topic of the request, and acks those that were not held too.
func (s *Set) Unsubscribe(request frames.Request, rules Rules) *frames.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	// What is held can always be left, even if a reload has taken it out of the policy.
	topics, refusal := rules.named(request)
	if refusal != nil || s.countNew(topics) == len(topics) {
		if topics, refusal = rules.topics(request); refusal != nil {
			return refusal
		}
	}

	if s.countNew(topics) > maxNotHeld {
		return frames.Errorf(frames.CapacityExceeded, "an unsubscribe may name %d markets that the socket does not hold", maxNotHeld)
	}

	answer := request.Answer()
	if refusal := rules.Socket.Pay(rules.Policy.Unsubscribe(), len(topics)-s.countNew(topics), &answer); refusal != nil {
		return refusal
	}
	before := len(s.held)
	for _, topic := range topics {
		if sub := s.held[topic]; sub != nil {
			s.receiver.Leave(sub)
			delete(s.held, topic)
		}
	}
	// Before the ack, so that the client can use the room on another socket as soon as it reads it.
	s.quota.giveBack(before - len(s.held))
	for _, topic := range topics {
		s.sink.Put(answer.Unsubscribed(topic))
	}
	return nil
}

// Expect reserves for several requests that arrived together with one ledger
// write. The caller must call Settle once it has applied them.
func (s *Set) Expect(requests []frames.Request, rules Rules) {
	s.mu.Lock()
	defer s.mu.Unlock()
	added := make(map[frames.Topic]bool)
	for _, request := range requests {
		if request.Op != frames.OpSubscribe {
			break
		}
		topics, _ := rules.topics(request)
		for _, topic := range topics {
			if s.held[topic] == nil {
				added[topic] = true
			}
		}
	}
	if !s.closed && len(added) > 1 && len(s.held)+len(added) <= rules.socketCeiling() {
		s.quota.prepay(len(added), rules)
	}
}

// Settle gives back what Expect reserved in vain.
func (s *Set) Settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.quota.settle()
	}
}

// CatchUp passes on that the sink has room again.
func (s *Set) CatchUp() { s.receiver.CatchUp() }

// Topics lists what is held, in order.
func (s *Set) Topics() []frames.Topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.held), func(a, b frames.Topic) int {
		return cmp.Or(cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.Market, b.Market))
	})
}

// Close leaves everything and gives back the seat. It must be called once.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.receiver.CatchUp() // all at once, which is cheaper than Leave doing it for each
	for _, sub := range s.held {
		s.receiver.Leave(sub)
	}
	s.held, s.closed = nil, true
	s.quota.seat.Close()
}
