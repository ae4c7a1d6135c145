package deploy

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A catalogue holds each metric's labels, and each label's values.
type catalogue map[string]map[string][]string

var (
	// A term is a name, then its matchers or the parenthesis that makes it a function.
	term     = regexp.MustCompile(`\b([A-Za-z_]\w*)(?:\{([^}]*)\}|\s*(\())?`)
	matcher  = regexp.MustCompile(`(\w+)\s*(?:=~|!~|!=|=)\s*"([^"]*)"`)
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring)\s*\(([^)]*)\)`)
	window   = regexp.MustCompile(`\[[^\]]*\]`)
	// shown finds the labels in an alert's summary or a panel's legend.
	shown = regexp.MustCompile(`\{\{\s*(?:\$labels\.)?(\w+)\s*\}\}`)

	operators = []string{"and", "or", "unless", "bool", "offset"}
	// Prometheus adds these to what it scrapes, as it does the metric up.
	targetLabels = []string{"job", "instance"}
)

func catalogueOf(exposition string) catalogue {
	c := catalogue{}
	for line := range strings.Lines(exposition) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		sample := term.FindStringSubmatch(line)
		if c[sample[1]] == nil {
			c[sample[1]] = map[string][]string{}
		}
		for _, label := range matcher.FindAllStringSubmatch(sample[2], -1) {
			c[sample[1]][label[1]] = append(c[sample[1]][label[1]], label[2])
		}
	}
	return c
}

// missing lists the metrics, labels and values that a query and its caption name, and that c lacks.
func (c catalogue) missing(query, caption string) (absent []string) {
	known := slices.Clone(targetLabels)
	for _, found := range term.FindAllStringSubmatch(window.ReplaceAllString(grouping.ReplaceAllString(query, ""), ""), -1) {
		name, matchers, isFunction := found[1], found[2], found[3] != ""
		if isFunction || slices.Contains(operators, name) {
			continue
		}
		labels, exported := c[name]
		if !exported && name != "up" {
			absent = append(absent, name)
		}
		for label := range labels {
			known = append(known, label)
		}
		for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				if !slices.Contains(targetLabels, m[1]) && !slices.Contains(labels[m[1]], value) {
					absent = append(absent, m[1]+"="+value)
				}
			}
		}
	}
	for _, list := range slices.Concat(grouping.FindAllStringSubmatch(query, -1), shown.FindAllStringSubmatch(caption, -1)) {
		for label := range strings.SplitSeq(list[1], ",") {
			if label = strings.TrimSpace(label); !slices.Contains(known, label) {
				absent = append(absent, label)
			}
		}
	}
	return absent
}

func TestAMisspeltQueryIsFound(t *testing.T) {
	c := catalogueOf("# HELP closes_total\ncloses_total{reason=\"idle\"} 1\nsockets 2\n")
	got := c.missing(`sum by (instance, cause) (rate(closes_total{job="a",reason=~"idle|idel"}[5m])) > 0 and sockets / sokets`,
		"{{ $labels.reason }} {{why}} {{ $value }}")
	if want := []string{"reason=idel", "sokets", "cause", "why"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
