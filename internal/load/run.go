package load

import (
	"cmp"
	"context"
	"math"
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

	groups  []tally
	readLag histogram
	samples []Sample
	sampled time.Time

	// Each of these is written by one goroutine, and read once that has ended.
	published *publication
	actErr    error
	storm     *Joins
	hostile   *Hostility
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
	r := &run{fleet: f, plan: plan, published: new(publication), groups: f.collect(new(histogram))}
	f.takeDelays()
	for i, earlier := range r.groups {
		if r.groups[i] = (tally{faults: earlier.faults.unexcused()}); !f.disturbed {
			r.groups[i].refusals, r.groups[i].closes = earlier.refusals, earlier.closes
		}
	}

	before, cpu := f.usage(ctx), ownCPU()
	elapsed := r.drive(ctx)
	if err := cmp.Or(r.published.err, r.actErr); err != nil {
		return nil, err
	}
	interrupted := ctx.Err() != nil
	// The last events are waited for even after an interrupt, or they would count as lost.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stormPatience)
	defer cancel()
	f.await(ctx, false, quietPeriod)
	f.writeOff()
	r.collect()

	result := r.result(elapsed)
	busy := time.Since(r.start)
	result.Generator = r.generator(result, ownCPU()-cpu, busy)
	if after := f.usage(ctx); f.empty != nil && before != nil && after != nil {
		result.Server = newServerCost(*f.empty, *before, *after, result, busy)
	}
	result.Interrupted = interrupted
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
	f.throttled.Store(true)
	defer f.unthrottle()
	if f.publisher != nil {
		workers.Go(func() {
			if r.published = f.publisher.run(ctx, r.start, plan.Rate/f.traffic.Rate()); r.published.err != nil {
				stop()
			}
		})
	}
	workers.Go(func() {
		if r.actErr = keepSchedules(ctx, r.start, r.clientSchedules()); r.actErr != nil {
			stop()
		}
	})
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

	ticker := time.NewTicker(plan.samplePeriod())
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			// The stretch in which the feed stopped would look like a slump.
			if ctx.Err() != nil {
				break
			}
			if r.sample(); plan.GiveUp && r.hopeless() {
				stop()
			}
		}
	}
	elapsed := time.Since(r.start)
	workers.Wait()
	return elapsed
}

// samplePeriod holds a whole number of events. Otherwise a sparse feed would show as peaks and troughs.
func (p Plan) samplePeriod() time.Duration {
	period := max(p.Duration/samplesPerRun, minSamplePeriod)
	if p.Rate < 1 {
		return period
	}
	return seconds(math.Ceil(period.Seconds()*p.Rate) / p.Rate)
}

// unthrottle lets the slow readers catch up.
func (f *Fleet) unthrottle() {
	f.throttled.Store(false)
	f.each(func(c *Client) bool {
		if c.group.slow() && c.socket != nil {
			c.socket.conn.Resume()
		}
		return true
	})
}

// collect adds what the clients have counted to the run's totals, and returns its sum.
func (r *run) collect() *tally {
	groups := r.fleet.collect(&r.readLag)
	for i := range groups {
		r.groups[i].add(&groups[i])
	}
	return r.fleet.overall(groups)
}

func (r *run) sample() {
	t, now := r.collect(), time.Now()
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
	planned := r.plan.Rate * r.plan.Duration.Seconds() * r.fleet.fanout
	total := r.fleet.overall(r.groups)
	return total.faults != Faults{} || len(total.closes) > 0 || float64(total.latency.over(r.plan.MaxP99)) > planned/100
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

// clientSchedules lists what the clients do of their own accord.
func (r *run) clientSchedules() []schedule {
	f := r.fleet
	schedules := []schedule{f.churn(f.clients, r.plan.Churn, true)}
	for i, group := range f.traffic.Groups {
		schedules = append(schedules, f.churn(f.groups[i], float64(group.Churn), false))
		for _, command := range group.Commands {
			schedules = append(schedules, f.commandSchedule(f.groups[i], command))
		}
	}
	return schedules
}

// churn cuts random sockets. If each comes back under a new account, a server that never forgets one will grow.
func (f *Fleet) churn(clients []*Client, perSecond float64, newAccount bool) schedule {
	return schedule{rate: perSecond, act: func(time.Time) error {
		c := clients[rand.IntN(len(clients))]
		c.reader.mu.Lock()
		defer c.reader.mu.Unlock()
		if c.joining != nil {
			return nil
		}
		if newAccount {
			c.account = int(f.accounts.Add(1))
		}
		c.end(errCut)
		return nil
	}}
}
