package load

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// stormDelay leaves a calm stretch before a storm, to compare with.
	stormDelay = time.Second
	// stormPatience is how long after its plan's duration a storm may last.
	stormPatience = 2 * time.Minute
	// A run has about this many samples, unless that would put them closer than minSamplePeriod.
	samplesPerRun   = 240
	minSamplePeriod = 250 * time.Millisecond
)

// A run is the state of one call of Run.
type run struct {
	fleet *Fleet
	plan  Plan
	start time.Time

	total   tally
	samples []Sample
	sampled time.Time

	// Each of these is written by one goroutine, and read once that has ended.
	feed    *feed
	storm   *Joins
	hostile *Hostility
}

// Run carries out a plan. If ctx ends first, it returns the result so far. The error is
// about the generator or its NATS: what the server did wrong is in the result's Failures.
func (f *Fleet) Run(ctx context.Context, plan Plan) (*Result, error) {
	if err := plan.Validate(); err != nil {
		return nil, err
	}
	if f.disturbed {
		if err := f.synchronize(ctx); err != nil {
			return nil, err
		}
	}
	// Of what came before the run, a broken promise counts. The aftermath of an overload does not.
	earlier := f.collect()
	f.takeDelays()
	r := &run{fleet: f, plan: plan, total: tally{
		faults: Faults{SilentGaps: earlier.faults.SilentGaps, Duplicates: earlier.faults.Duplicates, Malformed: earlier.faults.Malformed},
	}}
	if !f.disturbed {
		r.total.refusals, r.total.closes = earlier.refusals, earlier.closes
	}

	before, cpu := f.usage(ctx), ownCPU()
	elapsed := r.drive(ctx)
	if r.feed.err != nil {
		return nil, r.feed.err
	}
	// The last events are waited for even after an interrupt, or they would count as lost.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stormPatience)
	defer cancel()
	f.await(ctx, false, quietPeriod)
	f.writeOff()
	r.total.add(f.collect())

	result := r.result(elapsed)
	busy := time.Since(r.start)
	result.Generator = r.generator(result, ownCPU()-cpu, busy)
	if after := f.usage(ctx); f.empty != nil && before != nil && after != nil {
		result.Server = newServerCost(*f.empty, *before, *after, result, busy)
	}
	result.judge(plan)
	f.disturbed = !result.Passed() || result.Faults != Faults{} || len(result.Closes) > 0
	return result, nil
}

// drive publishes, disturbs and samples until the plan is over, and returns how long that took.
func (r *run) drive(ctx context.Context) time.Duration {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f, plan := r.fleet, r.plan
	r.start = time.Now()
	r.sampled = r.start

	var workers sync.WaitGroup
	workers.Go(func() {
		if r.feed = f.publisher.run(ctx, r.start, plan.Rate); r.feed.err != nil {
			stop()
		}
	})
	if plan.Churn > 0 {
		workers.Go(func() { f.churn(ctx, plan.Churn) })
	}
	if plan.Hostile > 0 {
		workers.Go(func() { r.hostile = f.misbehave(ctx, plan.Hostile) })
	}
	workers.Go(func() {
		defer stop()
		if plan.Storm && sleep(ctx, min(stormDelay, plan.Duration/2)) {
			ctx, cancel := context.WithTimeout(ctx, plan.Duration+stormPatience)
			defer cancel()
			r.storm = f.storm(ctx)
		}
		sleep(ctx, plan.Duration-time.Since(r.start))
	})

	ticker := time.NewTicker(max(plan.Duration/samplesPerRun, minSamplePeriod))
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			if r.sample(); plan.GiveUp && r.hopeless() {
				stop()
			}
		}
	}
	elapsed := time.Since(r.start)
	workers.Wait()
	return elapsed
}

func (r *run) sample() {
	t, now := r.fleet.collect(), time.Now()
	r.total.add(t)
	period := now.Sub(r.sampled).Seconds()
	r.sampled = now
	sample := Sample{
		Seconds:             now.Sub(r.start).Seconds(),
		Sockets:             int(r.fleet.connected.Load()),
		DeliveriesPerSecond: float64(t.deliveries) / period,
		JoinsPerSecond:      float64(t.joins) / period,
		P50:                 t.latency.quantile(0.5),
		P99:                 t.latency.quantile(0.99),
	}
	r.samples = append(r.samples, sample)
	if r.plan.Progress != nil {
		r.plan.Progress(sample)
	}
}

// hopeless reports whether the run would fail even if all the rest of it were perfect.
func (r *run) hopeless() bool {
	planned := r.plan.Rate * r.plan.Duration.Seconds() * r.fleet.shape.Fanout()
	return r.total.faults != Faults{} || len(r.total.closes) > 0 || float64(r.total.latency.over(r.plan.MaxP99)) > planned/100
}

// storm cuts every socket with no goodbye, and waits until all are back with their acks.
func (f *Fleet) storm(ctx context.Context) *Joins {
	start := time.Now()
	f.each(func(c *Client) bool {
		c.end(errCut)
		return true
	})
	for f.connected.Load() < int64(len(f.clients)) && sleep(ctx, settlePoll) {
	}
	joins := newJoins(int(f.connected.Load()), time.Since(start))
	return &joins
}

// churn cuts random sockets. Each comes back under a new account, so a server that never forgets one will grow.
func (f *Fleet) churn(ctx context.Context, perSecond float64) {
	start := time.Now()
	for cut := 0.0; sleep(ctx, settlePoll); {
		for due := time.Since(start).Seconds() * perSecond; cut < due && ctx.Err() == nil; cut++ {
			c := f.clients[rand.IntN(len(f.clients))]
			c.reader.mu.Lock()
			if c.joining == nil {
				c.account = int(f.accounts.Add(1))
				c.end(errCut)
			}
			c.reader.mu.Unlock()
		}
	}
}
