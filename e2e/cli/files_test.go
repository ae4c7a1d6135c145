//go:build unix

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/wsbroker/wsbroker/internal/natstest"
)

// savedOnWindows writes text with CRLF and a byte-order mark, and returns the path.
func savedOnWindows(t *testing.T, text []byte, as encoding.Encoding) string {
	t.Helper()
	saved, err := as.NewEncoder().String(strings.ReplaceAll(string(text), "\n", "\r\n"))
	path := filepath.Join(t.TempDir(), "saved")
	if err != nil || os.WriteFile(path, []byte(saved), 0o600) != nil {
		t.Fatal("cannot write", path, err)
	}
	return path
}

func TestKeysAndCertificatesThatWindowsSavedStartABroker(t *testing.T) {
	t.Parallel()
	certFile, keyFile := natstest.Certificate(t)
	cert, _ := os.ReadFile(certFile)
	key, _ := os.ReadFile(keyFile)
	user, _ := nkeys.CreateUser()
	seed, _ := user.Seed()
	public, _ := user.PublicKey()
	server := natstest.Configure(t, fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %[1]q, verify: true, timeout: 30}\n"+
		"authorization {users: [{nkey: %[3]s}], timeout: 30}", certFile, keyFile, public))

	for _, as := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		cert, key := savedOnWindows(t, cert, as), savedOnWindows(t, key, as)
		serve(t, t.TempDir(), fmt.Sprintf("tokens: {jwt: {pem_files: [%q]}}", cert),
			"--tls-cert", cert, "--tls-key", key, "--nats", strings.Replace(server.ClientURL(), "127.0.0.1", "localhost", 1),
			"--nats-ca", cert, "--nats-cert", cert, "--nats-key", key, "--nats-nkey", savedOnWindows(t, append(seed, '\n'), as)).Ready()
	}
}

func TestALedgerThatLinksToNothingIsNotReplaced(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	target := filepath.Join(dir, "unmounted.db")
	if err := os.Symlink(target, filepath.Join(dir, "ledger.db")); err != nil {
		t.Fatal(err)
	}
	expectFailure(t, serve(t, dir, "", "--data-dir", dir), "ledger.db is damaged")
	if _, err := os.Stat(target); err == nil {
		t.Error("an empty ledger was made")
	}
}
