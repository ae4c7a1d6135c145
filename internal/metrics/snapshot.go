package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// A Snapshot is the figures that the console draws. Counts run from the start of the process.
type Snapshot struct {
	Sockets        float64            `json:"sockets"`
	SocketsMax     float64            `json:"sockets_max"`
	StalledSockets float64            `json:"stalled_sockets"`
	Subscriptions  float64            `json:"subscriptions"`
	FeedMessages   float64            `json:"feed_messages"`
	Deliveries     float64            `json:"deliveries"`
	Refusals       map[string]float64 `json:"refusals"`
	Gaps           map[string]float64 `json:"gaps"`
	Lag            Distribution       `json:"lag"`
}

// A Distribution is a histogram's state.
type Distribution struct {
	Count   uint64   `json:"count"`
	Buckets []Bucket `json:"buckets"`
}

// A Bucket counts the observations of at most so many seconds.
type Bucket struct {
	Seconds float64 `json:"seconds"`
	Count   uint64  `json:"count"`
}

// Snapshot reads the instruments themselves: gathering the registry would also count every descriptor.
func (m *Metrics) Snapshot() Snapshot {
	lag := read(m.DeliveryLag).GetHistogram()
	s := Snapshot{
		Sockets:        read(m.Sockets).GetGauge().GetValue(),
		SocketsMax:     read(m.SocketsMax).GetGauge().GetValue(),
		StalledSockets: read(m.Stalled).GetGauge().GetValue(),
		Subscriptions:  read(m.Subscriptions).GetGauge().GetValue(),
		FeedMessages:   read(m.FeedMessages).GetCounter().GetValue(),
		Deliveries:     read(m.Deliveries).GetCounter().GetValue(),
		Refusals:       byLabel(m.Refusals),
		Gaps:           byLabel(m.Gaps),
		Lag:            Distribution{Count: lag.GetSampleCount()},
	}
	for _, bucket := range lag.GetBucket() {
		s.Lag.Buckets = append(s.Lag.Buckets, Bucket{bucket.GetUpperBound(), bucket.GetCumulativeCount()})
	}
	return s
}

// Sum adds up the snapshots of several processes.
func Sum(snapshots []Snapshot) Snapshot {
	sum := Snapshot{Refusals: make(map[string]float64), Gaps: make(map[string]float64)}
	for _, s := range snapshots {
		sum.Sockets += s.Sockets
		sum.SocketsMax += s.SocketsMax
		sum.StalledSockets += s.StalledSockets
		sum.Subscriptions += s.Subscriptions
		sum.FeedMessages += s.FeedMessages
		sum.Deliveries += s.Deliveries
		for reason, count := range s.Refusals {
			sum.Refusals[reason] += count
		}
		for reason, count := range s.Gaps {
			sum.Gaps[reason] += count
		}
		sum.Lag.Count += s.Lag.Count
		for i, bucket := range s.Lag.Buckets {
			if i == len(sum.Lag.Buckets) {
				sum.Lag.Buckets = append(sum.Lag.Buckets, Bucket{Seconds: bucket.Seconds})
			}
			sum.Lag.Buckets[i].Count += bucket.Count
		}
	}
	return sum
}

func read(metric prometheus.Metric) *dto.Metric {
	sample := &dto.Metric{}
	_ = metric.Write(sample) // the library's own instruments never fail
	return sample
}

func byLabel(vec *prometheus.CounterVec) map[string]float64 {
	counters := make(chan prometheus.Metric)
	go func() {
		vec.Collect(counters)
		close(counters)
	}()
	counts := make(map[string]float64)
	for counter := range counters {
		sample := read(counter)
		counts[sample.GetLabel()[0].GetValue()] = sample.GetCounter().GetValue()
	}
	return counts
}
