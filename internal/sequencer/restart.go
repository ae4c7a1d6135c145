package sequencer

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// RestartWait is how long lower numbers wait for the higher ones to go on, which would show that they were only late.
	RestartWait = 250 * time.Millisecond
	// lateReach is how far below a known number an unknown one passes for late.
	lateReach = 16
)

// A lowerRun is the unknown numbers at or below the head that have come since the head last moved.
type lowerRun[Body any] struct {
	first, last uint64 // 0 if there have only been heads
	// counting is whether one number followed another, a head named the last, or two numbers or the newest were reused.
	counting bool
	// reused is whether a known number came with another body.
	reused bool

	lowerHead uint64
	headSeen  bool
	headSince time.Duration
	// headsInsist is whether lower heads have come for longer than RestartWait.
	headsInsist bool

	due       time.Duration
	judged    bool
	messages  []Message[Body]
	heldBytes int
}

func (r *lowerRun[Body]) keep(m Message[Body]) {
	r.counting = r.counting || r.last != 0 && (m.Seq == r.last+1 || m.Seq+1 == r.first)
	r.first, r.last = min(cmp.Or(r.first, m.Seq), m.Seq), max(r.last, m.Seq)
	r.messages = append(r.messages, m)
	r.heldBytes += m.Size + messageOverhead
}

// deliberate reports whether the run is more than one stray message.
func (r *lowerRun[Body]) deliberate() bool { return r.counting || r.first == 1 }

func (s *Sequencer[Body]) lowerRun(c Call[Body]) *lowerRun[Body] {
	t := s.troubled()
	if t.lower == nil {
		t.lower = &lowerRun[Body]{judged: true}
	}
	if t.lower.judged {
		t.lower.due, t.lower.judged = c.Now+RestartWait, false
	}
	return t.lower
}

func (s *Sequencer[Body]) receiveLower(c Call[Body], m Message[Body]) {
	var run *lowerRun[Body]
	if s.trouble != nil {
		run = s.trouble.lower
	}
	next := run != nil && run.last != 0 && m.Seq == run.last+1
	repeat, reused := s.seen.find(m.Seq, m.Sum)
	switch {
	case next && run.reused && (run.deliberate() || reused):
	case m.Whole && m.Seq == s.head:
		s.dismissLower(c)
		s.moveTo(m.Seq)
		c.Stream.Restate(m)
		return
	case repeat:
		if next { // the run was a slower publisher's copy of this stream
			s.dismissLower(c)
		}
		c.Stream.Discard()
		return
	}
	run = s.lowerRun(c)
	if reused {
		run.counting = run.counting || m.Seq == s.head || run.reused && m.Seq != run.last
		run.reused = true
	}
	run.keep(m)
}

func (s *Sequencer[Body]) receiveLowerHead(c Call[Body], head uint64) {
	run := s.lowerRun(c)
	if !run.headSeen {
		run.headSeen, run.headSince = true, c.Now
	}
	run.lowerHead = head
	run.headsInsist = c.Now-run.headSince >= RestartWait
	run.counting = run.counting || head != 0 && head == run.last
}

// continuesRestart reports whether a restarted publisher has caught up with its former numbers.
func (s *Sequencer[Body]) continuesRestart(seq uint64) bool {
	if s.trouble == nil || s.trouble.lower == nil {
		return false
	}
	run := s.trouble.lower
	return run.reused && run.deliberate() && (seq == run.last+1 || seq > s.head+1)
}

// dismissLower drops the run, since the higher numbers have gone on.
func (s *Sequencer[Body]) dismissLower(c Call[Body]) {
	if s.trouble == nil || s.trouble.lower == nil {
		return
	}
	run := s.trouble.lower
	s.trouble.lower = nil
	// They may be a new publisher's, which reused numbers for events that nobody has been sent.
	if run.reused && run.deliberate() {
		c.Stream.Gap(Gap{Restart, s.head + 1, run.first})
		s.seen.startLife(c.Now)
		for _, m := range run.messages { // so that their repeats do not pass for another restart
			s.seen.add(m.Seq, m.Sum, c.Memory)
		}
	}
	run.discard(c)
}

func (r *lowerRun[Body]) discard(c Call[Body]) {
	for range r.messages {
		c.Stream.Discard()
	}
	r.messages, r.heldBytes = nil, 0
}

// judgeLower follows the run if it is a restart. Otherwise only its outline is kept, for the next number to add to.
func (s *Sequencer[Body]) judgeLower(c Call[Body]) {
	run := s.trouble.lower
	reach := uint64(lateReach)
	if run.first == 1 {
		reach = 1
	}
	late := !run.reused && (s.head-min(s.head, run.last) <= reach || s.seen.follows(run.last, reach))
	if run.headsInsist || run.deliberate() && !late {
		s.restart(c)
		return
	}
	run.discard(c)
	run.judged = true
}

func (s *Sequencer[Body]) restart(c Call[Body]) {
	t := s.trouble
	run := t.lower
	s.giveUp(c, math.MaxInt64)
	slices.SortStableFunc(run.messages, func(a, b Message[Body]) int { return cmp.Compare(a.Seq, b.Seq) })
	gap := Gap{Restart, s.head + 1, run.lowerHead}
	if len(run.messages) > 0 {
		gap.Got = run.messages[0].Seq
	}
	c.Stream.Gap(gap)
	*t = trouble[Body]{}
	s.head, s.suspect, s.fromStart = 0, false, false
	s.seen.startLife(c.Now)
	for _, m := range run.messages {
		if m.Seq <= s.head {
			c.Stream.Discard()
		} else if s.accepts(m.Seq) {
			s.apply(c, m)
		} else {
			s.holdBack(c, waiting[Body]{Message: m})
		}
	}
	switch {
	case !run.headSeen || run.lowerHead < s.head:
	case s.head == 0 || run.lowerHead == s.head:
		s.settle(c, run.lowerHead)
	}
}
