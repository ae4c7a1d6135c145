package load

import (
	"runtime"
	"time"

	"github.com/wsbroker/wsbroker/internal/transport"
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
	Commands            *Commands `json:"commands,omitempty"`
	// Groups are those of a scenario file.
	Groups []*GroupResult `json:"groups,omitempty"`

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
	// Verdict is pass, pass_with_loss, interrupted or fail.
	Verdict     Verdict `json:"verdict"`
	Interrupted bool    `json:"interrupted"`
	// Failures is empty if the run passed.
	Failures []string `json:"failures"`
	Samples  []Sample `json:"samples,omitempty"`

	distribution, roundTrips *histogram
	traffic                  *Traffic
}

// A GroupResult is what one group saw.
type GroupResult struct {
	Name    string `json:"name"`
	Clients int    `json:"clients"`
	// ReadRate is set for slow readers, whose delays, announced losses and closes count only here.
	ReadRate            int       `json:"read_bytes_per_second,omitempty"`
	Deliveries          uint64    `json:"deliveries"`
	DeliveriesPerSecond float64   `json:"deliveries_per_second"`
	Latency             Latency   `json:"latency"`
	Fairness            *Fairness `json:"fairness,omitempty"`
	Faults              Faults    `json:"faults"`
	Commands            *Commands `json:"commands,omitempty"`
	Rejoins             uint64    `json:"rejoins"`
	Refusals            Reasons   `json:"refusals,omitempty"`
	Closes              Reasons   `json:"closes,omitempty"`
	// Failures lists the thresholds that it missed.
	Failures []string `json:"failures,omitempty"`

	group *Group
}

// Latency is the time from when an event was due to when a client read it. It is zero if nothing was timed.
type Latency struct {
	P50  Millis `json:"p50_ms"`
	P90  Millis `json:"p90_ms"`
	P99  Millis `json:"p99_ms"`
	P999 Millis `json:"p999_ms"`
	Max  Millis `json:"max_ms"`
}

func (l Latency) measured() bool { return l != Latency{} }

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
	PublishLag Millis `json:"publish_lag_p99_ms"`
	ReadLag    Millis `json:"read_lag_p99_ms"`
	// Bottleneck says that the server may be faster than the result shows.
	Bottleneck bool `json:"bottleneck"`
}

func (r *run) result(elapsed time.Duration) *Result {
	f, seconds := r.fleet, max(elapsed, time.Microsecond).Seconds()
	t := f.overall(r.groups)
	result := &Result{
		Started: r.start, Shape: f.shape(), Rate: r.plan.Rate, Seconds: seconds,
		Published: r.published.events, Deliveries: t.deliveries,
		DeliveriesPerSecond: float64(t.deliveries) / seconds, BytesPerSecond: float64(t.bytes) / seconds,
		Latency: t.latency.latency(), Faults: t.faults, Commands: t.commands.result(),
		Opening: f.opening, Storm: r.storm, Rejoins: t.joins, Absent: uint64(int64(len(f.clients)) - f.connected.Load()),
		Refusals: t.refusals, Closes: t.closes, Hostile: r.hostile,
		Samples: r.samples, distribution: &t.latency, roundTrips: &t.commands.roundTrip, traffic: f.traffic,
	}
	delays := f.takeDelays()
	// Only clients that are alike can be expected to wait alike.
	if len(f.groups) == 1 {
		result.Fairness = fairnessOf(delays)
	}
	for i, group := range f.traffic.Groups {
		if t := &r.groups[i]; group.Name != "" {
			result.Groups = append(result.Groups, &GroupResult{
				Name: group.Name, Clients: group.Clients, ReadRate: int(group.ReadRate),
				Deliveries: t.deliveries, DeliveriesPerSecond: float64(t.deliveries) / seconds,
				Latency: t.latency.latency(), Fairness: fairnessOf(delays[:group.Clients]), Faults: t.faults, Commands: t.commands.result(),
				Rejoins: t.joins, Refusals: t.refusals, Closes: t.closes, group: &f.traffic.Groups[i],
			})
		}
		delays = delays[group.Clients:]
	}
	return result
}

func (f *Fleet) shape() Shape {
	shape := Shape{Sockets: len(f.clients), Markets: len(f.catalog.streams)}
	for _, clients := range f.groups {
		shape.Subscriptions = max(shape.Subscriptions, len(clients[0].subs))
	}
	for _, feed := range f.traffic.Feeds {
		shape.Payload = max(shape.Payload, int(feed.Size.Max))
	}
	return shape
}

const (
	// negligibleLag is what timers and a shared core cost a generator that keeps up.
	negligibleLag Millis  = 10
	saturatedCPU  float64 = 0.9
)

func (r *run) generator(result *Result, cpu, elapsed time.Duration) Generator {
	g := Generator{Cores: runtime.GOMAXPROCS(0), PublishLag: r.published.lag.quantile(0.99), ReadLag: r.readLag.quantile(0.99)}
	g.CPU = cpu.Seconds() / max(elapsed, time.Microsecond).Seconds() / float64(g.Cores)
	own := g.PublishLag + g.ReadLag
	g.Bottleneck = result.Latency.measured() && own > negligibleLag && own > result.Latency.P99/2
	// An epoll loop fills its core with small reads long before it falls behind, so only its lag tells.
	// Goroutines and joins have no such measure.
	if r.fleet.readers[0].transport.Mode() == transport.Portable || r.plan.Storm {
		g.Bottleneck = g.Bottleneck || g.CPU > saturatedCPU
	}
	return g
}
