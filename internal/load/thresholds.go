package load

import (
	"cmp"
	"fmt"
	"time"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// Thresholds are the most that a group may see and still pass. One that is zero or nil is not checked.
type Thresholds struct {
	P50           time.Duration `yaml:"p50"`
	P99           time.Duration `yaml:"p99"`
	Fairness      Number        `yaml:"fairness"`
	CommandP99    time.Duration `yaml:"command_p99"`
	CommandErrors *int          `yaml:"command_errors"`
	Lost          *int          `yaml:"lost"`
	OutOfSync     *int          `yaml:"out_of_sync"`
	Closes        *int          `yaml:"closes"`
	Refusals      *int          `yaml:"refusals"`
}

// or takes from defaults what t leaves out.
func (t Thresholds) or(defaults Thresholds) Thresholds {
	return Thresholds{
		cmp.Or(t.P50, defaults.P50), cmp.Or(t.P99, defaults.P99), cmp.Or(t.Fairness, defaults.Fairness),
		cmp.Or(t.CommandP99, defaults.CommandP99), cmp.Or(t.CommandErrors, defaults.CommandErrors),
		cmp.Or(t.Lost, defaults.Lost), cmp.Or(t.OutOfSync, defaults.OutOfSync), cmp.Or(t.Closes, defaults.Closes), cmp.Or(t.Refusals, defaults.Refusals),
	}
}

// check refuses a threshold on something that will not be measured, since it could never fail.
func (t Thresholds) check(ps *policy.Problems, path string, timed, commands bool) {
	const untimed, silent = "only events from the scenario's own feed are timed", "needs commands to measure"
	ps.Require(timed || t.P50 == 0, path+".p50", untimed)
	ps.Require(timed || t.P99 == 0, path+".p99", untimed)
	ps.Require(timed || t.Fairness == 0, path+".fairness", untimed)
	ps.Require(t.Fairness == 0 || t.Fairness >= 1, path+".fairness", "want a ratio of at least 1, such as 1.5")
	ps.Require(commands || t.CommandP99 == 0, path+".command_p99", silent)
	ps.Require(commands || t.CommandErrors == nil, path+".command_errors", silent)
}

// missed describes each threshold that a group went over.
func (t Thresholds) missed(g *GroupResult) (failures []string) {
	delay := func(what string, got Millis, most time.Duration) {
		if most > 0 && got > millis(most) {
			failures = append(failures, fmt.Sprintf("%s: %s of %v is over %v", g.Name, what, got, millis(most)))
		}
	}
	count := func(what string, got uint64, most *int) {
		if most != nil && got > uint64(*most) {
			failures = append(failures, fmt.Sprintf("%s: %s: %s, over %s", g.Name, what, whole(got), whole(*most)))
		}
	}
	delay("p50", g.Latency.P50, t.P50)
	delay("p99", g.Latency.P99, t.P99)
	if t.Fairness > 0 && g.Fairness != nil && g.Fairness.Ratio > float64(t.Fairness) {
		failures = append(failures, fmt.Sprintf("%s: fairness of %s× is over %v×", g.Name, Figure(g.Fairness.Ratio), t.Fairness))
	}
	if c := g.Commands; c != nil {
		delay("commands' p99", c.RoundTrip.P99, t.CommandP99)
		count("commands refused or unanswered", c.Errors.Total()+c.Unanswered, t.CommandErrors)
	}
	count("events lost", g.Faults.Lost, t.Lost)
	count("out_of_sync", g.Faults.OutOfSync, t.OutOfSync)
	count("sockets closed", g.Closes.Total(), t.Closes)
	count("refusals", g.Refusals.Total(), t.Refusals)
	return failures
}
