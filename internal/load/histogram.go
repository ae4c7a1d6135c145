package load

import (
	"math"
	"math/bits"
	"time"
)

const precisionBits = 6

// A histogram counts delays in buckets that are at most 1.6% wide.
type histogram [(33 - precisionBits) << precisionBits]uint64

func bucketOf(delay micros) int {
	shift := max(bits.Len32(uint32(delay))-precisionBits-1, 0)
	return shift<<precisionBits + int(delay>>shift)
}

// ceilingOf is the longest delay in a bucket, so that no quantile flatters the server.
func ceilingOf(bucket int) time.Duration {
	shift := max(bucket>>precisionBits-1, 0)
	return time.Duration((int64(bucket-shift<<precisionBits)+1)<<shift-1) * time.Microsecond
}

func (h *histogram) record(delay micros, times uint64) { h[bucketOf(delay)] += times }

func (h *histogram) add(other *histogram) {
	for i, n := range other {
		h[i] += n
	}
}

func (h *histogram) count() (n uint64) {
	for _, inBucket := range h {
		n += inBucket
	}
	return n
}

// over counts the delays that are certainly longer than limit.
func (h *histogram) over(limit time.Duration) (n uint64) {
	for _, inBucket := range h[bucketOf(micros(min(limit.Microseconds(), math.MaxUint32)))+1:] {
		n += inBucket
	}
	return n
}

func (h *histogram) quantile(q float64) Millis {
	rank := uint64(math.Ceil(q * float64(h.count())))
	var seen uint64
	for bucket, n := range h {
		if seen += n; n > 0 && seen >= rank {
			return millis(ceilingOf(bucket))
		}
	}
	return 0
}

func (h *histogram) latency() Latency {
	return Latency{h.quantile(0.5), h.quantile(0.9), h.quantile(0.99), h.quantile(0.999), h.quantile(1)}
}
