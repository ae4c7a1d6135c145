package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// The first release knows nothing of tiers on channels, permissions, sub-accounts or IP bans, so a
// client could get round them through a replica that runs it. Before any of these rules is first
// used, the roster is rewritten in rulesFormat, on the condition that it lists no such replica.
// That release cannot read it then, so it can take no lease, and admits nobody.

// ErrOldReplica means that a rule cannot be used yet.
var ErrOldReplica = errors.New("a replica of an older release is in the cluster, and would not enforce " +
	"tiers, requires, permissions, accounts or IP bans: upgrade or stop it first")

type fence struct {
	// membership is nil in a single process, which needs no fence.
	membership *membership
	// required is set while the settings have rules, and stored once the directory has held one.
	required, stored atomic.Bool
}

// ExcludeOldReplicas keeps replicas of the first release out of the cluster from now on.
// It fails with ErrOldReplica while one holds a lease, or with ErrUnavailable.
func (d *Directory) ExcludeOldReplicas(ctx context.Context) error { return d.fence.raise(ctx) }

// RequireRules says whether the settings have rules. While they do, this replica admits nobody
// until old replicas are excluded, which it does as soon as they have gone.
func (d *Directory) RequireRules(required bool) { d.fence.required.Store(required) }

// AwaitsUpgrade reports whether an old replica is what keeps this one from admitting.
func (d *Directory) AwaitsUpgrade() bool {
	if d.fence.membership == nil {
		return false
	}
	v := d.fence.membership.current()
	return v != nil && !d.fence.admits(v) && v.hasOldReplica()
}

func (f *fence) admits(v *view) bool { return v.fenced() || !f.required.Load() }

func (f *fence) raise(ctx context.Context) error {
	m := f.membership
	if m == nil {
		return nil
	}
	v := m.current()
	if v == nil {
		return ErrUnavailable
	}
	if v.fenced() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var fenced bool
	err := m.amend(ctx, v, func(r *roster) {
		if fenced = r.fenced() || !r.hasOldReplica(); fenced {
			r.format = rulesFormat
		}
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if !fenced {
		return ErrOldReplica
	}
	signal(m.wake)
	return nil
}

// keep raises the fence for the settings, and again if the roster is lost while rules are stored.
func (f *fence) keep(ctx context.Context, log zerolog.Logger) {
	log = log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 10 * time.Second})
	for pause(ctx, beat/5) {
		v := f.membership.current()
		switch {
		case v == nil || v.fenced() || !f.required.Load() && !f.stored.Load():
		case v.hasOldReplica():
			log.Warn().Err(ErrOldReplica).Bool("admitting", f.admits(v)).Msg("waiting for an old replica to go")
		default:
			_ = f.raise(ctx) // membership logs an outage
		}
	}
}

func (r *roster) fenced() bool { return r.Version >= rulesFormat.Version }

func (r *roster) hasOldReplica() bool {
	return slices.ContainsFunc(r.Members, func(m member) bool { return !strings.HasPrefix(m.Name, knowsRules) })
}
