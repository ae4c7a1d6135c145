package tokens

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/wsbroker/wsbroker/internal/config"
)

const (
	jwksRefresh = 5 * time.Minute
	jwksTimeout = 2 * time.Second
	// jwksRetry spaces the fetches that an unknown kid causes, since anybody can send one.
	jwksRetry = 5 * time.Second
)

// venueKeys is every key that may have signed a JWT. Each algorithm accepts
// only its own type of key, so a public key can never serve as an HMAC secret.
type venueKeys struct {
	fixed   []jwt.VerificationKey
	jwksURL string
	jwks    keyfunc.Keyfunc
	stop    context.CancelFunc
}

func loadVenueKeys(cfg config.JWT, log zerolog.Logger) (*venueKeys, error) {
	keys := &venueKeys{jwksURL: cfg.JWKSURL, stop: func() {}}
	if cfg.Secret != "" {
		keys.fixed = append(keys.fixed, []byte(cfg.Secret))
	}
	for _, file := range cfg.PEMFiles {
		if err := keys.addPEM(file); err != nil {
			return nil, fmt.Errorf("tokens.jwt.pem_files: %s: %w", file, err)
		}
	}
	if cfg.JWKSURL == "" {
		return keys, nil
	}
	ctx, stop := context.WithCancel(context.Background())
	jwks, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{cfg.JWKSURL}, keyfunc.Override{
		HTTPTimeout:       jwksTimeout,
		RefreshInterval:   jwksRefresh,
		RefreshUnknownKID: rate.NewLimiter(rate.Every(jwksRetry), 1),
		RateLimitWaitMax:  jwksTimeout,
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) {
			return func(_ context.Context, err error) { log.Warn().Err(err).Msg("could not fetch the JWKS") }
		},
	})
	if err != nil {
		stop()
		return nil, fmt.Errorf("tokens.jwt.jwks_url: %w", err)
	}
	keys.jwks, keys.stop = jwks, stop
	return keys, nil
}

// inherit keeps the old JWKS if a reload could not fetch the same URL, so that it locks nobody out.
func (k *venueKeys) inherit(old *venueKeys) {
	if k.jwks == nil || k.jwksURL != old.jwksURL {
		return
	}
	if fetched, _ := k.jwks.Storage().KeyReadAll(context.Background()); len(fetched) == 0 {
		k.jwks = old.jwks
		k.stop, old.stop = old.stop, k.stop
	}
}

func (k *venueKeys) addPEM(file string) error {
	rest, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	block, rest := pem.Decode(rest)
	if block == nil {
		return errors.New("holds no PEM block")
	}
	for ; block != nil; block, rest = pem.Decode(rest) {
		key, err := parsePublicKey(block)
		if err != nil {
			return err
		}
		k.fixed = append(k.fixed, key)
	}
	return nil
}

func parsePublicKey(block *pem.Block) (jwt.VerificationKey, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	default:
		return nil, fmt.Errorf("holds a %s, not a public key or a certificate", block.Type)
	}
}

func (k *venueKeys) empty() bool { return len(k.fixed) == 0 && k.jwks == nil }

func (k *venueKeys) close() { k.stop() }

func (k *venueKeys) keyfunc(ctx context.Context) jwt.Keyfunc {
	return func(token *jwt.Token) (any, error) {
		candidates := jwt.VerificationKeySet{Keys: slices.Clone(k.fixed)}
		if k.jwks == nil {
			return candidates, nil
		}
		published, _ := k.jwks.KeyfuncCtx(ctx)(token)
		if set, ok := published.(jwt.VerificationKeySet); ok {
			candidates.Keys = append(candidates.Keys, set.Keys...)
		} else if published != nil {
			candidates.Keys = append(candidates.Keys, published)
		}
		return candidates, nil
	}
}
