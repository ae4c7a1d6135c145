package load

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/transport"
)

const short = 300 * time.Millisecond

var small = Shape{Sockets: 12, Markets: 6, Subscriptions: 3, Payload: payloadSize}

// startTarget runs a broker with every limit on, where the system has the addresses for that.
func startTarget(t *testing.T, adjust ...func(*config.Overrides)) (*brokertest.Broker, Target) {
	t.Helper()
	return startTargetFor(t, small.Traffic(), adjust...)
}

// startTargetFor gives the broker the channels and commands of some traffic.
func startTargetFor(t *testing.T, traffic *Traffic, adjust ...func(*config.Overrides)) (*brokertest.Broker, Target) {
	t.Helper()
	sources := LoopbackSources()
	settings, err := traffic.BrokerConfig(!sources.IsValid())
	if err != nil {
		t.Fatal(err)
	}
	b := brokertest.Start(t, string(settings), adjust...)
	b.AwaitReady()
	return b, Target{
		URLs: []string{"ws://" + b.Addr}, Dialect: &Native{Admins: []string{b.AdminURL}, Secret: b.Secret}, Sources: sources,
		NATS: b.Bus.EmbeddedURL(), Usage: ScrapedUsage(b.AdminURL),
	}
}

func mustOpen(t *testing.T, target Target, shape Shape) *Fleet {
	t.Helper()
	f, err := Open(t.Context(), target, shape.Traffic())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

func mustRun(t *testing.T, f *Fleet, plan Plan) *Result {
	t.Helper()
	result, err := f.Run(t.Context(), plan)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// requireComplete needs every client to hold every market, so that the number of deliveries is known.
func requireComplete(t *testing.T, r *Result) {
	t.Helper()
	if want := r.Published * uint64(r.Shape.Sockets); !r.Passed() || r.Faults != (Faults{}) || r.Deliveries != want || want == 0 {
		t.Fatalf("%d of %d deliveries, with %+v and %q", r.Deliveries, want, r.Faults, r.Failures)
	}
}

// certificateFile borrows httptest's certificate for 127.0.0.1.
func certificateFile(t *testing.T) (path string, trust *tls.Config) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	path = filepath.Join(t.TempDir(), "pair.pem")
	pair := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(path, pair, 0o600); err != nil {
		t.Fatal(err)
	}
	trust = &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(server.Certificate())
	return path, trust
}

func TestEveryEventArrives(t *testing.T) {
	t.Parallel()
	pair, trust := certificateFile(t)
	for name, test := range map[string]struct {
		shape  Shape
		plan   Plan
		broker config.Overrides
	}{
		"steady":             {shape: Shape{12, 3, 3, payloadSize}},
		"smallest payloads":  {shape: Shape{3, 1, 1, minPayload}},
		"large payloads":     {shape: Shape{2, 1, 1, 70_000}, plan: Plan{Rate: 20}},
		"batched subscribes": {shape: Shape{2, 600, 600, payloadSize}},
		"storm":              {shape: Shape{12, 3, 3, payloadSize}, plan: Plan{Storm: true}},
		"batched storm":      {shape: Shape{6, 20, 20, payloadSize}, plan: Plan{Storm: true}},
		"churn":              {shape: Shape{12, 3, 3, payloadSize}, plan: Plan{Churn: 50}},
		"numbered storm":     {Shape{12, 3, 3, payloadSize}, Plan{Storm: true}, config.Overrides{Sequence: "publisher"}},
		"TLS storm":          {Shape{12, 3, 3, payloadSize}, Plan{Storm: true}, config.Overrides{TLSCert: pair, TLSKey: pair}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, target := startTarget(t, func(o *config.Overrides) {
				o.Sequence, o.TLSCert, o.TLSKey = test.broker.Sequence, test.broker.TLSCert, test.broker.TLSKey
			})
			target.Numbered = test.broker.Sequence == "publisher"
			target.Dialect.(*Native).Tier = FittingTier(test.shape.Subscriptions)
			if test.broker.TLSCert != "" {
				target.URLs, target.TLS = []string{"wss://" + b.Addr}, trust
			}
			plan := test.plan
			plan.Duration, plan.MaxP99 = short, time.Hour
			if plan.Rate == 0 {
				plan.Rate = 500
			}
			result := mustRun(t, mustOpen(t, target, test.shape), plan)
			requireComplete(t, result)
			if plan.Storm && result.Rejoins != uint64(test.shape.Sockets) || plan.Churn > 0 && result.Rejoins == 0 {
				t.Errorf("%d rejoins", result.Rejoins)
			}
		})
	}
}

