// Package bus reaches NATS: an external server with its credentials, or one embedded in the process.
package bus

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/config"
)

// A Bus makes connections to one NATS deployment.
type Bus struct {
	urls     string
	options  []nats.Option
	embedded *server.Server
}

// Open starts the embedded server if no URL is set. Otherwise it only checks that the credentials can be read.
func Open(cfg config.NATS) (*Bus, error) {
	// By default the client takes minutes to notice a dead link.
	b := &Bus{urls: strings.Join(cfg.URLs, ","), options: []nats.Option{nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(3)}}
	if len(cfg.URLs) == 0 {
		return b, b.embed(cfg.Listen)
	}
	return b, b.authenticate(cfg)
}

func (b *Bus) authenticate(cfg config.NATS) error {
	if cfg.User != "" {
		b.options = append(b.options, nats.UserInfo(cfg.User, string(cfg.Password)))
	}
	if cfg.Credentials != "" {
		if _, err := os.Stat(cfg.Credentials); err != nil {
			return fmt.Errorf("--nats-credentials: %w", err)
		}
		b.options = append(b.options, nats.UserCredentials(cfg.Credentials))
	}
	if cfg.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(cfg.NKey)
		if err != nil {
			return fmt.Errorf("--nats-nkey: %w", err)
		}
		b.options = append(b.options, option)
	}
	if cfg.CA != "" {
		if err := nats.RootCAs(cfg.CA)(&nats.Options{}); err != nil {
			return fmt.Errorf("--nats-ca: %w", err)
		}
		b.options = append(b.options, nats.RootCAs(cfg.CA))
	}
	if cfg.Cert != "" {
		if _, err := tls.LoadX509KeyPair(cfg.Cert, cfg.Key); err != nil {
			return fmt.Errorf("--nats-cert and --nats-key: %w", err)
		}
		b.options = append(b.options, nats.ClientCert(cfg.Cert, cfg.Key))
	}
	return nil
}

// embed runs core NATS only. It has no JetStream and stores nothing, so a publisher can reach no key or token.
func (b *Bus) embed(listen string) error {
	// The server would only log that its port is taken.
	probe, err := net.Listen("tcp", listen)
	if err != nil {
		return fmt.Errorf("the embedded NATS server cannot listen: %w; move it with --nats-listen, or use a running one with --nats", err)
	}
	address := probe.Addr().(*net.TCPAddr)
	if err := probe.Close(); err != nil {
		return err
	}
	options := &server.Options{Host: address.IP.String(), Port: address.Port, NoSigs: true, NoLog: true}
	if strings.HasSuffix(listen, ":0") {
		options.Port = server.RANDOM_PORT
	}
	if b.embedded, err = server.NewServer(options); err != nil {
		return err
	}
	b.embedded.Start()
	if !b.embedded.ReadyForConnections(10 * time.Second) {
		b.embedded.Shutdown()
		return errors.New("the embedded NATS server did not start; try another --nats-listen")
	}
	b.urls, b.options = b.embedded.ClientURL(), append(b.options, nats.InProcessServer(b.embedded))
	return nil
}

// EmbeddedURL is where publishers reach the embedded server, or empty if there is none.
func (b *Bus) EmbeddedURL() string {
	if b.embedded == nil {
		return ""
	}
	return b.embedded.ClientURL()
}

// Dial opens one connection, named for its purpose.
func (b *Bus) Dial(purpose string, options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(b.urls, slices.Concat(b.options, []nats.Option{nats.Name("wsbroker " + purpose)}, options)...)
}

// DialForever opens a connection that waits for NATS, and never gives up on it.
// It has no reconnect buffer: what is sent while the link is down fails at
// once, and cannot arrive after its sender has given up.
func (b *Bus) DialForever(purpose string, log zerolog.Logger) (*nats.Conn, error) {
	noisy := log.Sample(&zerolog.BurstSampler{Burst: 5, Period: 10 * time.Second})
	return b.Dial(purpose,
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			noisy.Warn().Err(err).Str("connection", purpose).Msg("NATS reported an error")
		}))
}

// Close stops the embedded server.
func (b *Bus) Close() {
	if b.embedded != nil {
		b.embedded.Shutdown()
		b.embedded.WaitForShutdown()
	}
}
