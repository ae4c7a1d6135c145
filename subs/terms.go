package subs

import (
	"strconv"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// chooseTerms reads how a subscribe wants its streams, but for their cursors. A field that the channel has no use for is ignored.
func chooseTerms(request frames.Request, channel policy.Channel) (terms fanout.Terms, refusal *frames.Error) {
	terms.Labelled = channel.Scope == policy.PerAccount && request.Account.Given()
	if channel.Kind == policy.Events && request.Last.Given() {
		last, valid := request.Last.Get()
		if !valid {
			return terms, frames.Errorf(frames.InvalidFrame, "last is a whole number of events")
		}
		terms.Last = int(min(last, 1<<30))
	}
	depth, refusal := fromMenu(request, "depth", request.Depth, channel.Depths, func(depth int) int64 { return int64(depth) })
	if refusal != nil {
		return terms, refusal
	}
	interval, refusal := fromMenu(request, "interval_ms", request.IntervalMS, channel.Intervals, time.Duration.Milliseconds)
	terms.View = frames.View{Depth: int(depth), IntervalMS: interval}
	return terms, refusal
}

func fromMenu[Choice any](request frames.Request, name string, field frames.Whole, menu []Choice, number func(Choice) int64) (int64, *frames.Error) {
	if len(menu) == 0 || !field.Given() {
		return 0, nil
	}
	asked, valid := field.Get()
	var choices []string
	for _, choice := range menu {
		if valid && number(choice) == int64(asked) {
			return number(choice), nil
		}
		choices = append(choices, strconv.FormatInt(number(choice), 10))
	}
	return 0, frames.Errorf(frames.InvalidView, "on %s, %s is one of the numbers %s", request.Channel, name, strings.Join(choices, ", "))
}
