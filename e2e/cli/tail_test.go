//go:build unix

package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

func TestTailShowsEachSortOfTheDemosChannels(t *testing.T) {
	t.Parallel()
	demo := brokertest.Run(t, t.TempDir(), nil, append([]string{"demo", "--no-clients"}, freePorts...)...).Ready()
	for arguments, want := range map[string]string{
		"--book depth:BTC-USD --depth=10 --interval-ms=100": `^depth:BTC-USD  seq \d+\n +price +size\n(ask +[\d.]+ +[\d.]+  █+\n){10}─+\n(bid +[\d.]+ +[\d.]+  █+\n){10}\n$`,
		"open_orders --account=desk --watch=demo":           `"account":"demo".*"side"`,
		"open_orders":                            `"type":"snapshot".*"side"`,
		"candles:ETH-USD --interval=5m --last=1": `"market":"ETH-USD","interval":"5m"`,
		"ticker:* ticker:SOL-USD":                `"channel":"ticker","market":"\w+-USD"`,
	} {
		out := expectSuccess(t, against(t, demo, strings.Fields("tail -n 1 "+arguments)...))
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("tail %s printed:\n%s", arguments, out)
		}
	}
	expectFailure(t, against(t, demo, "tail", "--book", "ticker:BTC-USD"), "--book needs")
	expectFailure(t, against(t, demo, "tail", "--depth=7", "depth:BTC-USD"), "invalid_view")
}
