package edge

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestChurnReturnsEverythingToBaseline(t *testing.T) {
	b := brokertest.Start(t, brokertest.Roomy)
	b.Settle()
	descriptors, goroutines := b.Metric("process_open_fds"), runtime.NumGoroutine()
	var clients sync.WaitGroup
	for worker := range 25 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(7, uint64(worker)))
			for range 20 {
				s, _ := b.Dial(b.Token(fmt.Sprint("user", random.IntN(8)), ""), nil)
				if s == nil {
					continue
				}
				for range random.IntN(12) {
					first := random.IntN(60)
					s.Send(brokertest.Request([]string{"subscribe", "subscribe", "unsubscribe"}[random.IntN(3)], "trades", "", markets(first, first+random.IntN(15))))
					b.Publish(fmt.Sprint("md.trades.M", first), "1")
				}
				if random.IntN(2) == 0 {
					_ = s.Close(websocket.StatusNormalClosure, "")
				}
				s.Drop()
			}
		})
	}
	clients.Wait()

	b.AwaitMetric(sockets, 0)
	b.AwaitMetric(subscriptions, 0)
	brokertest.Eventually(t, "the baseline", func() bool {
		return runtime.NumGoroutine() <= goroutines && b.Metric("process_open_fds") <= descriptors+1
	})
	for user := range 8 {
		subscribeAll(b.Connect(fmt.Sprint("user", user), ""), 50)
	}
}
