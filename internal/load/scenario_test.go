package load

import (
	"bytes"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// A forger changes one size in one delta on its way from a real broker.
type forger struct {
	Dialect
	armed atomic.Bool
}

var size = regexp.MustCompile(`","\d+"\]`)

func (d *forger) Decode(message []byte, c *Client) {
	if bytes.Contains(message, []byte(`"delta"`)) && size.Match(message) && d.armed.CompareAndSwap(true, false) {
		message = size.ReplaceAll(message, []byte(`","1000"]`))
	}
	d.Dialect.Decode(message, c)
}

func TestBookScenario(t *testing.T) {
	t.Parallel()
	s, _ := Named("book")
	traffic := s.WithSockets(9).Traffic()
	_, target := startTargetFor(t, traffic)
	dialect := &forger{Dialect: target.Dialect}
	target.Dialect = dialect
	f, err := Open(t.Context(), target, traffic)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	result := mustRun(t, f, Plan{Rate: 2000, Duration: short, Churn: 20})
	for _, g := range result.Groups {
		if result.Verdict != Pass || g.Deliveries == 0 {
			t.Fatalf("%s: %d deliveries, with %+v and %q", g.Name, g.Deliveries, g.Faults, result.Failures)
		}
	}
	dialect.armed.Store(true)
	if got := strings.Join(mustRun(t, f, Plan{Rate: 2000, Duration: 100 * time.Millisecond}).Failures, "; "); got != "wrong books: 1" {
		t.Errorf("with one size forged, the failures are %q", got)
	}
}

func TestExamplesRun(t *testing.T) {
	t.Parallel()
	for name, text := range examples(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := mustRead(t, text).WithSockets(20)
			s.Plan.Duration = short
			for i := range s.File.Groups {
				s.File.Groups[i].Thresholds = Thresholds{}
			}
			result := runScenario(t, s, func(*Target) {})
			if result.Verdict != Pass || result.Deliveries == 0 || result.Commands.Answered != result.Commands.Sent {
				t.Errorf("%d deliveries and %+v, with %+v and %q", result.Deliveries, result.Commands, result.Faults, result.Failures)
			}
		})
	}
}
