package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Answers is how a venue's HTTP answers tell of its budgets, where venues differ.
type Answers struct {
	// ResetOnSuccess moves X-RateLimit-Reset from refusals to successes.
	ResetOnSuccess bool `yaml:"reset_on_success,omitempty"`
	// ZeroOnRefusal makes X-RateLimit-Remaining 0 on a refusal, though a lighter call might fit.
	ZeroOnRefusal bool `yaml:"zero_on_refusal,omitempty"`
	// OnFreeCalls gives an account's free calls the headers of the budgets that "*" charges.
	OnFreeCalls bool `yaml:"on_free_calls,omitempty"`
	// NearestSecond rounds the t of the RateLimit header to the nearest second, where it is otherwise rounded up.
	NearestSecond bool `yaml:"nearest_second,omitempty"`
	// RefusalFields are added to the body that a gateway relays. Each is text, or one of the variables below.
	RefusalFields map[string]string `yaml:"refusal_fields,omitempty"`
}

// The variables of Answers.RefusalFields.
const (
	LimitVariable      = "$limit"
	RetryAfterVariable = "$retry_after"
)

func (a *Answers) check(ps *Problems) {
	for _, name := range sorted(a.RefusalFields) {
		value, path := a.RefusalFields[name], "answers.refusal_fields."+name
		ps.Require(ValidWord(name), path, "bad name: %s", WordRule)
		ps.Require(!strings.HasPrefix(value, "$") || value == LimitVariable || value == RetryAfterVariable, path,
			"got %q: want text, %s or %s", value, LimitVariable, RetryAfterVariable)
	}
}

// Report says which answers show what is left of a budget.
type Report string

// The choices of Report.
const (
	ReportAlways   Report = "always"
	ReportRefusals Report = "refusals"
	ReportNever    Report = "never"
)

func (b *Budget) compileReport(ps *Problems, path string) {
	b.Report = lower(b.Report)
	ps.Require(slices.Contains([]Report{ReportAlways, ReportRefusals, ReportNever}, cmp.Or(b.Report, ReportAlways)), path+".report", "want always, refusals or never")
}

// ShownOnSuccess reports whether the answer to a call that passed may describe the budget.
func (b *Budget) ShownOnSuccess() bool {
	return b.Holds == "" && (b.Report == "" || b.Report == ReportAlways)
}
