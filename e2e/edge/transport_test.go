package edge

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/transport"
)

// newCertificate writes a self-signed certificate for loopback, over any that is in dir.
func newCertificate(t *testing.T, dir string) config.KeyPair {
	t.Helper()
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	return config.KeyPair{
		Cert: writeFile(t, filepath.Join(dir, "cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		Key:  writeFile(t, filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
	}
}

func trusting(t *testing.T, file string) *tls.Config {
	t.Helper()
	certificate, _ := os.ReadFile(file)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(certificate) {
		t.Fatal("no certificate in", file)
	}
	return &tls.Config{RootCAs: roots}
}

func startPlain(t *testing.T, yaml string) *brokertest.Broker { return brokertest.Start(t, yaml) }

func startTLS(t *testing.T, yaml string) *brokertest.Broker {
	pair := newCertificate(t, t.TempDir())
	b := brokertest.Start(t, yaml, func(o *config.Overrides) { o.TLSCert, o.TLSKey = pair.Cert, pair.Key })
	b.URL, b.TLS = "https://"+b.Addr, trusting(t, pair.Cert)
	return b
}

func TestACertificateIsRenewedUnderOpenSockets(t *testing.T) {
	t.Parallel()
	b := startTLS(t, "")
	s := b.Open(b.KeyToken(b.NewKey("alice")))
	serves := func(trust *tls.Config) bool {
		connection, err := tls.Dial("tcp", b.Addr, trust)
		return err == nil && connection.Close() == nil
	}

	writeFile(t, b.Overrides.TLSKey, []byte("half written"))
	brokertest.Eventually(t, "the bad files to be seen", func() bool {
		if !serves(b.TLS) {
			t.Fatal("the old certificate went")
		}
		return strings.Contains(b.Log(), "kept the old TLS certificate")
	})
	renewed := trusting(t, newCertificate(t, filepath.Dir(b.Overrides.TLSCert)).Cert)
	brokertest.Eventually(t, "the new certificate", func() bool { return serves(renewed) })

	s.ExpectNothing()
	b.MustAdmin(http.MethodPut, "/admin/bans/alice", "")
	s.ExpectClose(1008, "revoked")
}

func TestThePROXYProtocolIsBelievedFromTrustedPeersOnly(t *testing.T) {
	header := func(version byte, ip string) string {
		text, err := proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP(ip), Port: 1}, &net.TCPAddr{IP: net.ParseIP("192.0.2.99"), Port: 443}).Format()
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	b := brokertest.Start(t, behindProxy+"proxy_protocol: true")
	silent, err := net.Dial("tcp", b.Addr) // must not hold up the others
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	for version := byte(1); version <= 2; version++ {
		account, ip := fmt.Sprint("v", version), fmt.Sprint("192.0.2.", version)
		forged := strings.Replace(brokertest.Handshake(b.Token(account, "")), "Host:", "X-Forwarded-For: 198.51.100.1\r\nHost:", 1)
		r, _ := b.DialRaw(header(version, ip) + forged)
		r.Send(pingOp)
		if pong, view := r.Next(), viewAccount(b, account); pong.Op != "pong" || view.Sockets[0].IP != ip {
			t.Errorf("version %d: %s from %+v", version, pong.Text, view.Sockets)
		}
	}

	other := brokertest.Start(t, "trusted_proxies: [192.0.2.0/24]\nproxy_protocol: true")
	if _, response := other.DialRaw(header(1, "192.0.2.1") + brokertest.Handshake(other.Token("alice", ""))); response.Status != http.StatusBadRequest {
		t.Errorf("an untrusted peer's header got %d", response.Status)
	}
	other.Connect("alice", "").ExpectNothing()
}

func TestOneIPCannotHoldEveryDescriptorWithoutUpgrading(t *testing.T) {
	b := brokertest.Start(t, "")
	s := b.Connect("alice", "")
	var idle []net.Conn
	for range 1025 {
		connection, err := net.Dial("tcp", b.Addr)
		if err != nil {
			t.Fatal(err)
		}
		idle = append(idle, connection)
	}
	b.AwaitMetric(`wsbroker_drops_total{reason="pending_connections"}`, 1)
	s.ExpectNothing()
	for _, connection := range idle {
		_ = connection.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, connection)
		_ = connection.Close()
	}
	b.Connect("alice", "").ExpectNothing()
}

func TestEachTransportCanBeForcedAndSaysSo(t *testing.T) {
	t.Parallel()
	for _, mode := range []transport.Mode{transport.IOUring, transport.Epoll, transport.Portable} {
		t.Run(string(mode), func(t *testing.T) {
			probe, err := transport.New(transport.Config{Mode: mode})
			if err != nil {
				t.Skip(err)
			}
			probe.Close()
			b := startTLS(t, fmt.Sprintf("sockets: {transport: %s}", mode))
			s := b.Connect("alice", "")
			head := s.Subscribe("trades", "A").SeqAtJoin
			pump(t, b, s, &head, 20)
			if b.Metric(fmt.Sprintf(`wsbroker_transport_info{transport=%q}`, mode)) != 1 || !strings.Contains(b.Log(), fmt.Sprintf(`"transport":%q`, mode)) {
				t.Error("the metric or the log does not name it")
			}
		})
	}
}

func TestBadTextInAFirstFragmentIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	const firstFragment = 0x01
	r := brokertest.Start(t, "").ConnectRaw("alice", "")
	r.Send(brokertest.Masked(firstFragment, "\xff"))
	if got := r.Closed(); got != "1007 invalid_utf8" {
		t.Errorf("got %s", got)
	}
}
