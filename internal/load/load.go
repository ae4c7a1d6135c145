// Package load drives a broker as real clients do, and checks what they receive.
//
// Open connects a Fleet of clients. Each Run then publishes stamped events to
// NATS on a fixed schedule, and the clients check the order of every event and
// time it from when it was due. An event's path is publish.go, socket.go,
// decode.go (or memo.go) and client.go; no delivery of a stamped event allocates.
package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// A Target is the server under test, and the way to feed it.
type Target struct {
	// URLs are ws:// or wss:// addresses. Clients are dealt out over them.
	URLs    []string
	Dialect Dialect
	TLS     *tls.Config
	// Sources, if valid, holds the local addresses that clients connect from.
	Sources netip.Prefix

	NATS        string
	NATSOptions []nats.Option
	// Subjects holds the broker's prefixes, where they are not the defaults.
	Subjects config.Subjects
	// Channels are the broker's, if it said. See Traffic.Bind.
	Channels map[string]policy.Channel
	// Numbered adds the Wsbroker-Seq header, for a broker with --sequence publisher.
	Numbered bool
	// Lossy marks a server that may drop events unannounced when overloaded. A search goes on past such a step.
	Lossy bool

	// Usage, if set, reads what the server has consumed so far.
	Usage func(context.Context) (Usage, error)
	// Opening, if set, is told now and then how many sockets Open has connected.
	Opening func(sockets int)
}

// A Dialect is a server's protocol above WebSocket.
type Dialect interface {
	// Query returns the query string of one upgrade to Target.URLs[server], minting a token if need be.
	Query(ctx context.Context, server int, who Identity) (string, error)
	// Subscribe returns the messages that a client sends once it is connected.
	Subscribe(cursors []Cursor) [][]byte
	// Decode tells the client what one message says. It must not keep the message.
	Decode(message []byte, c *Client)
}

// An Identity is what a client's token says of it.
type Identity struct {
	Account, Tier string
	Permissions   []string
}

// A Cursor is a stream to subscribe to, and the last seq seen on it, or 0. Those of one Subscription come together.
type Cursor struct {
	Subscription *Subscription
	Market       string
	Since        uint64
}

// A Shape is who listens to what, where all clients are alike. For other traffic it holds totals and maxima.
type Shape struct {
	Sockets int `json:"sockets"`
	Markets int `json:"markets"`
	// Subscriptions is the number of markets that each socket holds.
	Subscriptions int `json:"subscriptions"`
	// Payload is the size of an event's payload, in bytes.
	Payload int `json:"payload_bytes"`
}

// Fanout is the mean number of deliveries that one event causes.
func (s Shape) Fanout() float64 {
	return float64(s.Sockets) * float64(s.Subscriptions) / float64(s.Markets)
}

const (
	maxSockets       = 1_000_000
	maxMarkets       = 1_000_000
	maxSubscriptions = 20_000
	maxPayload       = 512 << 10
	maxRate          = 10_000_000
)

// Validate says what is wrong with a shape, if anything.
func (s Shape) Validate() error {
	switch {
	case s.Sockets < 1 || s.Sockets > maxSockets:
		return fmt.Errorf("--sockets must be from 1 to %d", maxSockets)
	case s.Markets < 1 || s.Markets > maxMarkets:
		return fmt.Errorf("--markets must be from 1 to %d", maxMarkets)
	case s.Subscriptions < 1 || s.Subscriptions > min(s.Markets, maxSubscriptions):
		return fmt.Errorf("--subscriptions must be from 1 to --markets (%d), and at most %d", s.Markets, maxSubscriptions)
	case s.Payload < minPayload || s.Payload > maxPayload:
		return fmt.Errorf("--payload must be from %d to %d bytes", minPayload, maxPayload)
	}
	return nil
}

// A Plan is what happens during one run.
type Plan struct {
	// Rate is events a second, over all feeds together.
	Rate     float64
	Duration time.Duration
	// MaxP99, unless zero, fails a run that is slower or that loses anything, even with notice.
	MaxP99 time.Duration
	// GiveUp ends the run as soon as it can no longer meet MaxP99.
	GiveUp bool

	// Storm cuts every socket a second into the run. The run lasts until all are back.
	Storm bool
	// Churn is how many sockets a second are cut, to come back under a new account.
	Churn float64
	// Hostile is the number of extra clients that flood, stall or churn. They are not measured.
	Hostile int

	// Progress, if set, is called with each sample.
	Progress func(Sample)
}

// Validate says what is wrong with a plan, if anything.
func (p Plan) Validate() error {
	switch {
	case !(p.Rate >= 0 && p.Rate <= maxRate):
		return fmt.Errorf("--rate must be from 0 to %d", maxRate)
	case p.Duration <= 0:
		return errors.New("--duration must be positive")
	case p.MaxP99 < 0:
		return errors.New("--max-p99 must not be negative")
	case !(p.Churn >= 0 && p.Churn <= maxRate):
		return fmt.Errorf("--churn must be from 0 to %d", maxRate)
	}
	return nil
}
