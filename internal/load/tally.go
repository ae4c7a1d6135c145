package load

// Faults counts what well-behaved clients should not have seen.
type Faults struct {
	// SilentGaps counts the places where events were missing with no out_of_sync.
	SilentGaps uint64 `json:"silent_gaps"`
	// Duplicates counts events that came again, or after a later one.
	Duplicates uint64 `json:"duplicates"`
	// Malformed counts messages that were unreadable, misnumbered, or for a market that was not held.
	Malformed uint64 `json:"malformed"`
	// OutOfSync counts the gaps that the server announced.
	OutOfSync uint64 `json:"out_of_sync"`
	// Lost counts the events missing in gaps of both kinds.
	Lost uint64 `json:"lost"`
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
	// readLag is how long deliveries may have waited for the generator to read them.
	readLag histogram

	joins    uint64
	faults   Faults
	refusals Reasons
	closes   Reasons
}

func (t *tally) add(other *tally) {
	t.deliveries += other.deliveries
	t.bytes += other.bytes
	t.latency.add(&other.latency)
	t.readLag.add(&other.readLag)
	t.joins += other.joins
	t.faults.SilentGaps += other.faults.SilentGaps
	t.faults.Duplicates += other.faults.Duplicates
	t.faults.Malformed += other.faults.Malformed
	t.faults.OutOfSync += other.faults.OutOfSync
	t.faults.Lost += other.faults.Lost
	t.refusals.add(other.refusals)
	t.closes.add(other.closes)
}
