package budget

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// A network joins meters in simulated time, so that ten seconds of any delay
// take a moment. Each link delivers in order, after up to delay.
type network struct {
	delay      time.Duration
	maxPayload int
	mu         sync.Mutex
	links      []*simulatedLink
	sent       atomic.Int64
}

type simulatedLink struct {
	net     *network
	inbox   chan []byte
	pipes   map[*simulatedLink]chan delayed
	done    chan struct{}
	down    atomic.Bool // sends fail
	dropped atomic.Bool // sends seem to work
}

type delayed struct {
	due  time.Time
	data []byte
}

func (l *simulatedLink) cut() bool { return l.down.Load() || l.dropped.Load() }

func (l *simulatedLink) Send(data []byte) error {
	if l.down.Load() {
		return errors.New("down")
	}
	if l.net.maxPayload > 0 && len(data) > l.net.maxPayload {
		return nats.ErrMaxPayload
	}
	l.net.sent.Add(1)
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	for _, to := range l.net.links {
		if to == l || l.cut() || to.cut() {
			continue
		}
		if l.pipes[to] == nil {
			l.pipes[to] = make(chan delayed, 1<<12)
			go to.carry(l.pipes[to])
		}
		l.pipes[to] <- delayed{time.Now().Add(l.net.delay/10 + rand.N(l.net.delay*9/10)), data}
	}
	return nil
}

func (l *simulatedLink) carry(pipe chan delayed) {
	for {
		select {
		case m := <-pipe:
			time.Sleep(time.Until(m.due))
			l.inbox <- m.data
		case <-l.done:
			return
		}
	}
}

func (l *simulatedLink) Listen(receive func([]byte)) (func(), error) {
	go func() {
		for {
			select {
			case data := <-l.inbox:
				receive(data)
			case <-l.done:
				return
			}
		}
	}()
	return func() { close(l.done) }, nil
}

// join adds replicas, and gives them time to meet.
func (n *network) join(t *testing.T, count int) (meters []*Meter) {
	for range count {
		link := &simulatedLink{net: n, inbox: make(chan []byte, 1<<12), pipes: map[*simulatedLink]chan delayed{}, done: make(chan struct{})}
		n.mu.Lock()
		n.links = append(n.links, link)
		n.mu.Unlock()
		m := NewMeter()
		stop, _ := m.Share(link)
		t.Cleanup(func() {
			stop()
			time.Sleep(time.Second)
		})
		meters = append(meters, m)
	}
	time.Sleep(2 * time.Second)
	for _, m := range meters {
		if m.Peers() != len(n.links)-1 {
			t.Fatalf("%d peers of %d", m.Peers(), len(n.links)-1)
		}
	}
	return meters
}

var sharedCases = []struct {
	policy, op string
	weight     int
}{
	{"nexus", "POST /orders", 1}, {"nexus", "GET /fills", 5}, {"udx", "GET /markets", 1}, {"hypercall", "order.cancel", 1},
	{"novig", "order.place", 1}, {"novig", "upgrade", 32}, {"kraken", "Ledgers", 4}, {"kraken", "order.place", 1},
}

// eachSharedCase runs a test on three replicas, for each case, on a fast network and a slow one.
func eachSharedCase(t *testing.T, test func(t *testing.T, meters []*Meter, caller *Caller, op policy.Operation, weight float64, size policy.Size)) {
	for _, c := range sharedCases {
		caller := newClient(load(t, "policy: "+c.policy), "").Caller
		caller.Key = "k"
		op := operation(caller.Policy, c.op)
		for _, delay := range []time.Duration{time.Millisecond, 80 * time.Millisecond} {
			t.Run(fmt.Sprint(c.policy, " ", c.op, " ", delay), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					test(t, (&network{delay: delay}).join(t, 3), &caller, op, float64(c.weight), caller.Tier.Budget(op.Parts[0].Budget).Size)
				})
			})
		}
	}
}

