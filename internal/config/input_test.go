package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"golang.org/x/text/encoding/unicode"

	"github.com/wsbroker/wsbroker/internal/policy"
)

func TestOtherSpellingsInAFile(t *testing.T) {
	for written, clean := range map[string]string{
		"sockets: {per_ip: 9.0, max: 1e3, drain_code: 1001.0, frame_burst: +3}":   "sockets: {per_ip: 9, max: 1000, drain_code: 1001, frame_burst: 3}",
		"history: {bytes: 1.5 GiB}\nsockets: {backlog: 4096.0, replay_rate: 1e6}": "history: {bytes: 1536MiB}\nsockets: {backlog: 4096, replay_rate: 1mb}",
		"sockets: {max_age: 2 H, close_timeout: 500MS, compression: 1}":           "sockets: {max_age: 2h, close_timeout: 500ms, compression: true}",
		"budgets: {order: {scope: ACCOUNT, capacity: 30.0, refill: 30.0/S}}":      "budgets: {order: {capacity: 30, refill: 30/s}}",
		"Policy: Kraken\nAdmin-Listen: :1\nSOCKETS: {Transport: EPOLL}":           "policy: kraken\nadmin_listen: :1\nsockets: {transport: epoll}",
		"channels: {depth: {scope: Market, kind: BOOK, tiers: pro}}":              "channels: {depth: {scope: market, kind: book, tiers: [Pro], max_entries: 100000}}",
		"markets: A,B, C\ntrusted_proxies: 10.0.0.1, 10.0.0.2":                    "markets: [A, B, C]\ntrusted_proxies: [10.0.0.1, 10.0.0.2]",
		"forwarded_header: forwarded\nallowed_origins: App.Example.com":           "forwarded_header: Forwarded\nallowed_origins: [app.example.com]",
		"tokens: {jwt: {pem_files: a.pem, algorithms: [rs256, EDDSA]}}":           "tokens: {jwt: {pem_files: a.pem, algorithms: [RS256, EdDSA]}}",
		`nats: {user: u, password: "p \r\n", inbox_prefix: in.}`:                  `nats: {user: u, password: "p ", inbox_prefix: in}`,
	} {
		if got, want := mustParse(t, written), mustParse(t, clean); !reflect.DeepEqual(got, want) {
			t.Errorf("%q was read as\n%s", written, got.YAML())
		}
	}
}

// fromEnvironment loads the settings as the command does.
func fromEnvironment(t *testing.T, file string, variables map[string]string) *Config {
	t.Helper()
	for name, value := range variables {
		t.Setenv(name, value)
	}
	var o Overrides
	if err := CleanEnvironment(); err != nil {
		t.Fatal(err)
	}
	if _, err := kong.Must(&o, FlagOptions()...).Parse(nil); err != nil {
		t.Fatal(err)
	}
	c, err := Parse("f.yaml", []byte(file), o)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryEmptyVariableIsUnset(t *testing.T) {
	const file = "cluster: true\ntrusted_hops: 1\ntrusted_proxies: 10.0.0.1\nnats: {urls: n1, tls_first: true, user: u, password: p}"
	for _, empty := range []string{"", " ", "\r", "\n", `""`} {
		variables := map[string]string{}
		for _, flag := range kong.Must(&Overrides{}, kong.NoDefaultHelp()).Model.Flags {
			variables[flag.Envs[0]] = empty
		}
		if got := fromEnvironment(t, file, variables); !reflect.DeepEqual(got, mustParse(t, file)) {
			t.Errorf("%q gave\n%s", empty, got.YAML())
		}
	}
}

func TestVariablesAsEnvFilesAndEchoWriteThem(t *testing.T) {
	got := fromEnvironment(t, "", map[string]string{
		"WSBROKER_POLICY": "Kraken\r", "WSBROKER_NETWORK": "\uFEFFmain\r\n", "WSBROKER_DATA_DIR": `"/var/lib/my data"`, "WSBROKER_LISTEN": " :1 ",
		"WSBROKER_CLUSTER": "ON\r", "WSBROKER_NATS": "n1:1\nn2:2,", "WSBROKER_TRUSTED_PROXIES": "10.0.0.1 10.0.0.2", "WSBROKER_TRUSTED_HOPS": "2.0",
		"WSBROKER_NATS_USER": "u\n", "WSBROKER_NATS_PASSWORD": "' p '\n",
	})
	want := mustParse(t, `{policy: kraken, network: main, data_dir: /var/lib/my data, listen: ":1", cluster: true,
trusted_proxies: [10.0.0.1, 10.0.0.2], trusted_hops: 2, nats: {urls: ["n1:1", "n2:2"], user: u, password: "' p '"}}`)
	if !reflect.DeepEqual(got, want) {
		t.Error(got.YAML())
	}
}

func TestReadText(t *testing.T) {
	const text = "-----BEGIN A-----\nAAAA\n"
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows + windows)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text + text)
	path := filepath.Join(t.TempDir(), "saved")
	for _, saved := range []string{windows + text, "\uFEFF" + windows + "\uFEFF" + text, little, big} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadText(path); string(got) != text+text {
			t.Errorf("%q: %q, %v", saved, got, err)
		}
	}
}

func TestDefaultChannelsYieldOnlyToTheFile(t *testing.T) {
	book := policy.Channel{Scope: policy.PerMarket, Kind: policy.Book, Depths: []int{10}}
	c, err := Parse("f.yaml", []byte("channels: {depth: {scope: public, kind: state}, ticker: null}"),
		Overrides{DefaultChannels: map[string]policy.Channel{"depth": book, "book": book, "ticker": book}})
	if err != nil {
		t.Fatal(err)
	}
	if _, kept := c.Channels["ticker"]; kept || c.Channels["depth"].Kind != policy.State || c.Channels["book"].Kind != policy.Book {
		t.Error(c.Channels)
	}
}

func TestAnOlderFileMayHoldTheRootOfTheNewSubjects(t *testing.T) {
	if c := mustParse(t, "subjects: {presence: wsbroker}"); c.Subjects.Cancel != "wsbroker.cancel" {
		t.Error(c.Subjects)
	}
}

func TestSettingsThatHaveNoEffectAreWarnedOf(t *testing.T) {
	for text, want := range map[string]string{
		"trusted_hops: 1":             "trusted_hops: has no effect without trusted_proxies",
		"forwarded_header: Forwarded": "forwarded_header: has no effect without trusted_proxies",
		"nats: {tls_first: true}":     "nats.tls_first: has no effect without --nats",
	} {
		if warnings := mustParse(t, text).Warnings(); len(warnings) != 1 || !strings.HasPrefix(warnings[0], want) {
			t.Errorf("%q: %v", text, warnings)
		}
	}
}
