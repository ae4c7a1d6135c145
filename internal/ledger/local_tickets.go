package ledger

import (
	"sync"
	"time"
)

// ticketGrace is how long a spent ticket is remembered past its expiry. It covers the time
// between a token's check and its Spend, and the difference between two replicas' clocks.
const ticketGrace = 10 * time.Second

// spentTickets is a single process's memory of what has been spent.
type spentTickets struct {
	mu   sync.Mutex
	byID map[[16]byte]spentTicket
}

// A spentTicket has no pointers, so the garbage collector skips the map.
type spentTicket struct {
	expires int64
	durable bool
}

func newSpentTickets(tickets []Ticket) *spentTickets {
	s := &spentTickets{byID: map[[16]byte]spentTicket{}}
	for _, ticket := range tickets {
		s.add(ticket)
	}
	return s
}

// add reports whether the ticket is new.
func (s *spentTickets) add(ticket Ticket) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, spent := s.byID[ticket.ID]; spent {
		return false
	}
	s.byID[ticket.ID] = spentTicket{expires: ticket.Expires.Unix(), durable: ticket.Durable}
	return true
}

func (s *spentTickets) remove(ticket Ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, ticket.ID)
}

// forget drops the expired tickets, and reports whether any of them was durable.
func (s *spentTickets) forget(now time.Time) (durable bool) {
	cutoff := now.Add(-ticketGrace).Unix()
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, ticket := range s.byID {
		if ticket.expires < cutoff {
			delete(s.byID, id)
			durable = durable || ticket.durable
		}
	}
	if len(s.byID) == 0 {
		// A map never gives back the room that a burst took.
		s.byID = map[[16]byte]spentTicket{}
	}
	return durable
}
