package fanout

import (
	"time"

	"github.com/wsbroker/wsbroker/internal/sequencer"
)

// A gapCause says why events were lost, as a metric label. It is one of these, or a sequencer.Cause.
type gapCause string

const (
	gapOutage      gapCause = "feed_outage"
	gapOverflow    gapCause = "feed_overflow"
	gapBadPayload  gapCause = "invalid_payload"
	gapBadSeq      gapCause = "invalid_seq"
	gapRedeclared  gapCause = "channel_changed"
	gapEvicted     gapCause = "history_full"
	gapSlow        gapCause = "slow_consumer"
	gapStaleCursor gapCause = "stale_cursor"
)

type fault struct {
	cause         gapCause
	detail        string
	expected, got uint64
	at            time.Duration
}

// trouble is what only a stream that has had a fault needs.
type trouble struct {
	last   fault
	wakeAt time.Duration // of the timer that is set for the sequencer, or 0
	reused cursorRange
}

// A cursorRange is numbers that a publisher has used twice, so that a cursor among them could mean either.
type cursorRange struct {
	from, to uint64
	until    time.Duration
}

func (st *stream) troubled() *trouble {
	if st.trouble == nil {
		st.trouble = &trouble{}
	}
	return st.trouble
}

// Gap implements sequencer.Stream.
func (st *stream) Gap(gap sequencer.Gap) {
	if gap.Expected == 0 && st.kind.hasValue() {
		st.broken = true // no subscriber has been sent a value yet, so none needs telling
		return
	}
	if gap.Expected != 0 {
		st.shard.hub.noisy.Warn().Stringer("stream", st.key).Str("reason", string(gap.Cause)).
			Uint64("expected", gap.Expected).Uint64("got", gap.Got).Msg("a stream has a gap")
	}
	if gap.Cause == sequencer.Restart {
		from := st.base
		if st.broken {
			from = 0
		}
		st.distrustCursors(from, gap.Expected-1)
	}
	st.lose(fault{cause: gapCause(gap.Cause), expected: gap.Expected, got: gap.Got})
}

func (st *stream) distrustCursors(from, to uint64) {
	reused := &st.troubled().reused
	if reused.until > st.shard.now {
		from, to = min(from, reused.from), max(to, reused.to)
	}
	*reused = cursorRange{from, to, st.shard.now + st.shard.hub.limits.Age}
}

// recognises reports whether a cursor surely belongs to the stream's present numbering.
func (st *stream) recognises(cursor uint64) bool {
	if t := st.trouble; t != nil && t.reused.until > st.shard.now && t.reused.from <= cursor && cursor <= t.reused.to {
		return false
	}
	return !st.stale && st.head != 0 && cursor <= st.head && (cursor != 0 || !st.broken)
}

// replays reports whether history holds everything after a cursor.
func (st *stream) replays(cursor uint64) bool {
	return st.recognises(cursor) && st.head-cursor <= uint64(st.history.count)
}

// refuse reports a message that could not be read, and that the sequencer has not seen. seq is 0 if unknown.
func (st *stream) refuse(cause gapCause, seq uint64, why string) {
	st.drop(cause, seq, why)
	if st.shard.hub.publisherSeq {
		st.order.Excuse(st.call(), seq)
	}
}

func (st *stream) drop(cause gapCause, seq uint64, why string) {
	h := st.shard.hub
	h.metrics.Drops.WithLabelValues(string(cause)).Inc()
	h.noisy.Warn().Stringer("stream", st.key).Str("reason", string(cause)).Msg("dropped a feed message: " + why)
	st.lose(fault{cause: cause, detail: why, got: seq})
}

// lose tells the subscribers of a loss, and invalidates the value and every cursor from before it.
func (st *stream) lose(f fault) {
	st.history, st.broken, st.stale = history{}, true, false
	st.kind.forget()
	if st.shard.hub.publisherSeq {
		st.head = 0
	} else {
		st.head++ // no event gets this number, so it marks a cursor as from after the loss
	}
	st.base = st.head
	st.notify(f)
}

// notify sends out_of_sync, and asks for the value that subscribers now lack.
func (st *stream) notify(f fault) {
	// After an outage, a record for each of a million quiet streams would say nothing new.
	if f.at = st.shard.now; len(st.views) > 0 || f.cause != gapOutage && f.cause != gapOverflow {
		st.troubled().last = f
	}
	st.shard.hub.countGap(f.cause)
	st.notices++
	for _, v := range st.views {
		v.reset()
		v.sendNotice()
	}
	account, delay := "", time.Duration(0)
	if !st.published && len(st.views) > 0 {
		account = st.views[0].someAccount()
	}
	if f.cause == gapEvicted {
		delay = time.Second // or a book that can never fit would be asked for without pause
	}
	st.wantValue(account, delay)
}

func (h *Hub) countGap(cause gapCause) { h.metrics.Gaps.WithLabelValues(string(cause)).Inc() }

// suspectAll records that any stream may have missed messages. With publishers'
// numbers it tells nobody yet. Everything ingested before must have been drained.
func (h *Hub) suspectAll(cause gapCause) {
	h.outages.Add(1)
	h.eachStream(func(st *stream) {
		if h.publisherSeq {
			st.order.Suspect(h.replicated && len(st.views) > 0 && !st.broken)
			return
		}
		st.shard.tick()
		st.lose(fault{cause: cause})
		st.measure()
	})
}

// tellSuspects sends out_of_sync on the streams that are still suspect. They keep their history and value.
func (h *Hub) tellSuspects(cause gapCause) {
	h.eachStream(func(st *stream) {
		if !st.order.Suspected() {
			return
		}
		st.shard.tick()
		st.order.Suspect(false)
		st.stale = true
		st.notify(fault{cause: cause})
		st.measure()
	})
}
