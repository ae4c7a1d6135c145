package conn

import (
	"context"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// maxDrainStep is the longest wait between two closes, so that a few sockets do not take the whole period.
const maxDrainStep = 10 * time.Millisecond

// Draining reports whether Drain has been called.
func (e *Edge) Draining() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.draining
}

// Drain refuses upgrades, and closes the sockets evenly over the drain period
// so that they do not all reconnect at once. It returns when the last has gone.
// When ctx ends, it drops those that remain. It must be called once.
func (e *Edge) Drain(ctx context.Context) {
	e.mu.Lock()
	if e.draining = true; e.descriptors == 0 {
		close(e.drained)
	}
	e.mu.Unlock()
	e.parts.Metrics.Draining.Set(1)

	sockets, began := e.allSockets(), time.Now()
	step := min(maxDrainStep, e.Settings().Sockets.DrainPeriod/time.Duration(max(1, len(sockets))))
	for i, s := range sockets {
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(began.Add(time.Duration(i) * step))):
		}
		s.close(frames.CloseDraining)
	}
	select {
	case <-e.drained:
	case <-ctx.Done():
		for _, s := range sockets {
			s.hangUp()
		}
	}
}