func TestSocketsAreSharedOutAndClosed(t *testing.T) {
	first, target := startTarget(t)
	second, other := startTarget(t, func(o *config.Overrides) { o.NATS = []string{target.NATS} })
	target.URLs = append(target.URLs, other.URLs...)
	target.Dialect = eachOwn{target.Dialect, other.Dialect}
	f, err := Open(t.Context(), target, Shape{10, 1, 1, payloadSize}.Traffic())
	if err != nil {
		t.Fatal(err)
	}
	first.AwaitMetric("wsbroker_sockets", 5)
	second.AwaitMetric("wsbroker_sockets", 5)
	requireComplete(t, mustRun(t, f, Plan{Rate: 100, Duration: short}))
	f.Close()
	first.AwaitMetric("wsbroker_sockets", 0)
	second.AwaitMetric("wsbroker_sockets", 0)
}

// eachOwn mints at two brokers that have different secrets.
type eachOwn struct {
	Dialect
	second Dialect
}

func (d eachOwn) Query(ctx context.Context, server int, who Identity) (string, error) {
	if server == 1 {
		return d.second.Query(ctx, server, who)
	}
	return d.Dialect.Query(ctx, server, who)
}

// A tamperer stands between a real broker and the checks. It passes one event on any number of times.
type tamperer struct {
	Dialect
	times int
	// countdown is the number of events until that one. While it is negative, nothing is touched.
	countdown atomic.Int64
	// forever drops the rest of that client's events too.
	forever bool
	victim  atomic.Pointer[Client]
}

func (d *tamperer) Decode(message []byte, c *Client) {
	// Nothing may be recognized without coming through here.
	defer func() { c.last = nil }()
	times := 1
	if bytes.Contains(message, []byte(`"event"`)) && (d.countdown.Add(-1) == 0 || d.forever && d.victim.Load() == c) {
		times = d.times
		d.victim.Store(c)
	}
	for range times {
		d.Dialect.Decode(message, c)
	}
}

func TestFaultsFailTheRun(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		dialect *tamperer
		want    string
	}{
		"gap":            {&tamperer{times: 0}, "silent gaps: 1"},
		"gap at the end": {&tamperer{times: 0, forever: true}, "silent gaps: 1"},
		"duplicate":      {&tamperer{times: 2}, "duplicates: 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, target := startTarget(t)
			test.dialect.Dialect, target.Dialect = target.Dialect, test.dialect
			f := mustOpen(t, target, Shape{4, 1, 1, payloadSize})
			test.dialect.countdown.Store(2)
			result := mustRun(t, f, Plan{Rate: 500, Duration: short})
			if got := strings.Join(result.Failures, "; "); got != test.want {
				t.Errorf("failures are %q, want %q", got, test.want)
			}
		})
	}
}

func TestBrokerThatGoesAwayFailsTheRun(t *testing.T) {
	t.Parallel()
	b, target := startTarget(t)
	f := mustOpen(t, target, small)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	b.Drain(over)
	result := mustRun(t, f, Plan{Rate: 100, Duration: short})
	if got := strings.Join(result.Failures, "; "); got != "clients that did not come back: 12" || result.Closes.Total() != 12 {
		t.Errorf("failures are %q, with closes %v", got, result.Closes)
	}
}

func TestMissedBoundFailsTheRun(t *testing.T) {
	_, target := startTarget(t)
	f := mustOpen(t, target, small)
	result := mustRun(t, f, Plan{Rate: 500, Duration: short, MaxP99: time.Microsecond})
	if len(result.Failures) != 1 || !strings.Contains(result.Failures[0], "is over 0.001 ms") {
		t.Errorf("failures are %q", result.Failures)
	}
	if again := mustRun(t, f, Plan{Rate: 500, Duration: short, MaxP99: time.Hour}); !again.Passed() {
		t.Errorf("the next run on the same sockets failed: %q", again.Failures)
	}
}

// A sluggard reads slowly, as an overloaded generator does.
type sluggard struct{ Dialect }

func (d sluggard) Decode(message []byte, c *Client) {
	time.Sleep(5 * time.Millisecond)
	d.Dialect.Decode(message, c)
	c.last = nil
}

func TestSlowGeneratorOwnsUp(t *testing.T) {
	_, target := startTarget(t)
	target.Dialect = sluggard{target.Dialect}
	f := mustOpen(t, target, Shape{1, 1, 1, payloadSize})
	if f.readers[0].transport.Mode() == transport.Portable {
		t.Skip("goroutines read a little at a time, so no round is long")
	}
	result := mustRun(t, f, Plan{Rate: 1000, Duration: short})
	if result.Generator.ReadLag < 100 || !result.Generator.Bottleneck {
		t.Errorf("p99 is %v, and the generator says %+v", result.Latency.P99, result.Generator)
	}
}

