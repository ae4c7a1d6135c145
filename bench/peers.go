package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/internal/load"
)

// The figure that each workload yields.
var (
	firehoseColumn = column{"firehose", "deliveries/s", true}
	workloadColumn = map[string]column{
		"firehose": firehoseColumn,
		"mix":      {"mix", "deliveries/s", true},
		"wide":     {"wide", "µs of CPU per delivery", false},
		"idle":     {"idle", "KiB per socket", false},
	}
)

// peers runs each workload on each server. The servers take turns within
// a run, so that a slow spell of the machine does not fall on one of them.
func (l *lab) peers(ctx context.Context, t *table) error {
	var failures []error
	for range l.Runs {
		for _, workload := range l.Workloads {
			for _, name := range l.Servers {
				if err := l.workload(ctx, t, contenders[name], workload); err != nil {
					failures = append(failures, fmt.Errorf("%s, %s: %w", name, workload, err))
					log.Print(failures[len(failures)-1])
				}
				if ctx.Err() != nil {
					return ctx.Err()
				}
			}
		}
	}
	t.Chart = true
	t.compare(contenders["wsbroker"].title, t.rows()...)
	return errors.Join(failures...)
}

func (l *lab) workload(ctx context.Context, t *table, who contender, workload string) error {
	s, err := who.start(l, ctx)
	if err != nil {
		return err
	}
	defer s.stop()
	scenario, col := l.scenario(workload), workloadColumn[workload]
	if scenario.Bound > 0 {
		return l.search(ctx, t, who.title, s.target, scenario, who.guess[workload])
	}
	scenario.Plan.Duration = l.Step
	if workload == "wide" {
		scenario.Plan.Duration = 2 * l.Step
	}
	result, err := runOnce(ctx, s.target, scenario)
	if err != nil {
		return err
	}
	figure := result.Server.BytesPerSocket / 1024
	if workload == "wide" {
		figure = result.Server.MicrosPerDelivery
	}
	t.record(who.title, col, figure, result)
	return nil
}

// scenario returns a built-in scenario at the lab's scale.
func (l *lab) scenario(name string) load.Scenario {
	s, _ := load.Named(name)
	return s.WithSockets(l.scaled(s.Sockets()))
}

func (l *lab) scaled(sockets int) int { return max(int(float64(sockets)*l.Scale), 10) }

// search records the most deliveries a second that keep the scenario's bound.
func (l *lab) search(ctx context.Context, t *table, row string, target load.Target, s load.Scenario, guess float64) error {
	fleet, err := load.Open(ctx, target, s.Shape)
	if err != nil {
		return err
	}
	defer fleet.Close()
	key, stride := t.Suite+row+s.Name, 1.25
	plan := load.Plan{Rate: guess * l.Scale / s.Shape.Fanout(), Duration: l.Step, MaxP99: s.Bound}
	if rate, ok := l.found[key]; ok {
		plan.Rate, stride = rate, 1.1
	}
	result, err := fleet.Search(ctx, plan, stride, func(step load.Step) { log.Printf("  %s, %s: %v", row, s.Name, step) })
	if err := check(ctx, result, err); err != nil {
		return err
	}
	l.found[key] = result.Rate
	t.record(row, workloadColumn[s.Name], result.DeliveriesPerSecond, result)
	return nil
}

// runOnce connects, runs the plan and disconnects. A run that does not pass is an error.
func runOnce(ctx context.Context, target load.Target, s load.Scenario) (*load.Result, error) {
	fleet, err := load.Open(ctx, target, s.Shape)
	if err != nil {
		return nil, err
	}
	defer fleet.Close()
	return runOn(ctx, fleet, s.Plan)
}

// anyLatency is a bound that only a run that loses events or sockets can miss.
const anyLatency = time.Hour

func runOn(ctx context.Context, fleet *load.Fleet, plan load.Plan) (*load.Result, error) {
	plan.MaxP99 = anyLatency
	result, err := fleet.Run(ctx, plan)
	return result, check(ctx, result, err)
}

func check(ctx context.Context, result *load.Result, err error) error {
	switch {
	case err != nil || ctx.Err() != nil:
		return errors.Join(err, ctx.Err())
	case !result.Passed():
		return fmt.Errorf("%s (closes: %v)", strings.Join(result.Failures, "; "), result.Closes)
	case result.Server == nil:
		return errors.New("the server's use of CPU and memory could not be read")
	}
	return nil
}
