package load

import (
	"fmt"
	"slices"
)

// Fairness compares the tenth of the sockets with the lowest mean delay and the tenth with the highest.
type Fairness struct {
	Luckiest   Millis  `json:"luckiest_tenth_mean_ms"`
	Unluckiest Millis  `json:"unluckiest_tenth_mean_ms"`
	Ratio      float64 `json:"ratio"`
}

func (f *Fairness) String() string {
	return fmt.Sprintf("%s×: a mean delay of %v for the unluckiest tenth of sockets, and %v for the luckiest", Figure(f.Ratio), f.Unluckiest, f.Luckiest)
}

// A delaySum adds up the delays of one client's deliveries, in microseconds.
type delaySum struct{ total, count uint64 }

// fairnessOf returns nil if fewer than ten of the clients had a delivery.
func fairnessOf(clients []delaySum) *Fairness {
	var means []float64
	for _, c := range clients {
		if c.count > 0 {
			means = append(means, float64(c.total)/float64(c.count))
		}
	}
	tenth := len(means) / 10
	if tenth == 0 {
		return nil
	}
	slices.Sort(means)
	var low, high float64
	for i := range tenth {
		low += means[i] / float64(tenth)
		high += means[len(means)-1-i] / float64(tenth)
	}
	return &Fairness{Luckiest: Millis(low / 1000), Unluckiest: Millis(high / 1000), Ratio: max(high, 1) / max(low, 1)}
}

// takeDelays returns each client's delays since it was last called.
func (f *Fleet) takeDelays() (delays []delaySum) {
	f.each(func(c *Client) bool {
		delays, c.delay = append(delays, c.delay), delaySum{}
		return true
	})
	return delays
}
