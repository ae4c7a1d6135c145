package ledger

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"
)

func TestRulesWaitUntilNoOldReplicaHoldsALease(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	ctx, m, d := t.Context(), c.replica(0).membership, c.directory(0)
	// An old replica is a member whose name lacks the mark.
	old := newMembership("old", m.log)
	old.state = m.state
	stop := keepLease(t, old)

	for what, err := range map[string]error{
		"a key with lists": d.PutKey(ctx, Key{ID: "k", Account: "a", Entitlements: &Entitlements{Permissions: []string{"trade"}}}),
		"an IP ban":        d.PutIPBan(ctx, IPBan{Range: netip.MustParsePrefix("192.0.2.0/24")}),
		"rules by reload":  d.ExcludeOldReplicas(ctx),
	} {
		if !errors.Is(err, ErrOldReplica) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	must(t, d.PutKey(ctx, Key{ID: "plain", Account: "a"}))
	d.RequireRules(true)
	eventually(t, "the old replica to be named", d.AwaitsUpgrade)
	if _, err := c.ledger(0).Era(); err == nil {
		t.Error("it admits beside an old replica")
	}

	stop()
	awaitEra(t, c.ledger(0))
	if stored, _, err := read[roster](ctx, m.state, rosterKey); err != nil || !stored.fenced() {
		t.Errorf("the roster has format %d, which an old replica can join (%v)", stored.Version, err)
	}
}

// keepLease returns once the member holds a lease, which stop gives up.
func keepLease(t *testing.T, m *membership) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.keep(ctx, newCounts(m, nil)) })
	t.Cleanup(running.Wait)
	eventually(t, "a lease", func() bool { return m.current() != nil })
	return func() {
		cancel()
		running.Wait()
		m.leave(t.Context(), true)
	}
}
