package config

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/text/encoding/unicode"

	"github.com/wsbroker/wsbroker/internal/policy"
)

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("f.yaml", []byte(text), Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEmptyFilesGiveTheDefaults(t *testing.T) {
	want := mustParse(t, "")
	if pro := want.FirstTier(); pro.Name != "Pro" || pro.Sockets != 5 || pro.Subscriptions != 50 || pro.FrameRate != 10 || len(want.Channels) != 10 {
		t.Fatalf("default tier %+v, %d channels", pro, len(want.Channels))
	}
	for _, text := range []string{"\n", "# nothing\n", "---\n", "{}", "null", "\uFEFF", "%YAML 1.2\n---\n", "tiers:\n  # Pro: {}\nsockets:\n"} {
		if !reflect.DeepEqual(mustParse(t, text), want) {
			t.Errorf("%q changed the settings", text)
		}
	}
}

func TestFileOverlaysThePolicy(t *testing.T) {
	c := mustParse(t, `
listen: 127.0.0.1:0
anonymous: gold
trusted_proxies: [10.0.0.7, "::ffff:10.1.2.3/112", "2001:db8::/32"]
markets: [007, 1.10, true]
history: {bytes: 2 MiB, age: 90s}
tiers:
  pro: {sockets: 7}
  marketmaker: null
  Gold: &gold {sockets: unlimited, subscriptions: 1_000, account_subscriptions: 2, frame_rate: 3}
  Silver: {sockets: 9, <<: *gold}
channels:
  funding: {scope: market}
  book: {kind: events}
  engine: null
`)
	pro, silver := c.Tiers["Pro"], c.Tiers["Silver"]
	if pro.Sockets != 7 || pro.Subscriptions != 50 || silver.Sockets != 9 || silver.Subscriptions != 1000 || c.Tiers["Gold"].Sockets != policy.Unlimited {
		t.Errorf("Pro %+v, Silver %+v", pro, silver)
	}
	if _, ok := c.Tier("MarketMaker"); ok || c.Anonymous != "Gold" {
		t.Errorf("MarketMaker kept: %v; anonymous %q", ok, c.Anonymous)
	}
	events := policy.Channel{Scope: policy.PerMarket, Kind: policy.Events}
	if _, ok := c.Channels["engine"]; ok || !reflect.DeepEqual(c.Channels["funding"], events) || !reflect.DeepEqual(c.Channels["book"], events) {
		t.Errorf("channels %v", c.Channels)
	}
	if got := fmt.Sprint(c.TrustedProxies, c.Markets, c.History); got != "[10.0.0.7/32 10.1.0.0/16 2001:db8::/32] [007 1.10 true] {1000 1m30s 2MiB 1000000}" {
		t.Error(got)
	}
	if !c.HasMarket("007") || c.HasMarket("7") {
		t.Error("markets were read as numbers")
	}
}

func TestEncodings(t *testing.T) {
	const text = "# limits\nnetwork: test # here\nsockets:\n  per_ip: 9\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, variant := range []string{"\uFEFF" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16, strings.TrimSpace(text),
		strings.ReplaceAll(text, "\n", "\r"), "# caf\xe9\n" + text, "network: test\n\uFEFFsockets: {per_ip: 9}",
	} {
		if !reflect.DeepEqual(mustParse(t, variant), mustParse(t, text)) {
			t.Errorf("%q was misread", variant)
		}
	}
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "f.yaml")
	if err := os.WriteFile(file, []byte("network: file\ndata_dir: file\nlisten: :1\ncluster: true\nnats: {user: u}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WSBROKER_NETWORK", "variable")
	t.Setenv("WSBROKER_DATA_DIR", "variable")
	t.Setenv("WSBROKER_NATS_PASSWORD", "p")
	var o Overrides
	if _, err := kong.Must(&o).Parse([]string{"--config", file, "--network=flag", "--cluster=false", "--nats=a:1,tls://b", "--trusted-proxies=10.0.0.1"}); err != nil {
		t.Fatal(err)
	}
	o.DefaultListen = ":2"
	c, err := Load(o)
	if err != nil {
		t.Fatal(err)
	}
	if c.Network != "flag" || c.DataDir != "variable" || c.Listen != ":1" || c.Cluster || c.NATS.Password != "p" ||
		!slices.Equal(c.NATS.URLs, []string{"nats://a:1", "tls://b"}) || c.TrustedProxies[0] != netip.MustParsePrefix("10.0.0.1/32") {
		t.Errorf("%+v", c)
	}
	if _, err := Load(Overrides{Cluster: new(true)}); err == nil || !strings.HasPrefix(err.Error(), "--cluster: needs --nats") {
		t.Errorf("--cluster alone: %v", err)
	}
}

func TestRefusalsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"\nlisen: :1":                                 `f.yaml:2: unknown key "lisen"`,
		"# a\r\n# b\r\nlisten: 8080":                  `f.yaml:3: listen: got "8080": want HOST:PORT`,
		"tiers:\n  pro:\n    sockets: 0":              `f.yaml:3: tiers.Pro.sockets: got "0"`,
		"tiers:\n  Proo: {sockets: 7}":                "f.yaml:2: tiers.Proo: a new tier needs account_subscriptions, frame_rate, subscriptions (",
		"policy: none":                                "default_tier: is missing",
		"\nnetwork:\u00a0a":                           "f.yaml:2: a no-break space",
		"log:\n\u00a0\u00a0level: info":               "f.yaml:2: a no-break space",
		"network: " + strings.Repeat("a", 5000):       "f.yaml:1: text of more than 4096 bytes",
		"markets:\n" + strings.Repeat("-\n", 20_000):  "more than 10000 keys or empty items",
		"tiers: {" + strings.Repeat("a,", 20_000):     "more than 10000 keys or empty items",
		"tiers:\n" + numbered("  t%d: {}\n", 300):     "f.yaml:255: tiers: more than 256 tiers",
		"budgets:\n" + numbered("  b%d: {}\n", 300):   "f.yaml:1: budgets: more than 256 budgets",
		"tiers:\n  pro: {}\n  PRO: {}":                `f.yaml:3: tiers: "Pro" is given twice`,
		"tiers:\n  Gold: null":                        `f.yaml:2: tiers: there is no "Gold" to remove`,
		"network: a\nnetwork: b":                      "f.yaml:2: not valid YAML",
		"sockets:\n\tmax: 1":                          "f.yaml:2: not valid YAML: a tab",
		"sockets:\n  max: -1":                         `f.yaml:2: sockets.max: got "-1"`,
		"sockets:\n  backlog: 0":                      "f.yaml:2: sockets.backlog: must be more than zero",
		"sockets:\n  idle_timeout: 45":                "f.yaml:2: sockets.idle_timeout: got \"45\": want a duration",
		"sockets:\n  idle_timeout: 5s":                "f.yaml:2: sockets.idle_timeout: 5s must be longer",
		"history: {bytes: 99999999999GiB}":            "f.yaml:1: history.bytes",
		"default_tier: Gold":                          `f.yaml:1: default_tier: "Gold" is not a tier`,
		"policy: nasdaq":                              `f.yaml:1: policy: "nasdaq" is not a built-in policy`,
		"channels:\n  a.b: {scope: market}":           "f.yaml:2: channels.a.b: bad name",
		"channels:\n  news: {}":                       "f.yaml:2: channels.news.scope: want market",
		"markets:\n  - A\n  - B C":                    `f.yaml:3: markets.1: "B C" is not a market`,
		"subjects: {market: 'md.>'}":                  "f.yaml:1: subjects.market",
		"subjects: {account: md.private}":             "overlap",
		"allowed_origins:\n  - *.example.com":         "f.yaml:2: allowed_origins.0: an alias with no anchor",
		"tls: {cert: a}":                              "f.yaml:1: tls.cert: needs its key",
		"tokens: {jwt: {algorithms: [none]}}":         `got "none"`,
		"tokens: {jwt: {algorithms: [HS256]}}":        "HS256 needs a secret",
		"markets: [Z\xfcrich]":                        "f.yaml:1: a character that is not UTF-8",
		"markets: [“BTC-USD”]":                        "f.yaml:1: a curly quote",
		"sockets: {per_ip: 5.5}":                      `f.yaml:1: sockets.per_ip: got "5.5"`,
		"sockets: {max_age: 1M}":                      `got "1M": want a duration`,
		"history: {bytes: 0.5}":                       `got "0.5": want a size`,
		"history: {bytes: NaN}":                       "want a size",
		"Network: a\nnetwork: b":                      `f.yaml:2: "network" is given twice`,
		"nats:\n  user: u\n  password: ${PASSWORD}":   "f.yaml:3: nats.password: holds ${…}, which is not expanded",
		"forwarded_header: X-Real-IP":                 "want one of X-Forwarded-For, Forwarded",
		"sockets: {drain_code: 1000}":                 "want 1012, or 1001",
		"sockets: {transport: kqueue}":                `sockets.transport: got "kqueue"`,
		"sockets: {subprotocols: [a/b]}":              "want an HTTP token",
		"subjects: {refill: md.refill}":               "market (md) and refill (md.refill) overlap",
		"nats: {inbox_prefix: 'in.>'}":                `nats.inbox_prefix: got "in.>"`,
		"nats: {jetstream_domain: a.b}":               `nats.jetstream_domain: got "a.b"`,
		"tokens: {oidc: {issuer: 'https://id.test'}}": "needs tokens.oidc.audience",
		"tokens: {oidc: {audience: a}}":               "needs tokens.oidc.issuer",
		"network: a\n---\nnetwork: b":                 "f.yaml:3: a second YAML document",
		"- a":                                         `f.yaml:1: want lines of "key: value"`,
		"n\x00e\x00":                                  "not text",
		strings.Repeat("[", 100_000):                  "nested too deeply",
		strings.Repeat("- ", 100_000):                 "nested too deeply",
		strings.Repeat("a: 1\n", 20_000):              "more than 10000 keys",
		strings.Repeat("#", 2<<20):                    "larger than 1MiB",
		"log: &a {<<: *a}":                            "aliases expand too far",
		"tiers:\n  t0: &t0 {sockets: 1}\n" + bomb(12): "aliases expand too far",
	} {
		if _, err := Parse("f.yaml", []byte(text), Overrides{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func numbered(format string, count int) (text string) {
	for i := range count {
		text += fmt.Sprintf(format, i)
	}
	return text
}

func bomb(levels int) (text string) {
	for i := range levels {
		text += fmt.Sprintf("  t%d: &t%[1]d {<<: [%s*t%d]}\n", i+1, strings.Repeat(fmt.Sprintf("*t%d, ", i), 9), i)
	}
	return text
}

func TestSecretsStayOutOfErrors(t *testing.T) {
	for _, text := range []string{
		"nats: {password: hunter2}", "nats:\n  password: *hunter2", "nats:\n  password: !hunter2 x", "nats:\n  password: \"hunter2",
		"nats:\n  password:hunter2", "nats: {password:hunter2}", "nats:\n  password: [hunter2]", "nats:\n  password: @hunter2",
		"nats:\n  password: |hunter2\n", "nats:\n  password: >hunter2\n", "nats:\n  password: hunter2\n  oops: 1",
		"nats: {urls: ['http://u:hunter2@h']}", "tokens: {jwt: {secret: hunter2}}", "tokens: {jwt: {jwks_url: 'ftp://u:hunter2@h'}}",
	} {
		if _, err := Parse("f.yaml", []byte(text), Overrides{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestJWTAlgorithmsFollowTheKeys(t *testing.T) {
	c := mustParse(t, "tokens: {jwt: {pem_files: a.pem}}")
	if got := c.Tokens.JWT.Algorithms; !slices.Equal(got, []string{"RS256", "ES256", "EdDSA"}) {
		t.Error(got)
	}
}

func TestReloaded(t *testing.T) {
	old := mustParse(t, "")
	merged, restart := old.Reloaded(mustParse(t, "listen: :1\nnats: {user: u}\ntiers: {pro: {sockets: 7}}\ntokens: {lifetime: 5s}\ntrusted_proxies: 10.0.0.1"))
	if merged.Listen != ":8080" || merged.FirstTier().Sockets != 7 || merged.Tokens.Lifetime != 5*time.Second || len(merged.TrustedProxies) != 1 {
		t.Errorf("%+v", merged)
	}
	if !slices.Equal(restart, []string{"listen", "nats.user"}) || old.FirstTier().Sockets != 5 {
		t.Errorf("restart %v, old tier %+v", restart, old.FirstTier())
	}
	_, restart = mustParse(t, "proxy_protocol: on\ntrusted_proxies: 10.0.0.1").Reloaded(mustParse(t, "proxy_protocol: on\ntrusted_proxies: 10.0.0.2"))
	if !slices.Equal(restart, []string{"trusted_proxies"}) {
		t.Error(restart)
	}
}
