package budget

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wsbroker/wsbroker/internal/ledger"
)

const eightAtOnce = `
budgets:
  workers: {scope: account, holds: calls, capacity: 8}
  hourly: {scope: account, capacity: 1000000, window: 1h}
costs: {requests: {work: {workers: 1, hourly: 1}}}
`

// A worker takes from the budget of eightAtOnce.
type worker struct{ Caller }

func newWorker(t *testing.T) *worker { return &worker{newClient(load(t, eightAtOnce), "").Caller} }

func (w *worker) take(m *Meter) Result {
	return m.Take(time.Now(), &w.Caller, w.Policy.Request("work"), 0)
}

// fill takes all the room that there is.
func (w *worker) fill(m *Meter) (holds []*Hold) {
	for r := w.take(m); !r.Refused() && len(holds) < 100; r = w.take(m) {
		holds = append(holds, r.Hold)
	}
	return holds
}

func (w *worker) expectRoom(t *testing.T, m *Meter, want int) {
	t.Helper()
	holds := w.fill(m)
	if len(holds) != want {
		t.Errorf("room for %d, want %d", len(holds), want)
	}
	for _, hold := range holds {
		hold.Release()
	}
}

func TestOnlyAReleaseMakesRoom(t *testing.T) {
	w := newWorker(t)
	synctest.Test(t, func(t *testing.T) {
		m := NewMeter()
		holds := w.fill(m)
		if left := m.Usage(time.Now(), &w.Caller, w.Policy.Request("work"))[0]; left.Capacity-left.Remaining != 8 {
			t.Errorf("the refusal took from another budget: %+v", left)
		}
		time.Sleep(48 * time.Hour)
		m.Forget(time.Now())
		w.expectRoom(t, m, 0)
		holds[0].Release()
		holds[0].Release()
		w.expectRoom(t, m, 1)
		for _, hold := range holds {
			hold.Release()
		}
		if held := m.Forget(time.Now().Add(time.Hour)); held != 0 {
			t.Errorf("%d tallies are left", held)
		}
	})
}

func TestThreeReplicasHoldOneCapacity(t *testing.T) {
	w := newWorker(t)
	for _, delay := range []time.Duration{time.Millisecond, 80 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			meters := (&network{delay: delay}).join(t, 3)
			var running, done atomic.Int64
			var callers sync.WaitGroup
			end := time.Now().Add(12 * time.Second)
			for i := range 18 {
				callers.Go(func() {
					for time.Now().Before(end) {
						if r := w.take(meters[i%3]); !r.Refused() {
							if n := running.Add(1); n > 8 {
								t.Errorf("%d at once, over links of %s", n, delay)
							}
							time.Sleep(rand.N(time.Second))
							running.Add(-1)
							done.Add(1)
							r.Hold.Release()
						}
						time.Sleep(rand.N(200 * time.Millisecond))
					}
				})
			}
			callers.Wait()
			// Eight that were never idle would do 192.
			if done.Load() < 96 {
				t.Errorf("only %d were done, over links of %s", done.Load(), delay)
			}
			for _, m := range meters {
				time.Sleep(time.Second)
				w.expectRoom(t, m, 8)
			}
		})
	}
}

func TestHoldsOutliveTheirLeaseButNotTheirReplica(t *testing.T) {
	w := newWorker(t)
	synctest.Test(t, func(t *testing.T) {
		net := &network{delay: time.Millisecond}
		w.fill(net.join(t, 1)[0])
		newcomer := net.join(t, 1)[0]
		w.expectRoom(t, newcomer, 0)
		time.Sleep(2 * levelLease)
		newcomer.Forget(time.Now())
		w.expectRoom(t, newcomer, 0)

		net.links[0].dropped.Store(true)
		time.Sleep(peerLease + time.Second)
		newcomer.Forget(time.Now())
		w.expectRoom(t, newcomer, 8)
	})
}

