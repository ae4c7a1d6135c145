//go:build unix

package cluster

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/internal/natstest"
)

// takeFreedSlot waits for the slot of a replica that went silent at that time.
func (b *broker) takeFreedSlot(t *testing.T, account string, silent time.Time) (s *socket) {
	t.Helper()
	b.wantRefusal(t, b.mint(t, account), "ws_conn_limit_exceeded")
	eventually(t, "a slot is free", func() bool {
		s, _ = b.dial(t, b.mint(t, account), newAddress())
		return s != nil
	})
	waited := time.Since(silent)
	if t.Logf("a slot was free after %v", waited); waited > 10*time.Second {
		t.Error("that is longer than a lease")
	}
	return s
}

func TestKilledReplica(t *testing.T) {
	t.Parallel()
	f := startFleet(t, nil)
	heard := watchPresence(t, connectNATS(t, f.nats.URLs()))
	victim := f.broker(0)
	for range 5 {
		victim.open(t, "full").subscribe(t, "A")
	}
	spent := victim.mint(t, "alone")
	victim.redeem(t, spent)
	victim.open(t, "spread")
	f.broker(1).open(t, "spread")
	unspent := victim.mint(t, "late")

	victim.signal(t, syscall.SIGKILL)
	f.broker(1).takeFreedSlot(t, "full", time.Now())
	heard.await(t, "alone", true, false)
	f.broker(2).awaitUsage(t, "full", 1, 0)
	for i := range 4 {
		f.broker(1+i%2).open(t, "full")
	}
	f.broker(2).wantRefusal(t, f.broker(1).mint(t, "full"), "ws_conn_limit_exceeded")
	f.broker(2).wantRefusal(t, spent, "ws_token_invalid")
	f.broker(2).redeem(t, unspent)
	heard.await(t, "spread", true)
}

func TestFrozenReplica(t *testing.T) {
	t.Parallel()
	f := startFleet(t, nil)
	heard := watchPresence(t, connectNATS(t, f.nats.URLs()))
	frozen := f.broker(0)
	var held []*socket
	for range 5 {
		held = append(held, frozen.open(t, "full").subscribe(t, "A"))
	}
	bystander := frozen.open(t, "bystander")

	frozen.signal(t, syscall.SIGSTOP)
	first := f.broker(1).takeFreedSlot(t, "full", time.Now())
	second := f.broker(2).open(t, "full")
	heard.await(t, "bystander", true, false)
	frozen.signal(t, syscall.SIGCONT)

	for _, newest := range held[3:] {
		newest.wantClosed(t, websocket.StatusPolicyViolation, "ws_conn_limit_exceeded")
	}
	f.broker(1).awaitUsage(t, "full", 5, 3)
	heard.await(t, "bystander", true, false, true)
	for _, s := range append(held[:3], first, second, bystander) {
		s.wantOpen(t)
	}
	frozen.wantRefusal(t, frozen.mint(t, "full"), "ws_conn_limit_exceeded")
}

func TestABanReachesAReplicaThatWasCutOff(t *testing.T) {
	t.Parallel()
	var link *natstest.Link
	f := startFleet(t, func(i int, urls []string) []string {
		if i > 0 {
			return urls
		}
		link = natstest.NewLink(t, urls[0])
		return []string{link.URL()}
	})
	banned, bystander := f.broker(0).open(t, "banned"), f.broker(0).open(t, "bystander")

	link.Cut()
	f.broker(1).mustAdmin(t, http.MethodPut, "/admin/bans/banned", "")
	f.broker(1).wantRefusal(t, f.broker(1).mint(t, "banned"), "account_banned")
	banned.wantOpen(t)
	link.Mend()

	banned.wantClosed(t, websocket.StatusPolicyViolation, "revoked")
	bystander.wantOpen(t)
	f.broker(2).awaitUsage(t, "banned", 0, 0)
}
