package load

// Faults counts what well-behaved clients should not have seen.
type Faults struct {
	// SilentGaps counts the places where events were missing with no out_of_sync.
	SilentGaps uint64 `json:"silent_gaps"`
	// Duplicates counts events that came again, or after a later one.
	Duplicates uint64 `json:"duplicates"`
	// Malformed counts messages that were unreadable, misnumbered, or for a market that was not held.
	Malformed uint64 `json:"malformed"`
	// WrongBooks counts the times that a client's copy of a book or a table was not the publisher's.
	WrongBooks uint64 `json:"wrong_books"`
	// OutOfSync counts the gaps that the server announced.
	OutOfSync uint64 `json:"out_of_sync"`
	// Lost counts the events missing in gaps of both kinds.
	Lost uint64 `json:"lost"`
}

// unexcused keeps the faults that neither an overload nor a slow reader excuses.
func (f Faults) unexcused() Faults {
	f.OutOfSync, f.Lost = 0, 0
	return f
}

// Reasons counts refusals or closes by their cause.
type Reasons map[string]uint64

// maxReasons bounds memory against a server that words each reason differently.
const maxReasons = 32

func (r *Reasons) count(reason string, n uint64) {
	if *r == nil {
		*r = Reasons{}
	}
	if _, known := (*r)[reason]; !known && len(*r) >= maxReasons {
		reason = "other"
	}
	(*r)[reason] += n
}

func (r *Reasons) add(other Reasons) {
	for reason, n := range other {
		r.count(reason, n)
	}
}

// Total adds up all the reasons.
func (r Reasons) Total() (sum uint64) {
	for _, n := range r {
		sum += n
	}
	return sum
}

// A tally is what some clients saw over some time.
type tally struct {
	deliveries uint64
	bytes      uint64
	latency    histogram
	commands   commandTally

	joins    uint64
	faults   Faults
	refusals Reasons
	closes   Reasons
}

func (t *tally) add(other *tally) {
	t.deliveries += other.deliveries
	t.bytes += other.bytes
	t.latency.add(&other.latency)
	t.commands.add(&other.commands)
	t.joins += other.joins
	t.faults.SilentGaps += other.faults.SilentGaps
	t.faults.Duplicates += other.faults.Duplicates
	t.faults.Malformed += other.faults.Malformed
	t.faults.WrongBooks += other.faults.WrongBooks
	t.faults.OutOfSync += other.faults.OutOfSync
	t.faults.Lost += other.faults.Lost
	t.refusals.add(other.refusals)
	t.closes.add(other.closes)
}

// overall adds up the groups' tallies. What slow readers bring on themselves is left out.
func (f *Fleet) overall(groups []tally) *tally {
	sum := new(tally)
	for i := range groups {
		t := &groups[i]
		if f.traffic.Groups[i].slow() {
			t = &tally{deliveries: t.deliveries, bytes: t.bytes, joins: t.joins, faults: t.faults.unexcused(), refusals: t.refusals}
		}
		sum.add(t)
	}
	return sum
}
