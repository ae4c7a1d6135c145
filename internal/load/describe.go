package load

import (
	"fmt"
	"strconv"
	"strings"
)

// printable escapes what a terminal would act on.
func printable(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return whole(n) + " " + noun
}

func (s Scenario) String() string {
	if s.File != nil {
		return printable(s.Name) + ": " + s.File.String()
	}
	return s.Name + ": " + s.Shape.String()
}

// Describe says what a run would do, a line for each feed and each group.
func (s Scenario) Describe() string {
	var ls lines
	t := s.Traffic()
	for _, feed := range t.Feeds {
		feed.Rate *= Rate(s.Plan.Rate / t.Rate())
		ls.add("Feed", feed.String())
	}
	for _, group := range t.Groups {
		ls.add("Group", strings.TrimPrefix(printable(group.Name)+": ", ": ")+group.String())
	}
	if t.Backend != nil {
		ls.add("Backend", "answers after "+t.Backend.Delay.String())
	}
	ls.add("Lasts", s.Plan.Duration.String())
	var text strings.Builder
	ls.write(&text, "")
	return text.String()
}

func (t *Traffic) String() string {
	feed := "on the venue's own streams"
	if len(t.Feeds) > 0 {
		feed = "with a feed on " + counted(len(t.Feeds), "channel")
	}
	return counted(t.Clients(), "socket") + " in " + counted(len(t.Groups), "group") + ", " + feed
}

func (f Feed) String() string {
	parts := []string{fmt.Sprintf("%s: %v of %v bytes", strings.TrimSpace(f.Channel+" "+f.Period), f.Rate, f.Size)}
	if f.Markets > 0 {
		parts[0] += " over " + counted(f.Markets, "market")
	}
	if f.Entries > 0 {
		parts = append(parts, fmt.Sprintf("each a %s of about %s entries", f.Kind, whole(f.Entries)))
	}
	if f.Skew > 0 {
		parts = append(parts, "skew "+f.Skew.String())
	}
	if b := f.Burst; b.Every > 0 {
		parts = append(parts, fmt.Sprintf("%v× for %v in every %v", b.Times, b.For, b.Every))
	}
	return strings.Join(parts, ", ")
}

func (g *Group) String() string {
	parts := []string{counted(g.Clients, "client")}
	if g.Tier != "" {
		parts[0] += " on " + printable(g.Tier)
	}
	for _, s := range g.Subscribe {
		parts = append(parts, s.String())
	}
	for _, c := range g.Commands {
		parts = append(parts, fmt.Sprintf("%s at %v each", c.Method, c.Rate))
	}
	if g.Churn > 0 {
		parts = append(parts, fmt.Sprintf("%v reconnect", g.Churn))
	}
	if g.slow() {
		parts = append(parts, fmt.Sprintf("each reads %v a second", g.ReadRate))
	}
	return strings.Join(parts, "; ")
}

func (s Subscription) String() string {
	text := s.Channel
	if s.Period != "" {
		text += " " + printable(s.Period)
	}
	switch {
	case s.Markets == everyMarket:
		text += " of every market"
	case len(s.From) == s.count():
		text += " of " + counted(s.count(), "live market")
	case len(s.From) > 0:
		text += fmt.Sprintf(" of %s among %s", whole(s.count()), counted(len(s.From), "live market"))
	case s.Markets > 0:
		text += " of " + counted(s.count(), "market")
	}
	if s.Depth > 0 {
		text += ", depth " + whole(s.Depth)
	}
	if s.Interval > 0 {
		text += ", every " + s.Interval.String()
	}
	return text
}
