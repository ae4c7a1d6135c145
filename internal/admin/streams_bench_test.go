package admin_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

// BenchmarkStreams times a search of a million streams, and compares the p99 of deliveries during it with their p99 without it.
func BenchmarkStreams(b *testing.B) {
	const count = 1_000_000
	broker := brokertest.Start(b, "history: {streams: 1100000, bytes: 2GiB}")
	for i := range count {
		if broker.Publish(fmt.Sprint("md.trades.m-", i), "1"); (i+1)%50_000 == 0 {
			broker.Settle()
		}
	}
	brokertest.Eventually(b, "every stream", func() bool { return broker.Metric("wsbroker_streams") >= count })
	s := broker.Connect("alice", "")
	s.Subscribe("trades", "timed")
	deliverUntil := func(done <-chan time.Time) (delays []time.Duration) {
		for tick := time.Tick(time.Millisecond); ; {
			select {
			case <-done:
				return delays
			case <-tick:
				sent := time.Now()
				broker.Publish("md.trades.timed", "1")
				s.Expect("event")
				delays = append(delays, time.Since(sent))
			}
		}
	}

	var calm, during []time.Duration
	var slowest time.Duration
	for b.Loop() {
		started, answered := time.Now(), make(chan time.Time)
		go func() {
			broker.MustAdmin(http.MethodGet, "/admin/streams?market=M-9", "")
			close(answered)
		}()
		during = append(during, deliverUntil(answered)...)
		took := time.Since(started)
		slowest = max(slowest, took)
		calm = append(calm, deliverUntil(time.After(took))...)
	}
	p99 := func(delays []time.Duration) float64 {
		slices.Sort(delays)
		return delays[len(delays)*99/100].Seconds()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-answer-ms")
	b.ReportMetric(p99(calm)*1e6, "calm-p99-µs")
	b.ReportMetric(p99(during)/p99(calm), "p99-during/calm")
}
