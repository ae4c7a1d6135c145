package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"time"
)

// tls runs the firehose with and without TLS on the public listener.
func (l *lab) tls(ctx context.Context, t *table) error {
	pair, trust, err := l.selfSigned()
	if err != nil {
		return err
	}
	firehose := func(row string, guess float64, flags ...string) error {
		s, err := l.startBroker(ctx, l.ServerCPU, l.feedURL, flags...)
		if err != nil {
			return err
		}
		defer s.stop()
		if len(flags) > 0 {
			s.target.URLs, s.target.TLS = []string{"wss://" + s.broker.Listen + "/ws"}, trust
		}
		return l.search(ctx, t, row, s.target, l.scenario("firehose"), guess)
	}
	guess := contenders["wsbroker"].guess["firehose"]
	for range l.Runs {
		if err := firehose("TLS", guess/3, "--tls-cert", pair, "--tls-key", pair); err != nil {
			return err
		}
		if err := firehose("plain", guess); err != nil {
			return err
		}
	}
	t.compare("TLS", "plain")
	return nil
}

// selfSigned makes a certificate for 127.0.0.1. It returns a PEM file that holds it and its key, and client settings that trust it.
func (l *lab) selfSigned() (pair string, trust *tls.Config, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return "", nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return "", nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	trust = &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(certPEM)
	pair, err = l.write(".pem", string(certPEM)+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	return pair, trust, err
}
