package bus

import (
	"crypto/x509"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/wsbroker/wsbroker/internal/config"
)

// authenticate checks each file now. The options read it again at every dial, so a renewal needs no restart.
func (b *Bus) authenticate(cfg config.NATS) error {
	if cfg.User != "" {
		b.options = append(b.options, nats.UserInfo(cfg.User, string(cfg.Password)))
	}
	for _, file := range []struct {
		flag, path string
		option     nats.Option
	}{
		{"--nats-credentials", cfg.Credentials, credentialsFile(cfg.Credentials)},
		{"--nats-nkey", cfg.NKey, seedFile(cfg.NKey)},
		{"--nats-ca", cfg.CA, rootsFile(cfg.CA)},
		{"--nats-cert and --nats-key", cfg.Cert, clientCertificate(cfg.KeyPair)},
	} {
		if file.path == "" {
			continue
		}
		if err := file.option(&nats.Options{}); err != nil {
			return fmt.Errorf("%s: %w", file.flag, err)
		}
		b.options = append(b.options, file.option)
	}
	return nil
}

// These options stand in for the library's own, which cannot read a file that has a byte-order mark.

func credentialsFile(path string) nats.Option {
	return func(o *nats.Options) error {
		text, err := config.ReadText(path)
		if err != nil {
			return err
		}
		return nats.UserCredentialBytes(text)(o)
	}
}

func seedFile(path string) nats.Option {
	return func(o *nats.Options) error {
		text, err := config.ReadText(path)
		if err != nil {
			return err
		}
		pair, err := nkeys.ParseDecoratedUserNKey(text)
		if err != nil {
			return err
		}
		public, err := pair.PublicKey()
		if err != nil {
			return err
		}
		return nats.Nkey(public, pair.Sign)(o)
	}
}

func rootsFile(path string) nats.Option {
	return func(o *nats.Options) error {
		return nats.ClientTLSConfig(o.TLSCertCB, func() (*x509.CertPool, error) { return config.ReadRoots(path) })(o)
	}
}

func clientCertificate(files config.KeyPair) nats.Option {
	return func(o *nats.Options) error { return nats.ClientTLSConfig(files.Load, o.RootCAsCB)(o) }
}
