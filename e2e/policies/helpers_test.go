// Package policies tests budgets and commands over real sockets and a real NATS.
//
// The clock is real, so a test that counts exactly slows a budget's refill to
// almost nothing, and keeps its capacity and weights. Refills are tested on a
// fake clock, in internal/budget.
package policies

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/brokertest"
)

// slowed is config that leaves some buckets almost no refill.
func slowed(budgets ...string) string {
	return "budgets: {" + strings.Join(budgets, ": {refill: 1/h}, ") + ": {refill: 1/h}}\n"
}

// awaitRoomIn waits, if it must, until a test has time to finish within one fixed window.
func awaitRoomIn(window time.Duration) {
	if left := time.Until(time.Now().Truncate(window).Add(window)); left < 5*time.Second {
		time.Sleep(left)
	}
}

// left returns a frame's rate_limit as "read 29/30", or "free".
func left(t *testing.T, frame brokertest.Frame) string {
	t.Helper()
	status := brokertest.Decode[frames.Answer](t, frame.Text).RateLimit
	if status == nil {
		return "free"
	}
	return fmt.Sprintf("%s %d/%d", status.Bucket, status.Remaining, status.Capacity)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %s in %s", part, text)
		}
	}
}

func subscribeTo(channel string, count int) string {
	var markets []string
	for i := range count {
		markets = append(markets, fmt.Sprint("M", i))
	}
	list, _ := json.Marshal(markets)
	return fmt.Sprintf(`{"op":"subscribe","channel":%q,"markets":%s}`, channel, list)
}

func lastOf(s *brokertest.Socket, n int, op string) (last brokertest.Frame) {
	for range n {
		last = s.Expect(op)
	}
	return last
}

func request(id int, method, params string) string {
	return fmt.Sprintf(`{"op":"request","id":%d,"method":%q,"params":%s}`, id, method, params)
}

func charge(b *brokertest.Broker, fields string) brokertest.Response {
	b.T.Helper()
	return b.Admin(http.MethodPost, "/admin/charge", "{"+fields+"}")
}

func serve(b *brokertest.Broker, subject string, handle nats.MsgHandler) {
	b.T.Helper()
	if _, err := b.NATS().Subscribe(subject, handle); err != nil || b.NATS().Flush() != nil {
		b.T.Fatalf("could not serve %s: %v", subject, err)
	}
}

func echo(m *nats.Msg) { _ = m.Respond(m.Data) }
