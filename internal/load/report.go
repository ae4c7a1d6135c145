package load

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"strings"
)

//go:embed report.html
var reportPage string

// A tile is one headline figure.
type tile struct{ Value, Unit, Label string }

// WriteReport writes the result as one HTML page that fetches nothing and runs no script.
func (r *Result) WriteReport(w io.Writer) error {
	page, err := template.New("report").Funcs(template.FuncMap{"figure": Figure, "join": strings.Join}).Parse(reportPage)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		*Result
		BottleneckNote string
		Tiles          []tile
		Charts         []chart
		Lines          []line
	}{r, bottleneckNote, r.tiles(), r.charts(), r.lines()})
}

func (r *Result) tiles() []tile {
	var tiles []tile
	if r.Deliveries > 0 {
		tiles = []tile{
			{Figure(r.DeliveriesPerSecond), "", "deliveries a second"},
			{Figure(float64(r.Latency.P50)), "ms", "median latency"},
			{Figure(float64(r.Latency.P99)), "ms", "p99 latency"},
		}
	} else if r.Server != nil {
		tiles = []tile{{Figure(r.Server.BytesPerSocket / 1024), "KiB", "added per socket"}}
	}
	joins := tile{Figure(r.Opening.PerSecond), "", "joins a second"}
	if r.Storm != nil {
		joins = tile{Figure(r.Storm.Seconds), "s", "to come back"}
	}
	return append(tiles, joins, tile{whole(r.Faults.SilentGaps + r.Faults.Duplicates), "", "silent gaps and duplicates"})
}

func (r *Result) charts() (charts []chart) {
	if len(r.Samples) == 0 {
		return nil
	}
	var seconds []chartTick
	step := roundStep(r.Seconds / 6)
	for i := 0.0; i*step <= r.Seconds; i++ {
		seconds = append(seconds, chartTick{i * step, Figure(i*step) + " s"})
	}
	overTime := func(name string, value func(Sample) float64) series {
		s := series{name: name}
		for _, sample := range r.Samples {
			s.x, s.y = append(s.x, sample.Seconds), append(s.y, value(sample))
		}
		return s
	}
	delay := func(s Sample, m Millis) float64 {
		if s.DeliveriesPerSecond == 0 {
			return math.NaN()
		}
		return float64(m)
	}
	if r.Deliveries > 0 {
		charts = []chart{
			newChart("Deliveries", "a second, each checked for its place in the sequence", seconds,
				overTime("", func(s Sample) float64 { return s.DeliveriesPerSecond })),
			newChart("Latency", "ms from when an event was due", seconds,
				overTime("p50", func(s Sample) float64 { return delay(s, s.P50) }),
				overTime("p99", func(s Sample) float64 { return delay(s, s.P99) })),
			r.percentileChart(),
		}
	}
	// Under churn alone the number of sockets hardly moves.
	if r.Rejoins > 0 && r.Storm == nil && len(r.Closes) == 0 {
		return append(charts, newChart("Joins", "a second: mint, upgrade and every ack", seconds,
			overTime("", func(s Sample) float64 { return s.JoinsPerSecond })))
	}
	return append(charts, newChart("Sockets", "well-behaved, open and subscribed", seconds,
		overTime("", func(s Sample) float64 { return float64(s.Sockets) })))
}

// percentileChart gives each further nine the same width, to show the tail.
func (r *Result) percentileChart() chart {
	var curve series
	for i := range 161 {
		nines := float64(i) / 40
		curve.x = append(curve.x, nines)
		curve.y = append(curve.y, float64(r.distribution.quantile(1-math.Pow(10, -nines))))
	}
	ticks := []chartTick{{math.Log10(2), "p50"}, {1, "p90"}, {2, "p99"}, {3, "p99.9"}, {4, "p99.99"}}
	return newChart("Latency by percentile", "ms, over the whole run", ticks, curve)
}
