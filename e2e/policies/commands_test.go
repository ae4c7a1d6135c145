package policies

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

const trading = `
policy: udx
tiers: {member: {frame_rate: unlimited}}
budgets: {write: {capacity: 40, refill: 1/h}}
`

func TestCommandsLeaveInOrderWithTheSocketsIdentity(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, trading)
	serve(b, "cmd.>", func(m *nats.Msg) {
		_ = m.Respond(fmt.Appendf(nil, `["%s %s %s",%s]`, m.Subject, m.Header.Get("Wsbroker-Account"), m.Header.Get("Wsbroker-Tier"), m.Data))
	})
	s := b.Connect("alice", "")
	methods := []string{"order.place", "order.cancel"}
	for i := range 30 {
		s.Send(fmt.Sprintf(`{"op":"request","id":%d,"method":%q,"params":{"n":%[1]d},"headers":{"Wsbroker-Account":"bob"}}`, i, methods[i%2]))
	}
	for i := range 30 {
		contains(t, s.Expect("response").Text, fmt.Sprintf(`"result":["cmd.%s alice Member",{"n":%d}],"id":%[2]d,`, methods[i%2], i))
	}
}

func TestStuckAndExhaustedOrdersNeverHoldUpACancel(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, trading+"backend: {timeout: 1m}")
	stuck := make(chan *nats.Msg, 64)
	serve(b, "cmd.order.place", func(m *nats.Msg) { stuck <- m })
	serve(b, "cmd.order.cancel", echo)
	s := b.Connect("alice", "")
	for i := range 33 {
		s.Send(request(i, "order.place", "{}"))
	}
	refusal := s.ExpectError("capacity_exceeded")
	equal(t, string(refusal.ID)+" "+left(t, refusal), "32 free")
	s.Send(request(100, "order.cancel", "{}"))
	equal(t, string(s.Expect("response").ID), "100")

	echo(<-stuck)
	equal(t, string(s.Expect("response").ID), "0")
	for range 8 {
		equal(t, charge(b, `"account":"alice","operation":"order.place"`).Status, 200)
	}
	s.Send(request(34, "order.place", "{}"))
	s.ExpectError("rate_limit_exceeded")
	s.Send(request(101, "order.cancel", "{}"))
	equal(t, string(s.Expect("response").ID), "101")
}

func TestBackendFailures(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, trading)
	s := b.Connect("alice", "")
	s.Send(request(1, "order.place", "{}"))
	equal(t, left(t, s.ExpectError("backend_unavailable")), "write 39/40")

	var calls atomic.Int32
	serve(b, "cmd.order.place", func(m *nats.Msg) {
		calls.Add(1)
		switch string(m.Data) {
		case `"garbage"`:
			_ = m.Respond([]byte(`1},"op":"event`))
		case `"service"`:
			_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Nats-Service-Error": {"no funds"}}})
		case `"twice"`:
			echo(m)
			_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Wsbroker-Surcharge": {"9"}}})
		case `"refund"`:
			_ = m.RespondMsg(&nats.Msg{Header: nats.Header{"Wsbroker-Surcharge": {"-9"}}})
		}
	})
	s.Send(request(2, "order.place", `"garbage"`))
	s.ExpectError("backend_error")
	s.Send(request(3, "order.place", `"service"`))
	equal(t, s.ExpectError("backend_error").Message, "backend_error: no funds")
	s.Send(request(4, "order.place", `"twice"`))
	s.Expect("response")
	s.Send(request(5, "order.place", `"refund"`))
	equal(t, left(t, s.Expect("response")), "write 35/40")

	b.Reload(trading + "backend: {timeout: 500ms}")
	s.Send(request(6, "order.place", `"silence"`))
	equal(t, string(s.ExpectError("backend_timeout").ID), "6")
	s.ExpectNothing()
	brokertest.Eventually(t, "each command to have been sent once", func() bool { return calls.Load() == 5 })
}

func TestACommandIsNotKeptThroughAnOutage(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink(t, natstest.Start(t, 1).URLs()[0])
	b := brokertest.Start(t, trading, func(o *config.Overrides) { o.NATS = []string{link.URL()} })
	b.AwaitReady()
	seen := make(chan string, 2)
	serve(b, "cmd.>", func(m *nats.Msg) { seen <- string(m.Data); echo(m) })
	s := b.Connect("alice", "")

	link.Cut()
	brokertest.Eventually(t, "the link to drop", func() bool { return !b.Link.IsConnected() })
	s.Send(request(1, "order.place", "1"))
	s.ExpectError("backend_unavailable")
	link.Mend()
	brokertest.Eventually(t, "the link to return", func() bool { return b.Link.IsConnected() && b.NATS().IsConnected() && b.NATS().Flush() == nil })
	s.Send(request(2, "order.place", "2"))
	s.Expect("response")
	equal(t, <-seen, "2")
}

func TestOnlyDeclaredMethodsOfAuthenticatedSocketsReachNATS(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, trading+"anonymous: Member")
	seen := make(chan string, 16)
	serve(b, "cmd.>", func(m *nats.Msg) { seen <- m.Subject; echo(m) })
	guest := b.Open("")
	guest.Send(request(1, "order.place", "{}"))
	guest.ExpectError("unauthorized")

	s := b.Connect("alice", "")
	for _, method := range []string{"", "order.*", ">", "order.place x", "order.place\r\nPUB cmd.x 0\r\n", strings.Repeat("m", 5000)} {
		s.Send(request(1, method, "{}"))
		s.ExpectError("unknown_method")
	}
	s.Send(`{"op":"request","method":"order.cancel"}`)
	s.Expect("response")
	equal(t, <-seen, "cmd.order.cancel")
}
