package broker

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wsbroker/wsbroker/internal/ledger"
)

// timedLedger measures the calls that a client waits for.
type timedLedger struct {
	ledger.Ledger
	latency *prometheus.HistogramVec
}

func (l timedLedger) Spend(ctx context.Context, ticket ledger.Ticket) error {
	defer prometheus.NewTimer(l.latency.WithLabelValues("spend")).ObserveDuration()
	return l.Ledger.Spend(ctx, ticket)
}

func (l timedLedger) Seat(ctx context.Context, claim ledger.Claim) (ledger.Seat, error) {
	defer prometheus.NewTimer(l.latency.WithLabelValues("seat")).ObserveDuration()
	seat, err := l.Ledger.Seat(ctx, claim)
	if err != nil {
		return nil, err
	}
	return timedSeat{seat, l.latency}, nil
}

type timedSeat struct {
	ledger.Seat
	latency *prometheus.HistogramVec
}

func (s timedSeat) Reserve(ctx context.Context, n, limit int) error {
	defer prometheus.NewTimer(s.latency.WithLabelValues("reserve")).ObserveDuration()
	return s.Seat.Reserve(ctx, n, limit)
}
