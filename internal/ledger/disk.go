package ledger

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"
)

const (
	diskFile = "ledger.db"
	// lockTimeout is how long another process may take to let go of the file.
	lockTimeout = 500 * time.Millisecond
	// callTimeout bounds a call that waits on storage, and leaves its caller time to answer within 2 s.
	callTimeout = 1700 * time.Millisecond
)

var (
	entriesBucket = []byte("directory")
	// A ticket is stored as a key alone: its expiry, so that the expired ones come first, then its ID.
	ticketsBucket  = []byte("tickets.v1")
	sessionsBucket = []byte("sessions")
)

// disk is a single process's durable state. Changes are committed in the order that they were
// queued, and all that arrive during one commit share the next.
type disk struct {
	db        *bbolt.DB
	committer sync.WaitGroup
	// stamp is the latest entry's. The committer owns it.
	stamp int64

	mu         sync.Mutex
	next       *commit
	committing bool
	closed     bool
}

type commit struct {
	changes []func(*bbolt.Tx) error
	done    chan struct{}
	err     error
}

func openDisk(dataDir string) (*disk, error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the data directory (choose another with --data-dir): %w", err)
	}
	path := filepath.Join(dataDir, diskFile)
	d := &disk{}
	err := checkFile(path)
	if err == nil {
		d.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockTimeout})
	}
	switch {
	case errors.Is(err, bbolterrors.ErrTimeout):
		return nil, fmt.Errorf("another wsbroker is using %s: stop it, or give this one its own --data-dir", dataDir)
	case errors.Is(err, errDamaged):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("cannot open %s (choose another directory with --data-dir): %w", path, err)
	}
	return d, nil
}

// contents is what a disk holds.
type contents struct {
	entries  []entry
	tickets  []Ticket
	sessions []SessionRecord
}

// load returns what is stored, and deletes what has expired.
func (d *disk) load(now time.Time) (stored contents, err error) {
	err = d.db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{entriesBucket, ticketsBucket, sessionsBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		if err := deleteExpiredTickets(tx, now); err != nil {
			return err
		}
		err := tx.Bucket(ticketsBucket).ForEach(func(key, _ []byte) error {
			if len(key) != 8+len(Ticket{}.ID) {
				return errors.New("a spent token's record is damaged")
			}
			stored.tickets = append(stored.tickets, Ticket{ID: [16]byte(key[8:]), Expires: ticketExpiry(key), Durable: true})
			return nil
		})
		if err != nil {
			return err
		}
		err = tx.Bucket(sessionsBucket).ForEach(func(_, value []byte) error {
			r, err := decode[SessionRecord](value)
			stored.sessions = append(stored.sessions, r)
			return err
		})
		if err != nil {
			return err
		}
		return tx.Bucket(entriesBucket).ForEach(func(_, value []byte) error {
			e, err := decode[entry](value)
			stored.entries = append(stored.entries, e)
			return err
		})
	})
	switch _, failedIO := errors.AsType[syscall.Errno](err); {
	case errors.Is(err, errLaterFormat):
		return contents{}, fmt.Errorf("cannot read %s: %w; run the release that wrote it", d.db.Path(), err)
	case failedIO:
		return contents{}, fmt.Errorf("cannot update %s: %w", d.db.Path(), err)
	case err != nil:
		return contents{}, damaged(d.db.Path(), err)
	}
	return stored, nil
}

// saveEntry waits for the commit whatever the context says, so that memory and disk agree.
func (d *disk) saveEntry(_ context.Context, e entry) (entry, error) {
	c := d.queue(func(tx *bbolt.Tx) error {
		d.stamp = max(e.Stamp, d.stamp+1)
		if e.Stamp = d.stamp; e.Deleted {
			return tx.Bucket(entriesBucket).Delete([]byte(e.storageKey()))
		}
		value, err := json.Marshal(e)
		if err != nil {
			return err
		}
		return tx.Bucket(entriesBucket).Put([]byte(e.storageKey()), value)
	})
	<-c.done
	return e, c.err
}

func (d *disk) saveTicket(ctx context.Context, ticket Ticket) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c := d.queue(func(tx *bbolt.Tx) error { return tx.Bucket(ticketsBucket).Put(ticketKey(ticket), nil) })
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ErrUnavailable
	}
}

func (d *disk) deleteTicket(ticket Ticket) {
	d.queue(func(tx *bbolt.Tx) error { return tx.Bucket(ticketsBucket).Delete(ticketKey(ticket)) })
}

func (d *disk) forgetTickets(now time.Time) {
	d.queue(func(tx *bbolt.Tx) error { return deleteExpiredTickets(tx, now) })
}

func deleteExpiredTickets(tx *bbolt.Tx, now time.Time) error {
	cutoff := now.Add(-ticketGrace)
	cursor := tx.Bucket(ticketsBucket).Cursor()
	for key, _ := cursor.First(); len(key) >= 8 && ticketExpiry(key).Before(cutoff); key, _ = cursor.Seek(key) {
		if err := cursor.Delete(); err != nil {
			return err
		}
	}
	return nil
}

func ticketKey(ticket Ticket) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(ticket.Expires.Unix())), ticket.ID[:]...)
}

func ticketExpiry(key []byte) time.Time {
	return time.Unix(int64(binary.BigEndian.Uint64(key)), 0)
}

// queue returns the commit that will hold the change.
func (d *disk) queue(change func(*bbolt.Tx) error) *commit {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		refused := &commit{done: make(chan struct{}), err: ErrUnavailable}
		close(refused.done)
		return refused
	}
	if d.next == nil {
		d.next = &commit{done: make(chan struct{})}
	}
	d.next.changes = append(d.next.changes, change)
	if !d.committing {
		d.committing = true
		d.committer.Go(d.commitQueued)
	}
	return d.next
}

func (d *disk) commitQueued() {
	for {
		d.mu.Lock()
		c := d.next
		d.next, d.committing = nil, c != nil
		d.mu.Unlock()
		if c == nil {
			return
		}
		err := d.db.Update(func(tx *bbolt.Tx) error {
			for _, change := range c.changes {
				if err := change(tx); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			c.err = fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		close(c.done)
	}
}

func (d *disk) close() error {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.committer.Wait()
	return d.db.Close()
}
