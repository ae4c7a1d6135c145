package fanout

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// A replica that starts copies every stream from one peer before it admits a
// socket. Fetching on demand would lose the streams that nobody asked for
// between one replica's start and the last old one's exit.

const (
	handoverVersion  = 1
	handoverAttempts = 3
	pageSize         = 256 << 10
	pageTimeout      = 2 * time.Second
	// adoptionOverlap is how long this replica's feed may still bring what the peer handed over.
	adoptionOverlap = 30 * time.Second
	// routeSettle is the time allowed for a message or a subscription to cross a NATS cluster.
	routeSettle = 100 * time.Millisecond
)

// A streamRecord is a stream as it travels. The record with no channel ends the handover.
type streamRecord struct {
	Version                  int
	Channel, Market, Account string
	Head, Base, Highest      uint64
	Broken                   bool
	Fingerprints             []uint64
	Events                   []eventRecord
}

type eventRecord struct {
	Frame []byte
	Age   time.Duration
}

// adoptHistory runs while the feed's messages wait, so those that the peer also has are recognised as repeats.
func (f *Feed) adoptHistory(ctx context.Context, nc *nats.Conn) {
	for range handoverAttempts {
		streams, err := f.fetchHistory(ctx, nc)
		if errors.Is(err, nats.ErrNoResponders) || ctx.Err() != nil {
			return
		}
		if err == nil {
			f.log.Info().Int("streams", streams).Msg("took history from a peer")
			return
		}
		f.log.Warn().Err(err).Msg("could not take history from a peer")
	}
}

func (f *Feed) fetchHistory(ctx context.Context, nc *nats.Conn) (streams int, err error) {
	inbox, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return 0, err
	}
	defer func() { _ = inbox.Unsubscribe() }()
	if err := nc.PublishRequest(f.peers, inbox.Subject, nil); err != nil {
		return 0, err
	}
	decoder := gob.NewDecoder(&pageReader{inbox: inbox})
	for ; ctx.Err() == nil; streams++ {
		var record streamRecord
		if err := decoder.Decode(&record); err != nil {
			return streams, err
		}
		if record.Version != handoverVersion {
			return streams, fmt.Errorf("the peer sends history in format %d, not %d", record.Version, handoverVersion)
		}
		if record.Channel == "" {
			return streams, nil
		}
		f.hub.adopt(record)
	}
	return streams, ctx.Err()
}

func (f *Feed) serveHistory(nc *nats.Conn) error {
	_, err := nc.QueueSubscribe(f.peers, "replicas", func(request *nats.Msg) {
		// Not in the handler, which catchUpWith waits for.
		go func() {
			if err := f.sendHistory(nc, request.Reply); err != nil {
				f.log.Warn().Err(err).Msg("could not hand history to a peer")
			}
		}()
	})
	return err
}

func (f *Feed) sendHistory(nc *nats.Conn, inbox string) error {
	// The copy must hold everything that was published before the newcomer subscribed.
	time.Sleep(routeSettle)
	if err := catchUpWith(nc); err != nil {
		return err
	}
	var records []streamRecord
	f.hub.eachStream(func(st *stream) { records = append(records, f.hub.record(st)) })

	pages := bufio.NewWriterSize(pageWriter{nc, inbox}, pageSize)
	encoder := gob.NewEncoder(pages)
	for _, record := range append(records, streamRecord{Version: handoverVersion}) {
		if err := encoder.Encode(record); err != nil {
			return err
		}
	}
	return pages.Flush()
}

// record shares the stream's frames, and copies none. The caller holds mu.
func (h *Hub) record(st *stream) streamRecord {
	record := streamRecord{
		Version: handoverVersion,
		Channel: st.key.Channel, Market: st.key.Market, Account: st.key.Account,
		Head: st.head, Base: st.history.base, Highest: st.seen.highest, Broken: st.broken,
		Fingerprints: st.seen.oldestFirst(),
		Events:       make([]eventRecord, st.history.count),
	}
	now := h.now()
	for i := range record.Events {
		record.Events[i] = eventRecord{st.history.at(i).frame, now - st.history.at(i).arrived}
	}
	return record
}

func (h *Hub) adopt(record streamRecord) {
	key := Key{Account: record.Account}
	key.Channel, key.Market = record.Channel, record.Market
	now := h.now()
	h.mu.Lock()
	defer h.mu.Unlock()
	st := h.stream(key)
	st.head, st.broken, st.published = record.Head, record.Broken, record.Head != 0
	st.seen = fingerprints{ring: record.Fingerprints, highest: record.Highest}
	st.adopted = record.Head
	st.history = history{base: record.Base}
	for _, event := range record.Events {
		st.history.push(event.Frame, now-event.Age, h.capacity(st))
	}
	h.measure(st)
}

// A pageWriter sends bytes as requests, so that the reader sets the pace.
type pageWriter struct {
	nc    *nats.Conn
	inbox string
}

func (w pageWriter) Write(data []byte) (written int, err error) {
	for written < len(data) {
		page := data[written:min(len(data), written+min(pageSize, int(w.nc.MaxPayload())))]
		if _, err := w.nc.Request(w.inbox, page, pageTimeout); err != nil {
			return written, err
		}
		written += len(page)
	}
	return written, nil
}

type pageReader struct {
	inbox *nats.Subscription
	page  []byte
}

func (r *pageReader) Read(dst []byte) (int, error) {
	if len(r.page) == 0 {
		msg, err := r.inbox.NextMsg(pageTimeout)
		if err != nil {
			return 0, err
		}
		if err := msg.Respond(nil); err != nil {
			return 0, err
		}
		r.page = msg.Data
	}
	n := copy(dst, r.page)
	r.page = r.page[n:]
	return n, nil
}