func TestAFloodOfThreeReplicasGetsItsBudget(t *testing.T) {
	eachSharedCase(t, func(t *testing.T, meters []*Meter, caller *Caller, op policy.Operation, weight float64, size policy.Size) {
		var passed atomic.Int64
		var flood sync.WaitGroup
		end := time.Now().Add(10 * time.Second)
		for i := range 30 {
			flood.Go(func() {
				for time.Now().Before(end) {
					if meters[i%3].Charge(time.Now(), caller, op, 1).Refused() {
						time.Sleep(rand.N(100 * time.Millisecond))
					} else {
						passed.Add(1)
					}
				}
			})
		}
		flood.Wait()
		budget := float64(size.Capacity) + 10*size.Refill.PerSecond()
		share := float64(passed.Load()) * weight / budget
		t.Logf("%.0f%% of the budget", 100*share)
		if share > 1.1 || share < 0.5 {
			t.Fail()
		}
	})
}

func TestAPacedClientIsNeverRefused(t *testing.T) {
	eachSharedCase(t, func(t *testing.T, meters []*Meter, caller *Caller, op policy.Operation, _ float64, size policy.Size) {
		// The client keeps an exact copy of its budget, and sends whenever that allows, or rests until it is full.
		own := NewMeter()
		var calls sync.WaitGroup
		for i, began := 0, time.Now(); i < 400 && time.Since(began) < 70*time.Second; i++ {
			for size.Penalty == 0 && own.Check(time.Now(), caller, op, 1).Refused() {
				time.Sleep(own.Check(time.Now(), caller, op, 1).RetryAfter)
			}
			for size.Penalty != 0 && own.Usage(time.Now(), caller, op)[0].Remaining < op.Parts[0].Weight.Of(1) {
				time.Sleep(100 * time.Millisecond)
			}
			left := own.Charge(time.Now(), caller, op, 1)
			calls.Go(func() {
				if r := meters[rand.N(3)].Charge(time.Now(), caller, op, 1); r.Refused() {
					t.Errorf("%+v, with %+v by the client's count", r, left)
				}
			})
			synctest.Wait()
			if rand.N(60) == 0 {
				time.Sleep(time.Duration(min(left.FullAfterMS, 5000)) * time.Millisecond)
			}
		}
		calls.Wait()
	})
}

func TestCancelsPassWithoutPeers(t *testing.T) {
	caller := newClient(load(t, "policy: hypercall"), "").Caller
	cancel := caller.Policy.Request("order.cancel")
	for name, fault := range map[string]func(*simulatedLink){
		"link down":   func(l *simulatedLink) { l.down.Store(true) },
		"link silent": func(l *simulatedLink) { l.dropped.Store(true) },
	} {
		synctest.Test(t, func(t *testing.T) {
			net := &network{delay: time.Millisecond}
			meters := net.join(t, 3)
			fault(net.links[0])
			began, passed := time.Now(), 0
			for !meters[0].Charge(time.Now(), &caller, cancel, 1).Refused() {
				passed++
			}
			if waited := time.Since(began); passed != 120 || waited > confirmTimeout {
				t.Errorf("%s: %d passed in %s", name, passed, waited)
			}

			time.Sleep(2 * peerLease)
			net.links[0].down.Store(false)
			net.links[0].dropped.Store(false)
			time.Sleep(2 * time.Second)
			if !meters[1].Charge(time.Now(), &caller, cancel, 1).Refused() || meters[0].Peers() != 2 {
				t.Errorf("%s: what was spent apart is not shared after it", name)
			}
		})
	}
}

func TestANewReplicaLearnsUseAndPenalties(t *testing.T) {
	caller := newClient(load(t, "policy: kraken"), "").Caller
	upgrade := caller.Policy.Upgrade()
	synctest.Test(t, func(t *testing.T) {
		net := &network{delay: time.Millisecond}
		old := net.join(t, 2)
		old[0].Charge(time.Now(), &caller, caller.Policy.Request("Ledgers"), 0)
		time.Sleep(5 * time.Minute)
		for !old[0].Charge(time.Now(), &caller, upgrade, 0).Refused() {
		}
		caller.IP = "192.0.2.2"
		old[1].Charge(time.Now(), &caller, upgrade, 0)
		newcomer := net.join(t, 1)[0]
		if got := newcomer.Usage(time.Now(), &caller, upgrade)[0]; got.Remaining != 149 {
			t.Errorf("%+v", got)
		}
		time.Sleep(6 * time.Minute) // The window has turned, and the penalty has not.
		caller.IP = "192.0.2.1"
		for _, m := range append(old, newcomer) {
			if got := m.Usage(time.Now(), &caller, upgrade)[0]; got.Remaining != 0 {
				t.Errorf("%+v", got)
			}
		}
	})
}

