package load

import "time"

// A Scenario is a named shape with a plan to run on it.
type Scenario struct {
	Name  string
	Shape Shape
	Plan  Plan
	// Bound is the p99 that a search for the highest rate must keep. Zero means that there is no search.
	Bound time.Duration
}

const payloadSize = 200

var scenarios = []Scenario{
	{"quick", Shape{500, 20, 5, payloadSize}, Plan{Rate: 200, Duration: 5 * time.Second}, 100 * time.Millisecond},
	{"firehose", Shape{1000, 1, 1, payloadSize}, Plan{Rate: 1000, Duration: 10 * time.Second}, 100 * time.Millisecond},
	{"mix", Shape{2000, 200, 20, payloadSize}, Plan{Rate: 5000, Duration: 10 * time.Second}, 250 * time.Millisecond},
	{"wide", Shape{10_000, 1, 1, payloadSize}, Plan{Rate: 3, Duration: 10 * time.Second}, 0},
	{"idle", Shape{15_000, 1, 1, payloadSize}, Plan{Duration: 10 * time.Second}, 0},
	{"calm", Shape{100, 1, 1, payloadSize}, Plan{Rate: 100, Duration: 10 * time.Second}, 0},
	{"ingest", Shape{100, 5000, 10, payloadSize}, Plan{Rate: 100_000, Duration: 10 * time.Second}, 0},
	{"storm", Shape{10_000, 1000, 10, payloadSize}, Plan{Rate: 20, Duration: 5 * time.Second, Storm: true}, 0},
	{"churn", Shape{2000, 200, 10, payloadSize}, Plan{Rate: 200, Duration: 30 * time.Second, Churn: 200}, 0},
	{"hostile", Shape{900, 1, 1, payloadSize}, Plan{Rate: 500, Duration: 20 * time.Second, Hostile: 100}, 0},
}

// Named returns a built-in scenario.
func Named(name string) (Scenario, bool) {
	for _, s := range scenarios {
		if s.Name == name {
			return s, true
		}
	}
	return Scenario{}, false
}

// Sockets counts the scenario's clients, hostile ones included.
func (s Scenario) Sockets() int { return s.Shape.Sockets + s.Plan.Hostile }

// WithSockets resizes the scenario. A hostile one keeps a tenth hostile, and at least one of each kind.
func (s Scenario) WithSockets(n int) Scenario {
	if s.Plan.Hostile > 0 {
		s.Plan.Hostile = max(n/10, len(misbehaviours))
	}
	s.Shape.Sockets = n - s.Plan.Hostile
	return s
}
