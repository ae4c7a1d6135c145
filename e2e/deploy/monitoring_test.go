package deploy

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

type alert struct {
	Alert, Expr string
	Annotations struct{ Summary string }
}

func shippedAlerts(t *testing.T) (alerts []alert) {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	if err := yaml.Unmarshal([]byte(read(t, inRepository("deploy/prometheus/alerts.yaml"))), &file); err != nil {
		t.Fatal(err)
	}
	for _, group := range file.Groups {
		alerts = append(alerts, group.Rules...)
	}
	if len(alerts) == 0 {
		t.Fatal("found no alerts")
	}
	return alerts
}

// scrapeNewBroker scrapes before any client comes, since a rate misses the first increase of a series that was absent.
func scrapeNewBroker(t *testing.T) string {
	withTLS := func(o *config.Overrides) { o.TLSCert, o.TLSKey = natstest.Certificate(t) }
	return brokertest.Start(t, "", withTLS).MustAdmin(http.MethodGet, "/metrics", "")
}

// inManual returns, sorted, what a pattern's group matches in the operations manual.
func inManual(t *testing.T, pattern string) []string {
	return sortedMatches(pattern, read(t, inRepository("docs/operations.md")))
}

func sortedMatches(pattern, text string) (names []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	slices.Sort(names)
	return names
}

func TestAlertsNameOnlyWhatIsExported(t *testing.T) {
	exported := catalogueOf(scrapeNewBroker(t))
	for _, a := range shippedAlerts(t) {
		if absent := exported.missing(a.Expr, a.Annotations.Summary); a.Expr == "" || absent != nil {
			t.Errorf("%s: /metrics lacks %q of %q", a.Alert, absent, a.Expr)
		}
	}
}

func TestTheDashboardNamesOnlyWhatIsExported(t *testing.T) {
	exported := catalogueOf(scrapeNewBroker(t))
	dashboard := brokertest.Decode[struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}](t, read(t, inRepository("deploy/grafana/dashboard.json")))
	if len(dashboard.Panels) == 0 {
		t.Fatal("found no panels")
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			if absent := exported.missing(target.Expr, target.LegendFormat); target.Expr == "" || absent != nil {
				t.Errorf("%s: /metrics lacks %q of %q", panel.Title, absent, target.Expr)
			}
		}
	}
}

func TestTheManualHasASectionForEachAlert(t *testing.T) {
	var alerts []string
	for _, a := range shippedAlerts(t) {
		alerts = append(alerts, a.Alert)
	}
	slices.Sort(alerts)
	if sections := inManual(t, `(?m)^### (Wsbroker\w+)$`); !slices.Equal(sections, alerts) {
		t.Errorf("the sections are %v\nthe alerts are %v", sections, alerts)
	}
}

func TestTheManualListsEachMetric(t *testing.T) {
	exported := sortedMatches(`(?m)^# TYPE (wsbroker_\w+)`, scrapeNewBroker(t))
	if listed := inManual(t, "(?m)^\\| `(wsbroker_\\w+)"); !slices.Equal(listed, exported) {
		t.Errorf("listed: %s\nexported: %s", strings.Join(listed, " "), strings.Join(exported, " "))
	}
}
