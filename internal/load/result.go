package load

import (
	"fmt"
	"runtime"
	"time"
)

// Millis is a delay in milliseconds.
type Millis float64

func millis(d time.Duration) Millis { return Millis(d.Microseconds()) / 1000 }

func (m Millis) String() string { return Figure(float64(m)) + " ms" }

// A Result is what the well-behaved clients saw in one run.
type Result struct {
	Scenario string    `json:"scenario,omitempty"`
	Started  time.Time `json:"started"`
	Shape    Shape     `json:"shape"`
	Rate     float64   `json:"events_per_second"`
	Seconds  float64   `json:"seconds"`

	Published           uint64    `json:"published"`
	Deliveries          uint64    `json:"deliveries"`
	DeliveriesPerSecond float64   `json:"deliveries_per_second"`
	BytesPerSecond      float64   `json:"bytes_per_second"`
	Latency             Latency   `json:"latency"`
	Faults              Faults    `json:"faults"`
	Fairness            *Fairness `json:"fairness,omitempty"`

	// Opening is the first connection of every client, and Storm their return after all were cut.
	Opening Joins  `json:"opening"`
	Storm   *Joins `json:"storm,omitempty"`
	// Rejoins counts the sockets opened during the run.
	Rejoins uint64 `json:"rejoins"`
	// Absent counts the clients that had no socket at the end.
	Absent   uint64     `json:"absent"`
	Refusals Reasons    `json:"refusals,omitempty"`
	Closes   Reasons    `json:"closes,omitempty"`
	Hostile  *Hostility `json:"hostile,omitempty"`

	Server    *ServerCost `json:"server,omitempty"`
	Generator Generator   `json:"generator"`
	// Search lists the rates that were tried, if this run is the best of a search.
	Search []Step `json:"search,omitempty"`
	// Failures is empty if the run passed.
	Failures []string `json:"failures"`
	Samples  []Sample `json:"samples,omitempty"`

	distribution *histogram
}

// Latency is the time from when an event was due to when a client read it.
type Latency struct {
	P50  Millis `json:"p50_ms"`
	P90  Millis `json:"p90_ms"`
	P99  Millis `json:"p99_ms"`
	P999 Millis `json:"p999_ms"`
	Max  Millis `json:"max_ms"`
}

// Joins describes many clients that each mint, upgrade and get all their acks.
type Joins struct {
	Count     int     `json:"count"`
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`
	// ServerMicrosEach is the server's processor time for one join, where it was measured.
	ServerMicrosEach float64 `json:"server_cpu_us_each,omitempty"`
}

func newJoins(count int, took time.Duration) Joins {
	return Joins{Count: count, Seconds: took.Seconds(), PerSecond: float64(count) / max(took, time.Microsecond).Seconds()}
}

// A Sample is one short stretch of a run, which ended Seconds after the start.
type Sample struct {
	Seconds             float64 `json:"seconds"`
	Sockets             int     `json:"sockets"`
	DeliveriesPerSecond float64 `json:"deliveries_per_second"`
	JoinsPerSecond      float64 `json:"joins_per_second"`
	P50                 Millis  `json:"p50_ms"`
	P99                 Millis  `json:"p99_ms"`
}

// Generator says how much of a result is the generator's own doing.
type Generator struct {
	// CPU is the share of its cores that it used, from 0 to 1.
	CPU   float64 `json:"cpu"`
	Cores int     `json:"cores"`
	// PublishLag and ReadLag are the p99 of the time that events waited to be published and to be read.
	// ReadLag is 0 where sockets are read by goroutines, which cannot tell.
	PublishLag Millis `json:"publish_lag_p99_ms"`
	ReadLag    Millis `json:"read_lag_p99_ms"`
	// Bottleneck says that the server may be faster than the result shows.
	Bottleneck bool `json:"bottleneck"`
}

func (r *run) result(elapsed time.Duration) *Result {
	t, seconds := &r.total, max(elapsed, time.Microsecond).Seconds()
	return &Result{
		Started: r.start, Shape: r.fleet.shape, Rate: r.plan.Rate, Seconds: seconds,
		Published: r.feed.events, Deliveries: t.deliveries,
		DeliveriesPerSecond: float64(t.deliveries) / seconds, BytesPerSecond: float64(t.bytes) / seconds,
		Latency: Latency{t.latency.quantile(0.5), t.latency.quantile(0.9), t.latency.quantile(0.99), t.latency.quantile(0.999), t.latency.quantile(1)},
		Faults:  t.faults, Fairness: fairnessOf(r.fleet.takeDelays()),
		Opening: r.fleet.opening, Storm: r.storm, Rejoins: t.joins, Absent: uint64(int64(len(r.fleet.clients)) - r.fleet.connected.Load()),
		Refusals: t.refusals, Closes: t.closes, Hostile: r.hostile,
		Samples: r.samples, distribution: &t.latency,
	}
}

const (
	// negligibleLag is what timers and a shared core cost a generator that keeps up.
	negligibleLag Millis  = 10
	saturatedCPU  float64 = 0.9
)

func (r *run) generator(result *Result, cpu, elapsed time.Duration) Generator {
	g := Generator{Cores: runtime.GOMAXPROCS(0), PublishLag: r.feed.lag.quantile(0.99), ReadLag: r.total.readLag.quantile(0.99)}
	g.CPU = cpu.Seconds() / max(elapsed, time.Microsecond).Seconds() / float64(g.Cores)
	own := g.PublishLag + g.ReadLag
	g.Bottleneck = own > negligibleLag && own > result.Latency.P99/2
	// A poller fills its core with small reads long before it falls behind, so only its lag tells.
	// Goroutines and joins have no such measure.
	if r.fleet.readers[0].poller == nil || r.plan.Storm {
		g.Bottleneck = g.Bottleneck || g.CPU > saturatedCPU
	}
	return g
}

// Passed reports whether the server kept its promises, and the plan's bound.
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
	count("clients that did not come back", r.Absent)
	if plan.MaxP99 == 0 {
		return
	}
	// Dropping events or clients is no way to meet a bound.
	count("events lost", r.Faults.Lost)
	count("well-behaved sockets closed", r.Closes.Total())
	if bound := millis(plan.MaxP99); r.Latency.P99 > bound {
		r.Failures = append(r.Failures, fmt.Sprintf("p99 of %v is over %v", r.Latency.P99, bound))
	}
}