func TestABudgetWithPlentyLeftIsSpentWithoutWaiting(t *testing.T) {
	caller := newClient(load(t, ""), "MarketMaker").Caller
	synctest.Test(t, func(t *testing.T) {
		net := &network{delay: time.Millisecond}
		meters := net.join(t, 3)
		began, sent := time.Now(), net.sent.Load()
		for range 300 {
			meters[0].Charge(time.Now(), &caller, caller.Policy.Request("POST /orders"), 0)
		}
		waited := time.Since(began)
		time.Sleep(100 * time.Millisecond)
		if sent = net.sent.Load() - sent; waited != 0 || sent > 6 {
			t.Errorf("waited %s, and sent %d messages", waited, sent)
		}
	})
}

func TestDebitsFitASmallMaxPayload(t *testing.T) {
	caller := newClient(load(t, "policy: hypercall"), "").Caller
	place := caller.Policy.Request("order.place")
	synctest.Test(t, func(t *testing.T) {
		meters := (&network{delay: time.Millisecond, maxPayload: 4096}).join(t, 2)
		for i := range 2500 {
			caller.Account = fmt.Sprint(i)
			meters[0].Charge(time.Now(), &caller, place, 1)
		}
		time.Sleep(100 * time.Millisecond)
		if held := meters[1].Forget(time.Now()); held != 2500 {
			t.Errorf("the peer knows of %d accounts", held)
		}
	})
}

func TestProcessBudgetsAreNotShared(t *testing.T) {
	caller := newClient(load(t, "budgets: {own: {scope: process, capacity: 1, window: 1h}}\ncosts: {upgrade: {own: 1}}"), "").Caller
	synctest.Test(t, func(t *testing.T) {
		for _, m := range (&network{delay: time.Millisecond}).join(t, 3) {
			if m.Charge(time.Now(), &caller, caller.Policy.Upgrade(), 0).Refused() {
				t.Error("refused")
			}
			time.Sleep(time.Second)
		}
	})
}

func TestTheNextWindowTakesNothingFromAClaim(t *testing.T) {
	caller := newClient(load(t, "policy: hypercall"), "").Caller
	place := caller.Policy.Request("order.place")
	synctest.Test(t, func(t *testing.T) {
		meters := (&network{delay: 80 * time.Millisecond}).join(t, 2)
		meters[0].Charge(time.Now(), &caller, place, 59)
		time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute - time.Millisecond)))
		time.AfterFunc(2*time.Millisecond, func() { meters[1].Charge(time.Now(), &caller, place, 1) })
		if r := meters[0].Charge(time.Now(), &caller, place, 1); r.Refused() {
			t.Errorf("the window's last order was refused: %+v", r)
		}
	})
}

func TestClaimsThatCrossAsAWindowEndsDoNotOverdrawIt(t *testing.T) {
	caller := newClient(load(t, "policy: hypercall"), "").Caller
	synctest.Test(t, func(t *testing.T) {
		meters := (&network{delay: 80 * time.Millisecond}).join(t, 3)
		time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute - time.Millisecond)))
		var passed atomic.Int64
		var calls sync.WaitGroup
		for _, m := range meters {
			calls.Go(func() {
				if !m.Charge(time.Now(), &caller, caller.Policy.Request("order.place"), 50).Refused() {
					passed.Add(50)
				}
			})
		}
		if calls.Wait(); passed.Load() != 50 {
			t.Errorf("%d orders passed in a window of 60", passed.Load())
		}
	})
}
