package sessions

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func liveBytes() float64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// BenchmarkIdleSocket reports the live memory of a socket with its own account and one subscription.
// The clients share the process, so it is what the broker frees when it drops the sockets.
func BenchmarkIdleSocket(b *testing.B) {
	for _, variant := range []struct{ name, channel, token string }{
		{"plain", "", ""},
		{"entitled", ", requires: data, tiers: [Pro]", `,"permissions":["data","trade"]`},
	} {
		b.Run(variant.name, func(b *testing.B) {
			broker := brokertest.Start(b, roomy("close_timeout: 10ms")+"channels: {paid: {scope: market"+variant.channel+"}}")
			sockets := 0
			for b.Loop() {
				sockets++
				r, _ := broker.DialRaw(brokertest.Handshake(mint(broker, fmt.Sprintf(`"account":"trader%d"%s`, sockets, variant.token))))
				r.Send(brokertest.Masked(brokertest.Text, `{"op":"subscribe","channel":"paid","market":"A"}`))
				equal(b, r.Next().Op, "subscribed")
			}
			before := liveBytes()
			broker.Reload(roomy("close_timeout: 10ms, drain_period: 1ms"))
			broker.Drain(b.Context())
			b.ReportMetric((before-liveBytes())/float64(sockets), "B/socket")
			b.ReportMetric(0, "ns/op")
		})
	}
}
