package config

import (
	"strings"
	"testing"
)

// The first release took each of these files, when its policies priced fewer calls.
func TestAFileStaysValidWhenItsPolicyPricesMoreCalls(t *testing.T) {
	for _, c := range []struct{ file, call, budgets string }{
		{"policy: novig\nbudgets: {ip: null}\ncosts: {unauthenticated: null}", "GET /markets", "read"},
		{"policy: kraken\ncommands: null\nbudgets: {trading: null}", "AddOrderBatch", ""},
		{"policy: hypercall\ncommands: {order.cancel: {cost: {ip_cancel: null}}}\nbudgets: {ip_cancel: null}", "DELETE /order", "cancel process_cancel"},
		{"policy: hypercall\ncommands: {mmp.write: {cost: {order: 1}}}", "mmp.write", "order"},
	} {
		var budgets []string
		for _, part := range mustParse(t, c.file).Request(c.call).Parts {
			budgets = append(budgets, part.Budget)
		}
		if got := strings.Join(budgets, " "); got != c.budgets {
			t.Errorf("%q: %s charges %q, want %q", c.file, c.call, got, c.budgets)
		}
	}
}

func TestAFilesOwnPriceInARemovedBudgetIsRefused(t *testing.T) {
	_, err := Parse("f.yaml", []byte("budgets: {order: null}\ncosts: {upgrade: {order: 1}}"), Overrides{})
	if err == nil || !strings.HasPrefix(err.Error(), `f.yaml:2: costs.upgrade.order: "order" is not a budget`) {
		t.Error(err)
	}
}
