// Package brokertest runs real brokers on loopback for tests, and talks to them as users do.
package brokertest

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/broker"
	"github.com/wsbroker/wsbroker/internal/config"
)

// Patience is how long a test waits for anything. It is long, so that a busy machine fails nothing.
const Patience = 45 * time.Second

// Roomy is config for tests that are not about the per-IP limits.
const Roomy = "sockets: {per_ip: unlimited, upgrade_rate: unlimited}\n"

// A Broker is a running broker and the means to reach it.
type Broker struct {
	Endpoint
	*broker.Broker
	// Overrides is what it was started with. A second Start with it is a restart.
	Overrides config.Overrides

	log       *lockedText
	publisher *nats.Conn
	drain     sync.Once
}

// Start runs a broker with a config file's text, on free ports, until the test ends.
func Start(t testing.TB, yaml string, adjust ...func(*config.Overrides)) *Broker {
	t.Helper()
	const free = "127.0.0.1:0"
	b := &Broker{log: &lockedText{}, Overrides: config.Overrides{Listen: free, AdminListen: free, NATSListen: free, DataDir: t.TempDir()}}
	for _, change := range adjust {
		change(&b.Overrides)
	}
	cfg, err := config.Parse("test.yaml", []byte(yaml), b.Overrides)
	if err != nil {
		t.Fatal(err)
	}
	if b.Broker, err = broker.Start(t.Context(), cfg, zerolog.New(b.log).Level(zerolog.DebugLevel)); err != nil {
		t.Fatal(err)
	}
	b.Endpoint = Endpoint{T: t, URL: "http://" + b.Addr, AdminURL: "http://" + b.AdminAddr, Secret: b.AdminSecret}
	t.Cleanup(func() {
		b.Stop()
		if log := b.Log(); t.Failed() {
			t.Logf("the end of the broker's log:\n%s", log[max(0, len(log)-3000):])
		}
	})
	if b.publisher, err = b.Bus.Dial("test publisher", reconnectForever); err != nil {
		t.Fatal(err)
	}
	return b
}

// reconnectForever waits for NATS, and fails what is published meanwhile.
func reconnectForever(o *nats.Options) error {
	o.AllowReconnect, o.RetryOnFailedConnect, o.IgnoreAuthErrorAbort = true, true, true
	o.MaxReconnect, o.ReconnectWait, o.ReconnectBufSize = -1, 50*time.Millisecond, -1
	return nil
}

// Drain is the broker's, but may be followed by Stop.
func (b *Broker) Drain(ctx context.Context) { b.drain.Do(func() { b.Broker.Drain(ctx) }) }

// Stop drops every socket at once and closes the broker.
func (b *Broker) Stop() {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	b.Drain(over)
	b.publisher.Close()
	b.Close()
}

// Reload applies a new config file's text, as SIGHUP does.
func (b *Broker) Reload(yaml string) {
	b.Broker.Reload(func() (*config.Config, error) { return config.Parse("test.yaml", []byte(yaml), b.Overrides) })
}

// Log is everything that the broker has logged, at debug level.
func (b *Broker) Log() string { return b.log.String() }

// NATS is a connection of the test's own to the broker's NATS.
func (b *Broker) NATS() *nats.Conn { return b.publisher }

// Publish sends a message. It does not wait for the broker to have it; see Settle.
func (b *Broker) Publish(subject, body string) {
	b.T.Helper()
	if err := b.publisher.Publish(subject, []byte(body)); err != nil {
		b.T.Error(err)
	}
}

// PublishSeq sends a message with a publisher's number.
func (b *Broker) PublishSeq(subject string, seq uint64, body string) {
	b.T.Helper()
	msg := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{"Wsbroker-Seq": {strconv.FormatUint(seq, 10)}}}
	if err := b.publisher.PublishMsg(msg); err != nil {
		b.T.Error(err)
	}
}

// Settle returns when the broker has taken in everything that was published through b.
func (b *Broker) Settle() {
	b.T.Helper()
	// A message on an undeclared channel is counted, and follows the others down each of the feed's two subscriptions.
	const marks = `wsbroker_drops_total{reason="undeclared_channel"}`
	before := b.Metric(marks)
	b.Publish("md.settle", "0")
	b.Publish("acct.settle", "0")
	Eventually(b.T, "the feed to be taken in", func() bool { return b.Metric(marks) >= before+2 })
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
