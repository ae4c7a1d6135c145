package load

import (
	"context"
	"errors"
	"math"
)

// A Step is one rate that a search tried.
type Step struct {
	Rate float64 `json:"events_per_second"`
	// Offered is the deliveries a second that the rate asks for.
	Offered    float64  `json:"offered_deliveries_per_second"`
	P99        Millis   `json:"p99_ms"`
	Failures   []string `json:"failures"`
	Bottleneck bool     `json:"generator_bottleneck"`
}

const (
	// A search ends when a rate that failed is within this factor of one that passed.
	searchPrecision = 1.06
	maxSearchSteps  = 16
)

// Search finds the highest rate at which plan passes, starting from plan.Rate, and returns that run.
// It moves by the factor stride, in ever longer steps, until it has passed and failed; then it bisects.
// Each step goes to tried. The result's Generator.Bottleneck says what limited the lowest rate that failed.
func (f *Fleet) Search(ctx context.Context, plan Plan, stride float64, tried func(Step)) (*Result, error) {
	if plan.MaxP99 == 0 || plan.Rate == 0 {
		return nil, errors.New("a search needs --max-p99 and a --rate to start from")
	}
	plan.GiveUp = true
	// Buffers grow and compilers warm up in a first run, which is not judged on speed.
	warmUp := Plan{Rate: plan.Rate / 2, Duration: plan.Duration / 4, MaxP99: plan.MaxP99, GiveUp: true}
	if result, err := f.Run(ctx, warmUp); err != nil || f.broken(result) {
		return result, err
	}
	return f.search(ctx, plan.Rate, stride, tried, func(rate float64) (*Result, error) {
		plan.Rate = rate
		return f.Run(ctx, plan)
	})
}

// broken reports a fault that no overload excuses.
func (f *Fleet) broken(r *Result) bool {
	return r.Faults.Duplicates+r.Faults.Malformed+r.Faults.WrongBooks > 0 || r.Faults.SilentGaps > 0 && !f.target.Lossy
}

func (f *Fleet) search(ctx context.Context, rate, stride float64, tried func(Step), run func(rate float64) (*Result, error)) (*Result, error) {
	var passed, failed *Result
	var steps []Step
	for range maxSearchSteps {
		result, err := run(rate)
		if ctx.Err() != nil && passed != nil {
			break
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		steps = append(steps, Step{rate, rate * f.fanout, result.Latency.P99, result.Failures, result.Generator.Bottleneck})
		tried(steps[len(steps)-1])
		if f.broken(result) {
			result.Search = steps
			return result, nil
		}
		if result.Passed() {
			passed = result
		} else {
			failed = result
		}
		switch {
		case failed == nil:
			rate = min(rate*stride, maxRate)
		case passed == nil:
			rate /= stride
		default:
			rate = math.Sqrt(passed.Rate * failed.Rate)
		}
		if passed != nil && failed != nil && failed.Rate <= passed.Rate*searchPrecision || rate*result.Seconds < 1 {
			break
		}
		stride = min(math.Pow(stride, 1.5), 2)
	}
	if passed == nil {
		failed.Search = steps
		return failed, nil
	}
	passed.Search = steps
	if failed != nil {
		passed.Generator.Bottleneck = failed.Generator.Bottleneck
	}
	return passed, nil
}
