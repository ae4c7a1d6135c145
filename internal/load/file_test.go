package load

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/policy"
)

func mustRead(t *testing.T, text string) Scenario {
	t.Helper()
	s, err := ReadScenario("test.yaml", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func examples(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../examples/scenarios/*.yaml")
	texts := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[filepath.Base(path)] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	if len(texts) < 2 {
		t.Fatalf("the examples are %v", paths)
	}
	return texts
}

func TestCRLFAndBOMChangeNothing(t *testing.T) {
	for name, text := range examples(t) {
		if got, want := mustRead(t, "\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")).Describe(), mustRead(t, text).Describe(); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, want)
		}
	}
}

const soundFile = `# a comment
feed:
  - {channel: trades, markets: 4, rate: 100/s}
groups:
  - name: a
    clients: 2
    subscribe:
      - {channel: trades, markets: 2}
`

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	channels := map[string]policy.Channel{
		"trades": {Scope: policy.PerMarket, Kind: policy.Events}, "ticker": {Scope: policy.PerMarket, Kind: policy.State}, "engine": {Scope: policy.Public, Kind: policy.Events},
	}
	for _, test := range []struct{ old, new, want string }{
		{"clients:", "client:", `:6: groups.0: unknown key "client"`},
		{"clients: 2", "clients: -2", ":6: groups.0.clients"},
		{"    clients: 2\n", "", ":5: groups.0.clients"},
		{"100/s", "fast", ":3: feed.0.rate"},
		{"100/s", "100/s, size: 300-200", ":3: feed.0.size"},
		{"100/s", "100/s, skew: .nan", ":3: feed.0.skew"},
		{"100/s", "100/s, burst: {every: 1s, for: 2s, times: 2}", ":3: feed.0.burst"},
		{"100/s", "100/s, kind: state", `:3: feed.0: on the broker, "trades" has scope market and kind events`},
		{"groups:", "  - {channel: engine, rate: 1}\ngroups:", `:4: feed.1.channel: "engine" has one stream`},
		{"markets: 2", "markets: 5", ":8: groups.0.subscribe.0.markets: the feed has only 4"},
		{"markets: 2", "depth: 10", ":8: groups.0.subscribe.0.depth: needs a channel of kind book"},
		{"trades, markets: 2", "ticker", `:8: groups.0.subscribe.0: "ticker" has no feed`},
		{"trades, markets: 2", "trade, from: [A]", `:8: groups.0.subscribe.0.channel: the broker has no channel "trade"`},
		{"markets: 2}", "markets: 2}\n    commands: [{method: a, rate: 1, params: nope}]", ":9: groups.0.commands.0.params"},
		{"markets: 2}", "markets: 2}\nthresholds: {command_p99: 1s}", ":9: thresholds.command_p99: needs commands"},
		{"feed:\n  - {channel: trades, markets: 4, rate: 100/s}", "\nthresholds: {p99: 1s}", ":3: thresholds.p99: only events from"},
		{"    clients", "\tclients", ":6: "},
		{soundFile, "", ": there are no clients"},
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			text := strings.ReplaceAll(strings.Replace(soundFile, test.old, test.new, 1), "\n", newline)
			s, err := ReadScenario("test.yaml", strings.NewReader(text))
			if err == nil {
				err = s.File.Bind(channels)
			}
			if err == nil || !strings.Contains(err.Error(), "test.yaml"+test.want) {
				t.Errorf("%q: got %v, want %s", test.new, err, test.want)
			}
		}
	}
}

// FuzzScenario checks that whatever is accepted can be described, and turned into a broker's config.
func FuzzScenario(f *testing.F) {
	f.Add(soundFile)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := ReadScenario("test.yaml", strings.NewReader(text))
		if err != nil || s.File.Bind(nil) != nil {
			return
		}
		if _, err := s.File.BrokerConfig(false); err != nil || s.Describe() == "" {
			t.Fatal(err)
		}
	})
}

func TestBurstsAndSkewShapeTheFeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		var perSecond [5]int
		start := time.Now()
		_ = keepSchedules(ctx, start, []schedule{{rate: 64, burst: Burst{2 * time.Second, time.Second, 4}, act: func(due time.Time) error {
			perSecond[due.Sub(start)/time.Second]++
			return nil
		}}})
		if perSecond != [5]int{64, 256, 64, 256} {
			t.Errorf("events in each second: %v", perSecond)
		}
	})
	c := loneClient(t, mustRead(t, strings.Replace(soundFile, "100/s", "100/s, skew: 1", 1)).File)
	from, p := c.fleet.catalog.sources[0], &publisher{catalog: c.fleet.catalog, random: newRandom(1)}
	var drawn [4]float64
	for range 25_000 {
		drawn[p.next(0)]++
	}
	for i, want := range []float64{12_000, 6000, 4000, 3000} {
		if math.Abs(drawn[i]-want) > 300 || math.Abs(25_000*from.share(i)-want) > 0.01 {
			t.Errorf("market %d drew %v with a share of %v, want %v", i, drawn[i], from.share(i), want)
		}
	}
}

// runScenario lets prepare change the target before the clients connect.
func runScenario(t *testing.T, s Scenario, prepare func(*Target)) *Result {
	t.Helper()
	_, target := startTargetFor(t, s.File)
	prepare(&target)
	f, err := Open(t.Context(), target, s.File)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	return mustRun(t, f, s.Plan)
}

func TestEachGroupIsJudgedByItsOwnThresholds(t *testing.T) {
	t.Parallel()
	result := runScenario(t, mustRead(t, `
duration: 500ms
feed:
  - {channel: trades, rate: 400/s, size: 100-1000}
  - {channel: fills, rate: 50/s}
backend: {delay: 20ms}
groups:
  - {name: strict, clients: 2, subscribe: [{channel: trades}, {channel: fills}]}
  - name: <lenient>
    clients: 2
    churn: 10/s
    subscribe: [{channel: trades}]
    commands: [{method: order.place, rate: 5/s, params: '{"market":"$market"}'}]
    thresholds: {p99: 1h, command_p99: 10ms}
  - {name: slow, clients: 1, read_rate: 1KiB, subscribe: [{channel: trades}]}
thresholds: {p99: 1us, lost: 0}
`), func(*Target) {})
	if f := result.Failures; len(f) != 2 || !strings.HasPrefix(f[0], "strict: p99 of") || !strings.HasPrefix(f[1], "<lenient>: commands' p99 of") {
		t.Errorf("failures are %q", f)
	}
	if trip := result.Groups[1].Commands.RoundTrip; trip.P50 < 20 {
		t.Errorf("a backend that takes 20 ms answered in %v", trip)
	}
	// What the slow reader could not take in the run waited for its end.
	if slow := result.Groups[2]; slow.Latency.P99 < 300 || slow.Deliveries*2 != result.Groups[1].Deliveries || slow.Faults != (Faults{}) {
		t.Errorf("the slow reader saw %+v, and the two others %d deliveries", slow, result.Groups[1].Deliveries)
	}
	var page strings.Builder
	if err := result.WriteReport(&page); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"<h2>strict", "<h2>&lt;lenient&gt;", "<h2>slow", "Round trip"} {
		if !strings.Contains(page.String(), want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}

func TestWithNoFeedTheVenuesStreamsAreChecked(t *testing.T) {
	t.Parallel()
	const file = "duration: 300ms\ngroups: [{clients: 3, churn: 10/s, subscribe: [{channel: trades, from: [BTC-USD]}, {channel: ticker, from: [A, B], markets: 1}]}]"
	silent := runScenario(t, mustRead(t, file), func(target *Target) { target.NATS = "" })
	if got := strings.Join(silent.Failures, "; "); !strings.HasPrefix(got, "no event arrived") {
		t.Errorf("a silent venue: %q", got)
	}

	s := mustRead(t, file)
	s.Plan.Duration = time.Minute
	_, target := startTargetFor(t, s.File)
	venue, err := nats.Connect(target.NATS)
	if err != nil {
		t.Fatal(err)
	}
	defer venue.Close()
	target.NATS = "" // the generator must do without
	f, err := Open(t.Context(), target, s.File)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s.Plan.Progress = func(sample Sample) {
		if sample.DeliveriesPerSecond > 0 {
			interrupt()
		}
		_ = venue.Publish("md.trades.BTC-USD", fmt.Appendf(nil, `{"at":%f}`, sample.Seconds))
	}
	result, err := f.Run(ctx, s.Plan)
	if err != nil || !result.Passed() || result.Published != 0 || result.Deliveries == 0 || result.Latency.measured() {
		t.Errorf("%+v, with error %v", result, err)
	}
}
