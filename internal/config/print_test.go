package config

import (
	"reflect"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/policy"
)

const sample = `
data_dir: 'C:\data dir'
trusted_proxies: [10.0.0.0/8, "::1"]
allowed_origins: ["*.example.com"]
markets: [007, "null", "A:B", "@", "-", 币安人生USDT, .IDX, 'a"\b', "A,B"]
market_groups: {G: [007, "-"]}
members: {acme: [a, b]}
sockets:
  max_age: 1h
  per_ip_overrides: [{cidr: 10.1.0.0/16, sockets: unlimited}]
tiers: {MarketMaker: null}
channels:
  depth: {scope: market, kind: book, depths: [10, 25], intervals: [100ms, 1s], wildcard: 5, tiers: [pro], requires: "read:depth"}
  candles: {periods: [1m, 1M]}
costs: {requests: {GET /fills: free, POST /orders/*: null}}
`

func TestPrintedSettingsLoadAgain(t *testing.T) {
	texts := []string{sample}
	for _, name := range policy.Names() {
		texts = append(texts, "policy: "+name)
	}
	for _, text := range texts {
		want := mustParse(t, text)
		got := mustParse(t, want.YAML())
		if got.Base = want.Base; !reflect.DeepEqual(got, want) {
			t.Errorf("%s\nprinted as\n%s\nand loaded as\n%s", text, want.YAML(), got.YAML())
		}
	}
}

func TestACopiedPolicyStandsAlone(t *testing.T) {
	for _, name := range policy.Names() {
		source, _ := policy.Source(name)
		want := mustParse(t, "policy: "+name)
		if !reflect.DeepEqual(mustParse(t, string(source)).Policy, want.Policy) {
			t.Errorf("a copy of %s differs from it", name)
		}
		if warnings := want.Warnings(); len(warnings) > 0 {
			t.Errorf("%s: %v", name, warnings)
		}
	}
}

func TestPrintHidesSecrets(t *testing.T) {
	printed := mustParse(t, `
nats: {user: u, password: hunter2, urls: ["u:hunter2@a:1", "tls://hunter2@b"]}
tokens: {jwt: {secret: hunter2-hunter2-hunter2-hunter2-hunter2, jwks_url: "https://u:hunter2@c/keys?key=hunter2"}}
`).YAML()
	if strings.Contains(printed, "hunter2") || !strings.Contains(printed, "# password is set") || !strings.Contains(printed, "# secret is set") {
		t.Error(printed)
	}
}

func TestBadPoliciesNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"costs:\n  subscribe:\n    stream: 1":                        `f.yaml:3: costs.subscribe.stream: "stream" is not a budget`,
		"costs:\n  requests:\n    GET /a.json: {reqest: 1}":          `f.yaml:3: costs.requests.GET /a.json.reqest: "reqest" is not a budget`,
		"costs:\n  requests:\n    get /a: {request: 1}":              "f.yaml:3: costs.requests.get /a: want a route",
		"costs:\n  requests:\n    GET /*/a: {request: 1}":            "want a route",
		"costs:\n  upgrade: {request: 0}":                            `f.yaml:2: costs.upgrade.request: got "0"`,
		"costs:\n  upgrade: {request: {per_item: -1}}":               `f.yaml:2: costs.upgrade.request.per_item: got "-1"`,
		"costs:\n  upgrade: {request: {every: 2}}":                   "f.yaml:2: costs.upgrade.request: needs a weight",
		"costs:\n  subscribe_to: {bbo: {request: 1}}":                `f.yaml:2: costs.subscribe_to.bbo: "bbo" is not a channel`,
		"tiers:\n  pro:\n    budgets: {orders: unlimited}":           `f.yaml:3: tiers.Pro.budgets.orders: "orders" is not a budget`,
		"tiers:\n  pro:\n    budgets: {order: {use: order}}":         "f.yaml:3: tiers.Pro.budgets.order.use: order itself uses",
		"budgets:\n  order: {capacity: 0}":                           `f.yaml:2: budgets.order.capacity: got "0"`,
		"budgets:\n  order: {refill: -2/s}":                          `f.yaml:2: budgets.order.refill: got "-2/s"`,
		"budgets:\n  order: {refill: NaN/s}":                         "want a positive rate",
		"budgets:\n  order: {refill: 20}":                            "want a positive rate",
		"budgets:\n  order: {refill: 0.000001/s}":                    "more than 31 days",
		"budgets:\n  order: {penalty: 0s}":                           `f.yaml:2: budgets.order.penalty: got "0s"`,
		"budgets:\n  order: {window: 1m}":                            "f.yaml:2: budgets.order: has both",
		"budgets:\n  new: {scope: desk, capacity: 1, window: 1s}":    "f.yaml:2: budgets.new.scope: want one of",
		"budgets:\n  new: {scope: account}":                          "needs a capacity, here or in budgets.new",
		"commands:\n  order.>: {cost: free}":                         "f.yaml:2: commands.order.>: bad name",
		"policy: kraken\ncommands:\n  amend: {cost: {trading: 1}}":   "f.yaml:3: commands.amend: charges trading, which is per market",
		"members:\n  a: [x]\n  b: [x]":                               "f.yaml:3: members.b: x already belongs to a",
		"markets: [A]\nmarket_groups:\n  G:\n    - A\n    - B":       `f.yaml:5: market_groups.G.1: "B" is not a market`,
		"channels:\n  ticker: {depths: [10]}":                        "f.yaml:2: channels.ticker.depths: needs kind: book",
		"channels:\n  book: {kind: book, depths: [10, 0]}":           "channels.book.depths.1: got \"0\"",
		"channels:\n  book: {kind: book, depths: [10, 10.0]}":        `"10" is given twice`,
		"channels:\n  candles: {intervals: [1m]}":                    "use periods",
		"channels:\n  ticker: {intervals: [1500us]}":                 "want whole milliseconds",
		"channels:\n  candles: {periods: [1.5m]}":                    "one token of a subject",
		"channels:\n  engine: {periods: [1m]}":                       "channels.engine.periods: needs scope: market",
		"channels:\n  fills: {wildcard: 5}":                          "channels.fills.wildcard: needs scope: market",
		"channels:\n  fills: {max_entries: 5}":                       "needs kind: book or table",
		"channels:\n  fills: {tiers: [Gold]}":                        `channels.fills.tiers.0: "Gold" is not a tier`,
		"commands:\n  a: {requires: read write}":                     "commands.a.requires: got",
		"budgets:\n  order: {holds: calls}":                          "holds calls, so it has a capacity and no refill",
		"budgets:\n  order: {report: sometimes}":                     "want always, refusals or never",
		"policy: udx\ncosts: {upgrade: {writes_in_flight: 1}}":       "only a command or a request",
		"policy: udx\ncosts: {subscribe: {member_subscriptions: 1}}": "without being named",
		"costs:\n  aliases: {a: [GET /a], b: [GET /a]}":              "already an alias of a",
		"answers:\n  refusal_fields: {wait: $retry}":                 "want text, $limit or $retry_after",
		"anonymous: Guest":                                           `f.yaml:1: anonymous: "Guest" is not a tier`,
	} {
		if _, err := Parse("f.yaml", []byte(text), Overrides{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestALowFrameRateIsWarnedOf(t *testing.T) {
	warnings := mustParse(t, "policy: udx\ntiers: {member: {frame_rate: 40}}").Warnings()
	if len(warnings) != 1 || !strings.Contains(warnings[0], "40/s is not above the 40 commands") {
		t.Error(warnings)
	}
}

func TestOnlyTiersThatSendCommandsAreWarnedOf(t *testing.T) {
	const guest = "policy: udx\ntiers: {Guest: {sockets: 1, subscriptions: 5, account_subscriptions: 5, frame_rate: 2}}\n"
	for text, want := range map[string]int{
		"": 1, "anonymous: guest": 0, "anonymous: guest\ndefault_tier: guest": 1,
		"commands: {order.place: {tiers: [Member]}, order.cancel: {tiers: [Member]}}": 0,
	} {
		if warnings := mustParse(t, guest+text).Warnings(); len(warnings) != want {
			t.Errorf("%q: %v", text, warnings)
		}
	}
}

func TestRemovingACommandLeavesItsAliasesIgnored(t *testing.T) {
	c := mustParse(t, "policy: hypercall\ncommands: {rfq.request: null}\nbudgets: {rfq: null}")
	if warnings := c.Warnings(); len(warnings) != 1 || !strings.HasPrefix(warnings[0], "costs.aliases.rfq.request:") {
		t.Error(warnings)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("policy: kraken\nlog: &a {level: !!str warn}\ntiers: {pro: {<<: [{sockets: 1}]}}\nnetwork: |\n  a\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("f.yaml", []byte(text), Overrides{})
		if err != nil || c.Tokens.JWT.Secret != "" {
			return
		}
		if _, err := Parse("printed.yaml", []byte(c.YAML()), Overrides{}); err != nil {
			t.Errorf("%v\n%s", err, c.YAML())
		}
	})
}
