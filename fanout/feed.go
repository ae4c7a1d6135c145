package fanout

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

const seqHeader = "Wsbroker-Seq"

// A Feed keeps a link to NATS and publishes what it carries to a hub.
type Feed struct {
	hub      *Hub
	dial     Dialer
	subjects config.Subjects
	// peers is where replicas ask each other for history. It is empty unless cursors move between replicas.
	peers string
	log   zerolog.Logger
	noisy zerolog.Logger

	link    atomic.Pointer[nats.Conn] // nil while down
	started chan struct{}             // closed at the first connection
	lostAt  atomic.Int64              // on the hub's clock
	stop    context.CancelFunc
	running sync.WaitGroup
}

// A Dialer opens a connection to the feed's NATS.
type Dialer func(name string, options ...nats.Option) (*nats.Conn, error)

// StartFeed connects in the background, and reconnects until Close.
func StartFeed(hub *Hub, cfg *config.Config, dial Dialer, log zerolog.Logger) *Feed {
	ctx, stop := context.WithCancel(context.Background())
	f := &Feed{
		hub: hub, dial: dial, subjects: cfg.Subjects, stop: stop, started: make(chan struct{}),
		log:   log,
		noisy: log.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second}),
	}
	if cfg.Cluster && hub.publisherSeq {
		f.peers = "wsbroker." + cfg.Network + ".history"
	}
	f.running.Go(func() { f.run(ctx) })
	return f
}

// Close ends the link.
func (f *Feed) Close() {
	f.stop()
	f.running.Wait()
}

// receive takes one message from NATS to the hub.
func (f *Feed) receive(name string, private bool, msg *nats.Msg) {
	f.hub.metrics.FeedMessages.Inc()
	key, reason := f.route(name, private)
	if reason != "" {
		f.drop(msg, reason, "its subject names no stream")
		return
	}
	if !json.Valid(msg.Data) || !utf8.Valid(msg.Data) {
		f.drop(msg, string(gapBadPayload), "its body is not JSON in UTF-8")
		f.hub.lose(key, gapBadPayload)
		return
	}
	var seq uint64
	if f.hub.publisherSeq {
		var err error
		if seq, err = parseSeq(msg.Header.Get(seqHeader)); err != nil {
			f.drop(msg, string(gapBadSeq), "its "+seqHeader+" header is not a number from 1 to 2^53-1")
			f.hub.lose(key, gapBadSeq)
			return
		}
	}
	if !f.hub.publish(key, seq, msg.Data) {
		f.hub.metrics.Drops.WithLabelValues("duplicate").Inc()
	}
}

// route reads a subject, less its prefix. It returns the stream, or the reason why there is none.
func (f *Feed) route(name string, private bool) (key Key, reason string) {
	name, rest, _ := strings.Cut(name, ".")
	channel, declared := (*f.hub.channels.Load())[name]
	if !declared || private != (channel.Scope == policy.PerAccount) {
		return key, "undeclared_channel"
	}
	key.Channel = name
	valid := rest == ""
	switch channel.Scope {
	case policy.PerMarket:
		key.Market, valid = rest, policy.ValidMarket(rest)
	case policy.PerAccount:
		key.Account, valid = policy.CanonicalAccount(rest)
	}
	if !valid {
		return key, "invalid_subject"
	}
	return key, ""
}

func parseSeq(text string) (uint64, error) {
	seq, err := strconv.ParseUint(text, 10, 64)
	if err == nil && (seq == 0 || seq > frames.MaxSeq) {
		err = errors.New("out of range")
	}
	return seq, err
}

func (f *Feed) drop(msg *nats.Msg, reason, why string) {
	f.hub.metrics.Drops.WithLabelValues(reason).Inc()
	f.noisy.Warn().Str("subject", msg.Subject).Str("reason", reason).Msg("dropped a feed message: " + why)
}
