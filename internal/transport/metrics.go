package transport

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wsbroker/wsbroker/internal/metrics"
)

func (t *Transport) register(m *metrics.Metrics) {
	t.memory.stalledGauge = m.Stalled
	factory := promauto.With(m.Registry)
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "wsbroker_transport_info", Help: "Always 1. The label says how sockets are read and written.",
		ConstLabels: prometheus.Labels{"transport": string(t.mode)},
	}).Set(1)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wsbroker_queue_bytes", Help: "Memory that stalled sockets' queues keep alive, beyond each socket's allowance.",
	}, func() float64 { return float64(t.memory.used.Load()) })
}
