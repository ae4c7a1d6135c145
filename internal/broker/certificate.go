package broker

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/config"
)

// certificateRecheck is how stale a certificate may be when a handshake or a scrape looks at it.
const certificateRecheck = 2 * time.Second

// A certificate follows its files, so that a renewal needs neither a restart nor a signal. It is nil without TLS.
type certificate struct {
	files   config.KeyPair
	log     zerolog.Logger
	current atomic.Pointer[tls.Certificate]
	checked atomic.Int64 // unix nanoseconds
}

func loadCertificate(files config.KeyPair, registry prometheus.Registerer, log zerolog.Logger) (*certificate, error) {
	if files.Cert == "" {
		return nil, nil
	}
	c := &certificate{files: files, log: log}
	if err := c.reload(); err != nil {
		return nil, err
	}
	return c, registry.Register(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "wsbroker_certificate_expiry_timestamp_seconds", Help: "When the TLS certificate in use expires."},
		func() float64 { return float64(c.fresh().Leaf.NotAfter.Unix()) }))
}

func (c *certificate) reload() error {
	if c == nil {
		return nil
	}
	pair, err := c.files.Load()
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	if old := c.current.Swap(&pair); old == nil || !old.Leaf.Equal(pair.Leaf) {
		c.log.Info().Time("not_after", pair.Leaf.NotAfter).Msg("loaded the TLS certificate")
	}
	return nil
}

func (c *certificate) config() *tls.Config {
	if c == nil {
		return nil
	}
	// HTTP/2 has no upgrade. Small first records would only add to the cost of a batch.
	return &tls.Config{GetCertificate: c.get, NextProtos: []string{"http/1.1"}, DynamicRecordSizingDisabled: true}
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.fresh(), nil }

func (c *certificate) fresh() *tls.Certificate {
	now, checked := time.Now().UnixNano(), c.checked.Load()
	if time.Duration(now-checked).Abs() > certificateRecheck && c.checked.CompareAndSwap(checked, now) {
		if err := c.reload(); err != nil {
			c.log.Warn().Err(err).Msg("kept the old TLS certificate")
		}
	}
	return c.current.Load()
}
