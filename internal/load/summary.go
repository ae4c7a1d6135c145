package load

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

var english = message.NewPrinter(language.English)

func whole[N int | uint64](n N) string { return english.Sprintf("%d", n) }

// Figure writes a measurement to three significant digits, or as a whole number: 0.0123, 12.3, 12,345, 1.23 M.
func Figure(v float64) string {
	switch size := math.Abs(v); {
	case size >= 999_500:
		return Figure(v/1e6) + " M"
	case size >= 100:
		return english.Sprintf("%.0f", v)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (s Sample) String() string {
	line := fmt.Sprintf("%5.1f s  %7s sockets  %8s deliveries/s", s.Seconds, whole(s.Sockets), Figure(s.DeliveriesPerSecond))
	if s.DeliveriesPerSecond == 0 {
		return line
	}
	return line + fmt.Sprintf("  p50 %-9v p99 %-9v", s.P50, s.P99)
}

func (s Step) String() string {
	verdict := "passed"
	if len(s.Failures) > 0 {
		verdict = "failed: " + strings.Join(s.Failures, "; ")
		if s.Bottleneck {
			verdict += " (the generator fell behind)"
		}
	}
	return fmt.Sprintf("%8s deliveries/s  p99 %-9v %s", Figure(s.Offered), s.P99, verdict)
}

func (s Shape) String() string {
	markets := "one market"
	if s.Markets > 1 {
		markets = fmt.Sprintf("each on %s of %s markets", whole(s.Subscriptions), whole(s.Markets))
	}
	return fmt.Sprintf("%s sockets, %s, %s-byte payloads", whole(s.Sockets), markets, whole(s.Payload))
}

func (j Joins) String() string {
	return fmt.Sprintf("%s in %s s, %s/s", whole(j.Count), Figure(j.Seconds), Figure(j.PerSecond))
}

// String lists the commonest reason first. The server words them, so they are made printable.
func (r Reasons) String() string {
	reasons := slices.SortedFunc(maps.Keys(r), func(a, b string) int { return cmp.Or(cmp.Compare(r[b], r[a]), cmp.Compare(a, b)) })
	for i, reason := range reasons {
		quoted := strconv.Quote(reason)
		reasons[i] = whole(r[reason]) + " × " + quoted[1:len(quoted)-1]
	}
	return cmp.Or(strings.Join(reasons, ", "), "none")
}

// A line is one row of the summary, on the terminal and on the page.
type line struct{ Label, Text string }

func (r *Result) lines() (lines []line) {
	add := func(label, text string) { lines = append(lines, line{label, text}) }
	add("Clients", r.Shape.String())
	add("Joins", r.Opening.String())
	if r.Storm != nil {
		add("Storm", "back: "+r.Storm.String())
	} else if r.Rejoins > 0 {
		add("Rejoins", fmt.Sprintf("%s, %s/s", whole(r.Rejoins), Figure(float64(r.Rejoins)/r.Seconds)))
	}
	if r.Published > 0 {
		add("Published", fmt.Sprintf("%s events in %s s", whole(r.Published), Figure(r.Seconds)))
		add("Delivered", fmt.Sprintf("%s, %s/s, %s MB/s", whole(r.Deliveries), Figure(r.DeliveriesPerSecond), Figure(r.BytesPerSecond/1e6)))
		l := r.Latency
		add("Latency", fmt.Sprintf("p50 %v, p90 %v, p99 %v, p99.9 %v, max %v", l.P50, l.P90, l.P99, l.P999, l.Max))
	}
	if r.Fairness != nil {
		add("Fairness", r.Fairness.String())
	}
	f := r.Faults
	add("Sequences", fmt.Sprintf("%s silent gaps, %s duplicates, %s malformed, %s out_of_sync, %s events lost",
		whole(f.SilentGaps), whole(f.Duplicates), whole(f.Malformed), whole(f.OutOfSync), whole(f.Lost)))
	add("Refusals", r.Refusals.String())
	add("Closes", r.Closes.String())
	if h := r.Hostile; h != nil {
		add("Hostile", fmt.Sprintf("%s more clients opened %s sockets", whole(h.Clients), whole(h.Joins)))
		add("Their refusals", h.Refusals.String())
		add("Their closes", h.Closes.String())
	}
	if s := r.Server; s != nil {
		text := fmt.Sprintf("%.0f%% of a core, %s MiB resident, %s KiB added per socket", 100*s.Cores, Figure(s.ResidentBytes/(1<<20)), Figure(s.BytesPerSocket/1024))
		if r.Deliveries > 0 {
			text += ", " + Figure(s.MicrosPerDelivery) + " µs per delivery"
		}
		add("Server", text)
	}
	g := r.Generator
	text := fmt.Sprintf("%.0f%% of a core (it may use %d), p99 lag %v publishing", 100*g.CPU*float64(g.Cores), g.Cores, g.PublishLag)
	if g.ReadLag > 0 {
		text += fmt.Sprintf(" and %v reading", g.ReadLag)
	}
	add("Generator", text)
	return lines
}

const bottleneckNote = "The generator was the bottleneck, so the server may be faster than this. Give the generator cores of its own, or run several."

// WriteSummary writes the result for a terminal.
func (r *Result) WriteSummary(w io.Writer) error {
	var text strings.Builder
	lines, width := r.lines(), 0
	for _, l := range lines {
		width = max(width, len(l.Label))
	}
	for _, l := range lines {
		fmt.Fprintf(&text, "%-*s  %s\n", width, l.Label, l.Text)
	}
	if r.Generator.Bottleneck {
		text.WriteString("\n" + bottleneckNote + "\n")
	}
	if r.Passed() {
		text.WriteString("\nPASS\n")
	} else {
		text.WriteString("\nFAIL\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}
