//go:build unix

package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/bus"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

func TestARollingRestartInLameDuckModeCostsNoEvent(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 3)
	urls := cluster.URLs()
	brokers := []broker{startReplica(t, urls), startReplica(t, urls), brokerOf(serve(t, "--nats", strings.Join(urls, ",")).Ready())}

	// The publisher must leave a lame duck as carefully as the brokers do, or the loss would be its own.
	deployment, err := bus.New(config.NATS{URLs: urls}, zerolog.Nop())
	must(t, err)
	publisher := deployment.Connect("publisher", bus.ConnOptions{})
	defer publisher.Close()

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var sent atomic.Uint64
	received := make([]atomic.Uint64, len(brokers))
	for i, b := range brokers {
		s := b.openSubscribed(fmt.Sprint("reader", i))
		context.AfterFunc(ctx, s.Drop)
		running.Go(func() {
			for f, err := s.Receive(); err == nil; f, err = s.Receive() {
				if want := received[i].Add(1); f.Op != "event" || f.Seq != want {
					t.Errorf("broker %d sent %s, want event %d", i, f.Text, want)
					return
				}
			}
		})
	}
	running.Go(func() {
		for sleep(ctx, 2*time.Millisecond) {
			seq := fmt.Sprint(sent.Add(1))
			if err := publisher.PublishMsg(&nats.Msg{Subject: "md.trades.A", Header: nats.Header{"Wsbroker-Seq": {seq}}, Data: []byte(seq)}); err != nil {
				t.Error(err)
				return
			}
		}
	})
	catchUp := func() {
		goal := sent.Load() + 100
		for i := range received {
			brokertest.Eventually(t, "events", func() bool { return received[i].Load() >= goal || t.Failed() })
		}
	}
	for node := range urls {
		catchUp()
		cluster.LameDuck(node)
		cluster.Restart(node)
		cluster.AwaitHealthy()
	}
	catchUp()
	t.Logf("%d events", sent.Load())

	for _, b := range brokers {
		s := b.open("latecomer")
		s.Resume("trades", "A", received[0].Load()-50)
		s.Expect("event")
	}
}