func TestHostileClientsAreClosedAndOthersLoseNothing(t *testing.T) {
	b, target := startTarget(t)
	f := mustOpen(t, target, Shape{6, 1, 1, payloadSize})
	ctx, interrupt := context.WithTimeout(t.Context(), brokertest.Patience)
	defer interrupt()
	result, err := f.Run(ctx, Plan{Rate: 200, Duration: time.Minute, MaxP99: time.Hour, Hostile: 3, Progress: func(Sample) {
		// By the second close, the flooder has read the first.
		if b.Metric(`wsbroker_closes_total{reason="rate_limit_exceeded"}`) >= 2 {
			interrupt()
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	requireComplete(t, result)
	if result.Verdict != Interrupted {
		t.Errorf("the verdict of an interrupted run is %s", result.Verdict)
	}
	if result.Hostile.Closes["flood: 1008 rate_limit_exceeded"] == 0 {
		t.Errorf("hostile clients: %+v", result.Hostile)
	}
}

func TestOpenSaysWhatToChange(t *testing.T) {
	b := brokertest.Start(t, "")
	b.AwaitReady()
	for want, test := range map[string]struct {
		shape  Shape
		secret string
	}{
		"sockets.per_ip_overrides": {Shape{6, 1, 1, payloadSize}, b.Secret},
		"--tier":                   {Shape{1, 60, 60, payloadSize}, b.Secret},
		"WSBROKER_ADMIN_SECRET":    {Shape{1, 1, 1, payloadSize}, "wrong"},
	} {
		b.AwaitMetric("wsbroker_sockets", 0)
		_, err := Open(t.Context(), Target{
			URLs: []string{"ws://" + b.Addr}, Dialect: &Native{Admins: []string{b.AdminURL}, Secret: test.secret},
			Sources: netip.MustParsePrefix("127.0.0.1/32"), NATS: b.Bus.EmbeddedURL(),
		}, test.shape.Traffic())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want advice about %s", err, want)
		}
	}
}

func TestReportKeepsTheServersWordsAsText(t *testing.T) {
	_, target := startTarget(t)
	result := mustRun(t, mustOpen(t, target, small), Plan{Rate: 500, Duration: 4 * minSamplePeriod})
	result.Closes.count("1008 <script>\x1b[2J", 1)
	var page, summary strings.Builder
	if err := result.WriteReport(&page); err != nil {
		t.Fatal(err)
	}
	if err := result.WriteSummary(&summary); err != nil {
		t.Fatal(err)
	}
	for _, unwanted := range []string{"<script", "NaN", "ZgotmplZ", "http:", "https:"} {
		if strings.Contains(page.String(), unwanted) {
			t.Errorf("the page holds %q", unwanted)
		}
	}
	if !strings.Contains(page.String(), "&lt;script&gt;") || strings.Count(page.String(), "<figure") != 4 || strings.Contains(summary.String(), "\x1b") {
		t.Errorf("summary:\n%s\npage:\n%s", &summary, &page)
	}
}

func TestVerdictOwnsUpToAnnouncedLoss(t *testing.T) {
	r := &Result{Faults: Faults{OutOfSync: 2, Lost: 30}}
	if r.judge(Plan{}); r.Verdict != PassWithLoss || !strings.Contains(r.Caveat(), "30 events lost") {
		t.Errorf("%s: %s", r.Verdict, r.Caveat())
	}
	if r.judge(Plan{MaxP99: time.Second}); r.Verdict != Fail {
		t.Errorf("with a bound: %s", r.Verdict)
	}
}

func TestAGroupWhoseLiveMarketsAreSilentFails(t *testing.T) {
	live := &Group{Subscribe: []Subscription{{Channel: "trades", From: []string{"BTC-USD"}}}}
	r := &Result{Deliveries: 5, Groups: []*GroupResult{
		{Name: "busy", Deliveries: 5, group: live},
		{Name: "misspelt", group: live},
		{Name: "no fills", group: &Group{Subscribe: []Subscription{{Channel: "fills"}}}},
	}}
	if r.judge(Plan{}); len(r.Failures) != 1 || !strings.HasPrefix(r.Failures[0], "misspelt: no event arrived") {
		t.Errorf("failures are %q", r.Failures)
	}
}

func TestShortRunShowsNoArtefacts(t *testing.T) {
	r := &Result{Shape: small, Seconds: 1, Deliveries: 1, Samples: []Sample{
		{Seconds: 0.25, DeliveriesPerSecond: 40}, {Seconds: 0.5, DeliveriesPerSecond: 100}, {Seconds: 0.75, DeliveriesPerSecond: 100},
	}}
	r.Server = newServerCost(Usage{Resident: 9e6}, Usage{}, Usage{Resident: 8e6}, r, time.Second)
	if text := fmt.Sprint(r.lines()); r.Server.BytesPerSocket != 0 || strings.Contains(text, "per socket") {
		t.Errorf("a server that shrank: %s", text)
	}
	if path := r.charts()[0].Lines[0].Path; path != "M50 0h0L75 0h0" {
		t.Errorf("a steady rate is drawn as %s", path)
	}
	if period := (Plan{Rate: 3, Duration: time.Second}).samplePeriod(); period != time.Second/3 {
		t.Errorf("three events a second are sampled every %v", period)
	}
}
