package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Key is an API key.
type Key struct {
	ID      string
	Account string
	// Secret is hex.
	Secret string
	// RequestRate of zero is the policy's default.
	RequestRate int
	Created     time.Time
}

// A Ban shuts an account out. A zero Until is for ever.
type Ban struct {
	Account string
	Until   time.Time
}

// A Directory holds the API keys, tier overrides and bans. Reads come from memory and never
// wait on storage. When a write returns it is durable, and visible to this process's reads.
type Directory struct {
	// save stores an entry, and returns it with a stamp above those of the copies stored before it.
	save func(context.Context, entry) (entry, error)
	// refresh, if set, fetches an entry that another replica may have written a moment ago.
	refresh  func(context.Context, entryID) error
	onChange atomic.Pointer[func(account string)]

	mu      sync.RWMutex
	entries map[entryID]entry
}

func newDirectory(save func(context.Context, entry) (entry, error)) *Directory {
	return &Directory{save: save, entries: map[entryID]entry{}}
}

// OnChange sets the function that is called, with no lock held, after a key, tier or ban of an
// account has changed, here or on another replica.
func (d *Directory) OnChange(changed func(account string)) { d.onChange.Store(&changed) }

// Key returns the API key with that ID.
func (d *Directory) Key(id string) (Key, bool) {
	e, found := d.get(entryID{kindKey, id})
	return e.key(), found
}

// HasKey reports whether a key that once existed still does. Unlike the other reads, it asks
// shared state about a key that is news to this replica, and so can give ErrUnavailable.
func (d *Directory) HasKey(ctx context.Context, id string) (bool, error) {
	d.mu.RLock()
	_, heardOf := d.entries[entryID{kindKey, id}]
	d.mu.RUnlock()
	if !heardOf && d.refresh != nil {
		if err := d.refresh(ctx, entryID{kindKey, id}); err != nil {
			return false, err
		}
	}
	_, found := d.Key(id)
	return found, nil
}

// Keys returns every API key, oldest first.
func (d *Directory) Keys() []Key {
	keys := []Key{}
	for _, e := range d.list(kindKey) {
		keys = append(keys, e.key())
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return keys
}

// PutKey adds or replaces an API key.
func (d *Directory) PutKey(ctx context.Context, key Key) error {
	return d.put(ctx, entry{
		entryID: entryID{kindKey, key.ID}, Account: key.Account,
		Secret: key.Secret, RequestRate: key.RequestRate, Created: key.Created,
	})
}

// DeleteKey revokes an API key.
func (d *Directory) DeleteKey(ctx context.Context, id string) (found bool, err error) {
	return d.delete(ctx, entryID{kindKey, id})
}

// Tier returns the account's override, or "".
func (d *Directory) Tier(account string) string {
	e, _ := d.get(entryID{kindTier, account})
	return e.Tier
}

// Tiers returns every override, by account.
func (d *Directory) Tiers() map[string]string {
	tiers := map[string]string{}
	for _, e := range d.list(kindTier) {
		tiers[e.Account] = e.Tier
	}
	return tiers
}

// PutTier overrides an account's tier.
func (d *Directory) PutTier(ctx context.Context, account, tier string) error {
	return d.put(ctx, entry{entryID: entryID{kindTier, account}, Account: account, Tier: tier})
}

// DeleteTier removes an account's override.
func (d *Directory) DeleteTier(ctx context.Context, account string) (found bool, err error) {
	return d.delete(ctx, entryID{kindTier, account})
}

// Banned returns the account's ban, if one is in force.
func (d *Directory) Banned(account string, now time.Time) (Ban, bool) {
	e, found := d.get(entryID{kindBan, account})
	if !found || e.expired(now) {
		return Ban{}, false
	}
	return e.ban(), true
}

// Bans returns the bans in force, sorted by account.
func (d *Directory) Bans(now time.Time) []Ban {
	bans := []Ban{}
	for _, e := range d.list(kindBan) {
		if !e.expired(now) {
			bans = append(bans, e.ban())
		}
	}
	slices.SortFunc(bans, func(a, b Ban) int { return cmp.Compare(a.Account, b.Account) })
	return bans
}

// PutBan adds or replaces a ban.
func (d *Directory) PutBan(ctx context.Context, ban Ban) error {
	return d.put(ctx, entry{entryID: entryID{kindBan, ban.Account}, Account: ban.Account, Until: ban.Until})
}

// DeleteBan lifts a ban. One that has run out is not found.
func (d *Directory) DeleteBan(ctx context.Context, account string) (found bool, err error) {
	return d.delete(ctx, entryID{kindBan, account})
}

func (d *Directory) get(id entryID) (entry, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if e, found := d.entries[id]; found && !e.Deleted {
		return e, true
	}
	return entry{}, false
}

func (d *Directory) list(kind entryKind) []entry {
	d.mu.RLock()
	defer d.mu.RUnlock()
	var entries []entry
	for _, e := range d.entries {
		if e.Kind == kind && !e.Deleted {
			entries = append(entries, e)
		}
	}
	return entries
}

func (d *Directory) delete(ctx context.Context, id entryID) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if d.refresh != nil {
		if err := d.refresh(ctx, id); err != nil {
			return false, err
		}
	}
	e, found := d.get(id)
	if !found {
		return false, nil
	}
	err = d.put(ctx, entry{entryID: id, Account: e.Account, Deleted: true})
	return err == nil && !e.expired(time.Now()), err
}

func (d *Directory) put(ctx context.Context, e entry) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	d.mu.RLock()
	e.format, e.Stamp = currentFormat, max(time.Now().UnixMicro(), d.entries[e.entryID].Stamp+1)
	d.mu.RUnlock()
	e, err := d.save(ctx, e)
	if err == nil {
		d.learn(e)
	}
	return err
}

// learn takes in an entry that has been stored, here or elsewhere.
func (d *Directory) learn(e entry) {
	if changed := d.onChange.Load(); d.apply(e) && changed != nil {
		(*changed)(e.Account)
	}
}

// apply keeps the entry, and reports true, if it is newer than the one in memory.
func (d *Directory) apply(e entry) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if held, found := d.entries[e.entryID]; found && held.Stamp >= e.Stamp {
		return false
	}
	d.entries[e.entryID] = e
	return true
}

// all returns every entry, the deleted ones too.
func (d *Directory) all() []entry {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.entries))
}
