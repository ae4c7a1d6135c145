package budget

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// Annotate adds the rate_limit object to a frame's answer, and returns the error to send if the charge was refused.
func (r Result) Annotate(answer *frames.Answer) *frames.Error {
	if r.Refused() && r.budget.Holds != "" {
		return frames.Errorf(frames.CapacityExceeded, "%s", r.explain()).In(string(r.budget.Scope))
	}
	if r.Metered() {
		answer.RateLimit = new(r.Status)
	}
	if !r.Refused() {
		return nil
	}
	refusal := frames.Errorf(frames.RateLimit, "%s", r.explain())
	if !r.oversize {
		refusal = refusal.RetryAfter(r.RetryAfter)
	}
	refusal.Budget = answer.RateLimit
	return refusal
}

// Headers sets both families of rate-limit headers, and returns the 429 to send if the charge was refused.
func (r Result) Headers(h http.Header, now time.Time, tier *policy.Tier) *frames.Refusal {
	if r.Metered() {
		r.setHeaders(h, now)
	}
	if !r.Refused() {
		return nil
	}
	refusal := frames.Refuse(http.StatusTooManyRequests, frames.HTTPRateLimit, r.explain())
	refusal.RetryAfter = r.RetryAfter
	if r.Metered() {
		refusal.Bucket = r.Bucket
	}
	if tier != nil {
		refusal.Tier = tier.Name
	}
	return refusal
}

func (r Result) setHeaders(h http.Header, now time.Time) {
	style, remaining := r.budget.Answers, r.Remaining
	if r.Refused() && style.ZeroOnRefusal {
		remaining = 0
	}
	h.Set("X-RateLimit-Limit", strconv.Itoa(r.Capacity))
	h.Set("X-RateLimit-Remaining", strconv.Itoa(remaining))
	if r.budget.Holds != "" {
		return // The others speak of time.
	}
	fillSeconds := math.Ceil(float64(r.Capacity)*60/r.RefillPerMinute - 1e-3)
	h.Set("RateLimit-Policy", fmt.Sprintf("%q;q=%d;w=%d", r.Bucket, r.Capacity, max(int(fillSeconds), 1)))
	h.Set("RateLimit", fmt.Sprintf("%q;r=%d;t=%d", r.Bucket, r.Remaining, r.secondsUntilFull()))
	if r.Refused() != style.ResetOnSuccess {
		reset := time.Unix(0, r.fullAt)
		if r.Refused() {
			reset = now.Add(r.RetryAfter)
		}
		h.Set("X-RateLimit-Reset", strconv.FormatInt(reset.Add(time.Second-1).Unix(), 10))
	}
}

// secondsUntilFull is 0 only for a budget that is full.
func (r Result) secondsUntilFull() int64 {
	if r.budget.Answers.NearestSecond && r.FullAfterMS >= 1000 {
		return (r.FullAfterMS + 500) / 1000
	}
	return (r.FullAfterMS + 999) / 1000
}

// DescribeFreeCall sets the headers of an account's call that cost nothing, if the policy gives it any.
func (m *Meter) DescribeFreeCall(h http.Header, now time.Time, caller *Caller) {
	if !caller.Policy.Answers.OnFreeCalls || caller.Account == "" {
		return
	}
	draws := caller.plan(new([policy.MaxBudgets]draw), caller.Policy.Request("*"), 0)
	m.table.close(nil, m.table.open(draws, now.UnixNano()))
	if result := tightest(draws); result.Metered() {
		result.setHeaders(h, now)
	}
}

// WriteForGateway sends the refusal that Headers returned, with the fields that the venue's own clients read.
func (r Result) WriteForGateway(w http.ResponseWriter, refusal *frames.Refusal) {
	extra, problem := r.budget.Answers.RefusalFields, r.budget.ProblemType
	if len(extra) == 0 && problem == "" {
		refusal.Write(w)
		return
	}
	retryAfter := int((r.RetryAfter + time.Second - 1) / time.Second)
	var body map[string]json.RawMessage
	_ = json.Unmarshal(encode(refusal), &body) // It is an object.
	w.Header().Set("Content-Type", "application/json")
	if problem != "" {
		w.Header().Set("Content-Type", "application/problem+json")
		body["type"], body["title"] = encode(problem), encode(http.StatusText(refusal.Status))
		body["status"], body["detail"] = encode(refusal.Status), encode(refusal.Message)
	}
	for name, value := range extra {
		switch value {
		case policy.LimitVariable:
			body[name] = encode(r.Capacity)
		case policy.RetryAfterVariable:
			body[name] = encode(retryAfter)
		default:
			body[name] = encode(value)
		}
	}
	w.Header().Set("Retry-After", strconv.Itoa(retryAfter))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(refusal.Status)
	_ = json.NewEncoder(w).Encode(body) // A gateway that has gone needs no answer.
}

func encode[T string | int | *frames.Refusal](value T) json.RawMessage {
	text, _ := json.Marshal(value) // None of these types can fail.
	return text
}

// explain is the same for every like refusal by one budget, so that the refusal log counts them as one.
func (r Result) explain() string {
	switch {
	case !r.Metered():
		return "too many requests"
	case r.budget.Holds != "":
		return fmt.Sprintf("the %s budget allows %d %s at once", r.Bucket, r.Capacity, r.budget.Holds)
	case r.oversize:
		return fmt.Sprintf("this weighs more than the whole %s budget of %d, so waiting will not help: split it", r.Bucket, r.Capacity)
	}
	return fmt.Sprintf("the %s budget of %d has too little left", r.Bucket, r.Capacity)
}
