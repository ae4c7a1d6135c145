package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/wsbroker/wsbroker/internal/load"
)

type loadCmd struct {
	Scenario string `arg:"" optional:"" default:"quick" enum:"quick,firehose,mix,wide,idle,calm,ingest,storm,churn,hostile" help:"One of ${enum} (default ${default})."`

	Sockets       *int           `group:"Changes to the scenario" placeholder:"N" help:"Clients."`
	Markets       *int           `group:"Changes to the scenario" placeholder:"N" help:"Markets."`
	Subscriptions *int           `group:"Changes to the scenario" placeholder:"N" help:"Markets that each client holds."`
	Payload       *int           `group:"Changes to the scenario" placeholder:"BYTES" help:"Size of an event's payload."`
	Rate          *float64       `group:"Changes to the scenario" placeholder:"N" help:"Events a second, over all markets."`
	Churn         *float64       `group:"Changes to the scenario" placeholder:"N" help:"Sockets a second that are cut, and resume."`
	Duration      *time.Duration `group:"Changes to the scenario" placeholder:"TIME" help:"Length of the run, or of each step of a search."`

	MaxP99 time.Duration `name:"max-p99" group:"Result" placeholder:"TIME" help:"Fail if p99 is higher, or if any event or socket is lost."`
	Search bool          `group:"Result" help:"Find the highest rate that passes, starting from --rate."`
	JSON   bool          `group:"Result" help:"Print the result as JSON."`
	Report string        `group:"Result" placeholder:"FILE" help:"Write one HTML page with charts."`

	loadTarget `embed:"" group:"A running broker"`
}

func (loadCmd) Help() string {
	return `Clients mint, connect and subscribe, while stamped events are published to NATS. Every delivery is checked and timed. The exit status is not 0 after a silent gap, a duplicate or a missed --max-p99.

Without --nats it starts a broker of its own.`
}

const searchStep = 3 * time.Second

func override[T any](setting, flag *T) {
	if flag != nil {
		*setting = *flag
	}
}

func (c *loadCmd) scenario() (load.Scenario, error) {
	s, _ := load.Named(c.Scenario)
	if c.Sockets != nil {
		s = s.WithSockets(*c.Sockets)
	}
	override(&s.Shape.Markets, c.Markets)
	s.Shape.Subscriptions = min(s.Shape.Subscriptions, s.Shape.Markets)
	override(&s.Shape.Subscriptions, c.Subscriptions)
	override(&s.Shape.Payload, c.Payload)
	override(&s.Plan.Rate, c.Rate)
	override(&s.Plan.Churn, c.Churn)
	s.Plan.MaxP99 = c.MaxP99
	if c.Search {
		s.Plan.MaxP99, s.Plan.Duration = cmp.Or(c.MaxP99, s.Bound), searchStep
		if s.Plan.MaxP99 == 0 || s.Plan.Rate == 0 {
			return s, errors.New("--search needs --max-p99, and a --rate to start from")
		}
	}
	override(&s.Plan.Duration, c.Duration)
	return s, cmp.Or(s.Shape.Validate(), s.Plan.Validate())
}

func (c *loadCmd) Run(ctx context.Context) error {
	scenario, err := c.scenario()
	if err != nil {
		return err
	}
	// A path that cannot be written is found before the run, not after it.
	var report *os.File
	if c.Report != "" {
		if report, err = os.Create(c.Report); err != nil {
			return err
		}
		defer report.Close()
	}
	target, release, err := c.resolve(ctx, scenario.Shape)
	if err != nil {
		return err
	}
	defer release()
	result, err := c.measure(ctx, target, scenario)
	if err != nil {
		return err
	}

	result.Scenario = scenario.Name
	if c.JSON {
		out := json.NewEncoder(os.Stdout)
		out.SetIndent("", "  ")
		err = out.Encode(result)
	} else {
		err = result.WriteSummary(os.Stdout)
	}
	if report != nil {
		err = errors.Join(err, result.WriteReport(report), report.Close())
	}
	if !result.Passed() {
		err = errors.Join(errors.New(strings.Join(result.Failures, "; ")), err)
	}
	return err
}

func (c *loadCmd) measure(ctx context.Context, target load.Target, s load.Scenario) (*load.Result, error) {
	status := statusLine{out: os.Stderr, terminal: term.IsTerminal(int(os.Stderr.Fd()))}
	defer status.print("")
	status.print(fmt.Sprintf("%s: %v", s.Name, s.Shape))
	target.Opening = func(sockets int) { status.update(fmt.Sprintf("connecting: %d of %d", sockets, s.Shape.Sockets)) }
	fleet, err := load.Open(ctx, target, s.Shape)
	if err != nil {
		return nil, err
	}
	defer fleet.Close()
	if c.Search {
		return fleet.Search(ctx, s.Plan, 1.5, func(step load.Step) { status.print(step.String()) })
	}
	s.Plan.Progress = func(sample load.Sample) { status.update(sample.String()) }
	return fleet.Run(ctx, s.Plan)
}

// A statusLine shows progress: in place on a terminal, and as a line a second elsewhere.
type statusLine struct {
	out      io.Writer
	terminal bool
	shown    time.Time
}

const eraseLine = "\r\x1b[K"

func (s *statusLine) update(text string) {
	if s.terminal {
		fmt.Fprint(s.out, eraseLine, text)
	} else if time.Since(s.shown) > 900*time.Millisecond {
		s.print(text)
	}
}

func (s *statusLine) print(text string) {
	if s.terminal {
		text = eraseLine + text
	}
	fmt.Fprintln(s.out, strings.TrimRight(text, " "))
	s.shown = time.Now()
}
