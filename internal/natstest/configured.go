package natstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A Server is one NATS server, run from the text of a configuration file.
type Server struct {
	*server.Server
	t    testing.TB
	path string
}

// Configure starts a server on a free loopback port, with a store of its own, and stops it when the test ends.
func Configure(t testing.TB, text string) *Server {
	t.Helper()
	s := &Server{t: t, path: filepath.Join(t.TempDir(), "nats.conf")}
	s.Server = Run(t, s.options(text))
	return s
}

// Reconfigure applies another text, as a reload does.
func (s *Server) Reconfigure(text string) {
	s.t.Helper()
	if err := s.ReloadOptions(s.options(text)); err != nil {
		s.t.Fatal(err)
	}
}

func (s *Server) options(text string) *server.Options {
	s.t.Helper()
	text = fmt.Sprintf("listen: \"127.0.0.1:-1\"\nstore_dir: %q\n%s", filepath.Dir(s.path), text)
	if err := os.WriteFile(s.path, []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
	options, err := server.ProcessConfigFile(s.path)
	if err != nil {
		s.t.Fatal(err)
	}
	options.NoSigs, options.NoLog = true, true
	return options
}

// Certificate writes a self-signed certificate that is good for the name localhost alone, and its key.
func Certificate(t testing.TB) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	err = errors.Join(certErr, keyErr,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return certFile, keyFile
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
