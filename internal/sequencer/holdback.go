package sequencer

import (
	"slices"
	"time"
)

// messageOverhead is what a waiting message costs besides its body.
const messageOverhead = 256

// waiting is a message, or a head, that came before its turn.
type waiting[Body any] struct {
	Message[Body]
	headOnly bool
	due      time.Duration
}

// needs is the highest number that must come first.
func (w waiting[Body]) needs() uint64 {
	if w.headOnly {
		return w.Seq
	}
	return w.Seq - 1
}

// compareTurns puts a head after the message of its number.
func compareTurns[Body any](a, b waiting[Body]) int {
	return int(min(1, max(-1, int64(a.Seq+a.needs())-int64(b.Seq+b.needs()))))
}

func (s *Sequencer[Body]) holdBack(c Call[Body], w waiting[Body]) {
	t := s.troubled()
	w.due = c.Now + c.Hold
	at, repeated := slices.BinarySearchFunc(t.ahead, w, compareTurns)
	if repeated {
		if !w.headOnly {
			c.Stream.Discard()
		}
		return
	}
	known := s.excused()
	if len(t.ahead) == 0 {
		t.due = w.due
	} else {
		known = t.ahead[len(t.ahead)-1].Seq
	}
	t.ahead = slices.Insert(t.ahead, at, w)
	t.heldBytes += w.Size + messageOverhead
	if w.needs() > known {
		c.Stream.Missing(known, w.needs())
	}
}

// release lets go of what no longer has to wait.
func (s *Sequencer[Body]) release(c Call[Body]) {
	for s.Waiting() && s.trouble.ahead[0].needs() <= s.excused() {
		s.releaseFirst(c)
	}
}

func (s *Sequencer[Body]) releaseFirst(c Call[Body]) {
	t := s.trouble
	w := t.ahead[0]
	t.ahead[0], t.ahead = waiting[Body]{}, t.ahead[1:]
	t.heldBytes -= w.Size + messageOverhead
	switch {
	case w.headOnly && w.Seq >= s.head:
		s.settle(c, w.Seq)
	case w.Seq > s.head:
		s.apply(c, w.Message)
	}
}

// giveUp reports the gaps in front of everything that has waited long enough.
func (s *Sequencer[Body]) giveUp(c Call[Body], until time.Duration) {
	t := s.trouble
	if !s.Waiting() || t.due > until {
		return
	}
	var overdue uint64
	for _, w := range t.ahead {
		if w.due <= until {
			overdue = max(overdue, w.needs())
		}
	}
	for s.Waiting() && t.ahead[0].needs() <= overdue {
		gap := Gap{Jump, s.excused() + 1, t.ahead[0].Seq}
		if t.ahead[0].headOnly {
			gap.Cause = Head
		}
		c.Stream.Gap(gap)
		if t.lower != nil { // the higher numbers have gone on, and this report covers the run too
			t.lower.discard(c)
			t.lower = nil
		}
		s.releaseFirst(c)
		s.release(c)
	}
	for i, w := range t.ahead {
		if i == 0 || w.due < t.due {
			t.due = w.due
		}
	}
}
