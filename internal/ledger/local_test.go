package ledger

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/bbolt"
)

func openLocal(t *testing.T, dataDir string, presence PresenceFunc) (*local, *Directory) {
	t.Helper()
	l, directory, err := OpenLocal(dataDir, presence)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l.(*local), directory
}

func TestLocal(t *testing.T) {
	heard := &listener{}
	l, directory := openLocal(t, t.TempDir(), heard.set)
	runSuite(t, deployment{[]Ledger{l}, []*Directory{directory}, heard})
	if len(l.ips)+len(l.accounts) > 0 {
		t.Fatalf("%d IPs and %d accounts are left", len(l.ips), len(l.accounts))
	}
}

// A copy of the file, taken while it is open, is what kill -9 would leave.
func TestLocalSurvivesACrash(t *testing.T) {
	ctx, dataDir, crashed := t.Context(), t.TempDir(), t.TempDir()
	before, directory := openLocal(t, dataDir, nil)
	spent, refunded := newTicket(true), newTicket(true)
	must(t, before.Spend(ctx, spent))
	must(t, before.Spend(ctx, refunded))
	before.Refund(refunded)
	must(t, directory.PutKey(ctx, Key{ID: "kept", Account: "a"}))
	must(t, directory.PutKey(ctx, Key{ID: "revoked", Account: "a"}))
	_, err := directory.DeleteKey(ctx, "revoked")
	must(t, err)
	must(t, directory.PutTier(ctx, "a", "Unlimited"))
	must(t, directory.PutBan(ctx, Ban{Account: "b"}))
	must(t, os.CopyFS(crashed, os.DirFS(dataDir)))

	after, directory := openLocal(t, crashed, nil)
	if err := after.Spend(ctx, spent); !errors.Is(err, ErrSpent) {
		t.Errorf("a spent ticket: %v", err)
	}
	must(t, after.Spend(ctx, refunded))
	if _, banned := directory.Banned("b", time.Now()); !banned || len(directory.Keys()) != 1 || directory.Tier("a") != "Unlimited" {
		t.Errorf("the directory holds %v", directory.entries)
	}
	if before.era.Secret == after.era.Secret {
		t.Error("the era outlived the process")
	}
}

func TestLocalForgetsExpiredTickets(t *testing.T) {
	l, _ := openLocal(t, t.TempDir(), nil)
	for range 5 {
		must(t, l.Spend(t.Context(), newTicket(true)))
	}
	fresh := newTicket(true)
	fresh.Expires = fresh.Expires.Add(time.Hour)
	must(t, l.Spend(t.Context(), fresh))

	later := time.Now().Add(10 * time.Minute)
	l.tickets.forget(later)
	contents, err := l.disk.load(later)
	stored := contents.tickets
	must(t, err)
	if len(l.tickets.byID) != 1 || len(stored) != 1 || stored[0].ID != fresh.ID {
		t.Fatalf("%d tickets in memory and %d on disk, want the fresh one", len(l.tickets.byID), len(stored))
	}
}

func TestLocalRefusesADirectoryInUse(t *testing.T) {
	dataDir := t.TempDir()
	openLocal(t, dataDir, nil)
	if _, _, err := OpenLocal(dataDir, nil); err == nil || !strings.Contains(err.Error(), "--data-dir") {
		t.Fatal(err)
	}
}

func TestLocalRefusesALaterFormat(t *testing.T) {
	dataDir := t.TempDir()
	l, _ := openLocal(t, dataDir, nil)
	must(t, l.disk.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(entriesBucket).Put([]byte("x"), []byte(`{"v":3}`)) }))
	must(t, l.Close())
	_, _, err := OpenLocal(dataDir, nil)
	if err == nil || !strings.Contains(err.Error(), "format 3") || !strings.Contains(err.Error(), filepath.Join(dataDir, diskFile)) {
		t.Fatal(err)
	}
}

func TestPresenceOutlastsAnOutage(t *testing.T) {
	var connected atomic.Bool
	heard := &listener{}
	p := NewPresence(func(body []byte) error {
		if !connected.Load() {
			return errors.New("no link")
		}
		var a announcement
		err := json.Unmarshal(body, &a)
		heard.set(a.Account, a.Online)
		return err
	})
	defer p.Close()
	for range 1000 {
		p.Set("left", true)
		p.Set("left", false)
		p.Set("returned", false)
		p.Set("returned", true)
	}
	connected.Store(true)
	heard.await(t, "left", true, false)
	heard.await(t, "returned", true)

	p.Set("returned", false)
	p.Close()
	if got := heard.of("returned"); len(got) != 2 {
		t.Fatalf("Close left an announcement behind: %v", got)
	}
}