func TestALostReleaseIsMadeGood(t *testing.T) {
	w := newWorker(t)
	synctest.Test(t, func(t *testing.T) {
		net := &network{delay: time.Millisecond}
		meters := net.join(t, 2)
		holds := w.fill(meters[0])
		net.links[0].dropped.Store(true)
		for _, hold := range holds {
			hold.Release()
		}
		time.Sleep(100 * time.Millisecond)
		net.links[0].dropped.Store(false)
		time.Sleep(levelLease + time.Second)
		meters[1].Forget(time.Now())
		w.expectRoom(t, meters[1], 8)
	})
}

func TestALeaseEndsOnAnyReplicaOrByItself(t *testing.T) {
	w := newWorker(t)
	synctest.Test(t, func(t *testing.T) {
		meters := (&network{delay: time.Millisecond}).join(t, 2)
		var leases []string
		for _, hold := range w.fill(meters[0]) {
			leases = append(leases, meters[0].Lease(hold, 5*time.Second))
		}
		meters[0].EndLease(leases[0])
		meters[1].EndLease(leases[1])
		meters[1].EndLease(leases[0])
		time.Sleep(time.Second)
		w.expectRoom(t, meters[1], 2)
		time.Sleep(5 * time.Second)
		w.expectRoom(t, meters[1], 8)
	})
}

// Replicas that predate standing budgets would keep any tokens in such a record for ever.
func TestAStandingRecordCarriesNoTokens(t *testing.T) {
	e := &exchange{peers: map[string]*peer{"other": {}}}
	e.enqueue(&draw{key: key{Budget: "workers", Scope: "account", Standing: true}, tally: tally{own: 3, windowEnd: never}}, record{Tokens: 1})
	sent, _ := json.Marshal(e.queue)
	if got := string(sent); !strings.Contains(got, `"level":3`) || strings.Contains(got, `"n":`) {
		t.Error(got)
	}
}

func TestAMembersSocketsShareOneCeilingOfSubscriptions(t *testing.T) {
	p, m := load(t, "policy: udx\nmembers: {acme: [alice, bob]}\nbudgets: {member_subscriptions: {account_ceilings: 1}}"), NewMeter()
	seatOf := func(account string) (ledger.Seat, *countingSeat) {
		inner := &countingSeat{}
		return m.Seat(inner, func() Caller { return Caller{Policy: p, Tier: p.FirstTier(), Account: account} }), inner
	}
	reserve := func(s ledger.Seat, n int, want *ledger.LimitError) {
		t.Helper()
		got, _ := errors.AsType[*ledger.LimitError](s.Reserve(t.Context(), n, 50))
		if (got == nil) != (want == nil) || got != nil && *got != *want {
			t.Errorf("%d more: got %v, want %v", n, got, want)
		}
	}
	alice, _ := seatOf("alice")
	bob, bobsOwn := seatOf("bob")
	reserve(alice, 30, nil)
	reserve(bob, 21, &ledger.LimitError{Scope: "member", Held: 30, Limit: 50})
	reserve(bob, 20, nil)
	alice.Release(5)
	reserve(bob, 6, &ledger.LimitError{Scope: "member", Held: 45, Limit: 50})
	alice.Close()
	reserve(bob, 30, nil)
	if bobsOwn.held != 50 {
		t.Errorf("bob's account is counted at %d", bobsOwn.held)
	}

	// An account of no member is the ledger's alone.
	carol, _ := seatOf("carol")
	reserve(carol, 50, nil)
	if bob.Close(); m.Forget(time.Now()) != 0 {
		t.Error("something is still held")
	}
}

type countingSeat struct {
	ledger.Seat
	held int
}

func (s *countingSeat) Reserve(_ context.Context, n, _ int) error { s.held += n; return nil }
func (s *countingSeat) Release(n int)                             { s.held -= n }
func (s *countingSeat) Close()                                    { s.held = 0 }
