package budget

import (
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
	if r.Metered() {
		answer.RateLimit = new(r.Status)
	}
	if !r.Refused() {
		return nil
	}
	refusal := frames.Errorf(frames.RateLimit, "%s", r.explain()).RetryAfter(r.RetryAfter)
	refusal.Budget = answer.RateLimit
	return refusal
}

// Headers sets both families of rate-limit headers, and returns the 429 to send if the charge was refused.
func (r Result) Headers(h http.Header, now time.Time, tier *policy.Tier) *frames.Refusal {
	if !r.Metered() {
		return nil
	}
	fillSeconds := math.Ceil(float64(r.Capacity)*60/r.RefillPerMinute - 1e-3)
	h.Set("X-RateLimit-Limit", strconv.Itoa(r.Capacity))
	h.Set("X-RateLimit-Remaining", strconv.Itoa(r.Remaining))
	h.Set("RateLimit-Policy", fmt.Sprintf("%q;q=%d;w=%d", r.Bucket, r.Capacity, max(int(fillSeconds), 1)))
	h.Set("RateLimit", fmt.Sprintf("%q;r=%d;t=%d", r.Bucket, r.Remaining, (r.FullAfterMS+999)/1000))
	if !r.Refused() {
		return nil
	}
	h.Set("X-RateLimit-Reset", strconv.FormatInt(now.Add(r.RetryAfter+time.Second-1).Unix(), 10))
	refusal := frames.Refuse(http.StatusTooManyRequests, frames.HTTPRateLimit, r.explain())
	refusal.RetryAfter, refusal.Bucket = r.RetryAfter, r.Bucket
	if tier != nil {
		refusal.Tier = tier.Name
	}
	return refusal
}

// explain is the same for every refusal by one budget, so that the refusal log counts them as one.
func (r Result) explain() string {
	return fmt.Sprintf("the %s budget of %d has too little left", r.Bucket, r.Capacity)
}
