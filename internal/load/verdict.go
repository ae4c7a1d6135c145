package load

import "fmt"

// A Verdict says in a word how a run went.
type Verdict string

// The verdicts, from best to worst.
const (
	Pass Verdict = "pass"
	// PassWithLoss means that the server announced every loss, and no bound forbade them.
	PassWithLoss Verdict = "pass_with_loss"
	// Interrupted means that nothing had failed when the run was cut short.
	Interrupted Verdict = "interrupted"
	Fail        Verdict = "fail"
)

// Passed reports whether the server kept its promises, and every bound, for as long as the run lasted.
func (r *Result) Passed() bool { return len(r.Failures) == 0 }

func (r *Result) judge(plan Plan) {
	r.Failures = []string{}
	count := func(what string, n uint64) {
		if n > 0 {
			r.Failures = append(r.Failures, what+": "+whole(n))
		}
	}
	count("silent gaps", r.Faults.SilentGaps)
	count("duplicates", r.Faults.Duplicates)
	count("malformed messages", r.Faults.Malformed)
	count("wrong books", r.Faults.WrongBooks)
	count("clients that did not come back", r.Absent)
	if plan.MaxP99 > 0 {
		// Dropping events or clients is no way to meet a bound.
		count("events lost", r.Faults.Lost)
		count("well-behaved sockets closed", r.Closes.Total())
		if bound := millis(plan.MaxP99); r.Latency.P99 > bound {
			r.Failures = append(r.Failures, fmt.Sprintf("p99 of %v is over %v", r.Latency.P99, bound))
		}
	}
	for _, g := range r.Groups {
		g.Failures = g.group.Thresholds.missed(g)
		if g.Commands != nil && g.Commands.Answered == 0 && !r.Interrupted {
			g.Failures = append(g.Failures, g.Name+": no command got a response")
		}
		if r.Deliveries > 0 && g.Deliveries == 0 && g.group.namesLiveMarkets() && !r.Interrupted {
			g.Failures = append(g.Failures, g.Name+": no event arrived; check the markets under from")
		}
		r.Failures = append(r.Failures, g.Failures...)
	}
	if r.traffic != nil && len(r.traffic.Feeds) == 0 && r.Deliveries == 0 && r.Commands == nil && !r.Interrupted {
		r.Failures = append(r.Failures, "no event arrived on the venue's streams, so nothing was checked")
	}

	switch {
	case !r.Passed():
		r.Verdict = Fail
	case r.Interrupted:
		r.Verdict = Interrupted
	case r.losses() != "":
		r.Verdict = PassWithLoss
	default:
		r.Verdict = Pass
	}
}

// losses is empty if clients that kept up lost no event and no socket.
func (r *Result) losses() string {
	if r.Faults.Lost+r.Faults.OutOfSync+r.Closes.Total() == 0 {
		return ""
	}
	return fmt.Sprintf("%s out_of_sync, %s events lost and %s sockets closed", whole(r.Faults.OutOfSync), whole(r.Faults.Lost), whole(r.Closes.Total()))
}

// Label is the verdict as the summary and the report show it.
func (v Verdict) Label() string {
	return map[Verdict]string{Pass: "PASS", PassWithLoss: "PASS WITH LOSS", Interrupted: "INTERRUPTED", Fail: "FAIL"}[v]
}

// Caveat says what keeps a run with no failure from being a plain pass.
func (r *Result) Caveat() (text string) {
	if r.Interrupted {
		text = fmt.Sprintf("The run was cut short after %s s, and only that much was judged. ", Figure(r.Seconds))
	}
	if losses := r.losses(); losses != "" && r.Passed() {
		text += "There were " + losses + ". No gap was silent, and no bound forbade them."
	}
	return text
}
