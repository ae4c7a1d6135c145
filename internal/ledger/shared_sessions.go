package ledger

import (
	"context"
	"errors"
	"time"
)

// endedSessionTTL outlasts the longest wait for a takeover, so that whoever waited finds out what became of the session.
const endedSessionTTL = 2 * time.Minute

// sharedSessions is a cluster's SessionStore. Its bucket is on disk, so that a session fires even if NATS and every replica
// restart at once, and is its own, so that the older release never sees it.
type sharedSessions struct {
	members *membership
	bucket  *bucket
}

func sessionKey(id string) string { return hashedKey("session", id) }

func (s sharedSessions) Lease() (Lease, bool) {
	v := s.members.current()
	if v == nil {
		return Lease{}, false
	}
	return Lease{Number: v.lease, roster: &v.roster}, true
}

func (s sharedSessions) Read(ctx context.Context, id string) (r SessionRecord, revision uint64, err error) {
	r, revision, err = read[SessionRecord](ctx, s.bucket, sessionKey(id))
	return r, revision, s.bucket.reopenAfter(ctx, err)
}

func (s sharedSessions) Write(ctx context.Context, r SessionRecord, revision uint64) (uint64, error) {
	r.format = currentFormat
	var ttl time.Duration
	if r.State == SessionEnded {
		ttl = endedSessionTTL
	}
	revision, err := s.bucket.write(ctx, sessionKey(r.ID), r, revision, ttl)
	return revision, s.bucket.reopenAfter(ctx, err)
}

func (s sharedSessions) Scan(ctx context.Context, visit func(SessionRecord, uint64)) error {
	if _, err := s.bucket.open(ctx); err != nil {
		return explain(err)
	}
	return scan(ctx, s.bucket, ">", 1, func(_ string, r SessionRecord, revision uint64) { visit(r, revision) })
}

// inherit stores a single process's sessions under a lease that has ended in every era.
func (s sharedSessions) inherit(ctx context.Context, records []SessionRecord) error {
	for _, r := range records {
		r.Holder = 0
		if _, err := s.Write(ctx, r, 0); err != nil && !errors.Is(err, errConflict) {
			return err
		}
	}
	return nil
}
