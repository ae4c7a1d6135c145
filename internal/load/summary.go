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
	if s.P99 == 0 {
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
		reasons[i] = whole(r[reason]) + " × " + printable(reason)
	}
	return cmp.Or(strings.Join(reasons, ", "), "none")
}

func (l Latency) String() string {
	return fmt.Sprintf("p50 %v, p90 %v, p99 %v, p99.9 %v, max %v", l.P50, l.P90, l.P99, l.P999, l.Max)
}

func (f Faults) String() string {
	text := fmt.Sprintf("%s silent gaps, %s duplicates, %s malformed, %s out_of_sync, %s events lost",
		whole(f.SilentGaps), whole(f.Duplicates), whole(f.Malformed), whole(f.OutOfSync), whole(f.Lost))
	if f.WrongBooks > 0 {
		text += ", " + whole(f.WrongBooks) + " wrong books"
	}
	return text
}

// A line is one row of the summary, on the terminal and on the page.
type line struct{ Label, Text string }

type lines []line

func (ls *lines) add(label, text string) { *ls = append(*ls, line{label, text}) }

func (ls *lines) addDelays(latency Latency, fairness *Fairness) {
	if latency.measured() {
		ls.add("Latency", latency.String())
	}
	if fairness != nil {
		ls.add("Fairness", fairness.String())
	}
}

func (ls *lines) addCommands(c *Commands) {
	if c == nil {
		return
	}
	ls.add("Commands", fmt.Sprintf("%s sent, %s got a response, %s no answer; errors: %v", whole(c.Sent), whole(c.Answered), whole(c.Unanswered), c.Errors))
	if c.Answered > 0 {
		ls.add("Round trip", c.RoundTrip.String())
	}
}

// write aligns the texts.
func (ls lines) write(text *strings.Builder, indent string) {
	width := 0
	for _, l := range ls {
		width = max(width, len(l.Label))
	}
	for _, l := range ls {
		fmt.Fprintf(text, "%s%-*s  %s\n", indent, width, l.Label, l.Text)
	}
}

// Clients describes who listened.
func (r *Result) Clients() string {
	if len(r.Groups) == 0 {
		return r.Shape.String()
	}
	return r.traffic.String()
}

func (r *Result) lines() (ls lines) {
	ls.add("Clients", r.Clients())
	ls.add("Joins", r.Opening.String())
	if r.Storm != nil {
		ls.add("Storm", "back: "+r.Storm.String())
	} else if r.Rejoins > 0 {
		ls.add("Rejoins", fmt.Sprintf("%s at %s/s", whole(r.Rejoins), Figure(float64(r.Rejoins)/r.Seconds)))
	}
	if r.Published > 0 {
		ls.add("Published", fmt.Sprintf("%s events in %s s", whole(r.Published), Figure(r.Seconds)))
	}
	if r.Published+r.Deliveries > 0 {
		ls.add("Delivered", fmt.Sprintf("%s at %s/s, %s MB/s", whole(r.Deliveries), Figure(r.DeliveriesPerSecond), Figure(r.BytesPerSecond/1e6)))
	}
	ls.addDelays(r.Latency, r.Fairness)
	ls.addCommands(r.Commands)
	ls.add("Sequences", r.Faults.String())
	ls.add("Refusals", r.Refusals.String())
	ls.add("Closes", r.Closes.String())
	if h := r.Hostile; h != nil {
		ls.add("Hostile", fmt.Sprintf("%s more clients opened %s sockets", whole(h.Clients), whole(h.Joins)))
		ls.add("Their refusals", h.Refusals.String())
		ls.add("Their closes", h.Closes.String())
	}
	if s := r.Server; s != nil {
		text := fmt.Sprintf("%.0f%% of a core, %s MiB resident", 100*s.Cores, Figure(s.ResidentBytes/(1<<20)))
		if s.BytesPerSocket > 0 {
			text += ", " + Figure(s.BytesPerSocket/1024) + " KiB added per socket"
		}
		if s.MicrosPerDelivery > 0 {
			text += ", " + Figure(s.MicrosPerDelivery) + " µs per delivery"
		}
		ls.add("Server", text)
	}
	g := r.Generator
	ls.add("Generator", fmt.Sprintf("%.0f%% of a core (it may use %d), p99 lag %v publishing and %v reading", 100*g.CPU*float64(g.Cores), g.Cores, g.PublishLag, g.ReadLag))
	return ls
}

// lines leaves out the counts that are zero, since the run's own lines show those.
func (g *GroupResult) lines() (ls lines) {
	ls.add("Clients", g.group.String())
	ls.add("Delivered", fmt.Sprintf("%s at %s/s", whole(g.Deliveries), Figure(g.DeliveriesPerSecond)))
	ls.addDelays(g.Latency, g.Fairness)
	ls.addCommands(g.Commands)
	if g.Rejoins > 0 {
		ls.add("Rejoins", whole(g.Rejoins))
	}
	if g.Faults != (Faults{}) {
		ls.add("Sequences", g.Faults.String())
	}
	if len(g.Refusals) > 0 {
		ls.add("Refusals", g.Refusals.String())
	}
	if len(g.Closes) > 0 {
		ls.add("Closes", g.Closes.String())
	}
	return ls
}

const bottleneckNote = "The generator was the bottleneck, so the server may be faster than this. Give the generator cores of its own, or run several."

// WriteSummary writes the result for a terminal.
func (r *Result) WriteSummary(w io.Writer) error {
	var text strings.Builder
	for _, g := range r.Groups {
		text.WriteString(printable(g.Name) + "\n")
		g.lines().write(&text, "  ")
		text.WriteString("\n")
	}
	r.lines().write(&text, "")
	if r.Generator.Bottleneck {
		text.WriteString("\n" + bottleneckNote + "\n")
	}
	if caveat := r.Caveat(); caveat != "" {
		text.WriteString("\n" + caveat + "\n")
	}
	text.WriteString("\n" + r.Verdict.Label() + "\n")
	_, err := io.WriteString(w, text.String())
	return err
}
