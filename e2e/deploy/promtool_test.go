//go:build external

package deploy

import (
	"os/exec"
	"testing"
)

func TestAlertsFireOnFaultsAndNotInHealth(t *testing.T) {
	promtool := exec.CommandContext(t.Context(), "promtool", "test", "rules", inRepository("deploy/prometheus/alerts_test.yaml"))
	if output, err := promtool.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
