package load

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestCommand runs the real executable, which starts its broker as a child process.
func TestCommand(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "wsbroker.exe")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/wsbroker").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	b, running := startTarget(t)
	report := filepath.Join(t.TempDir(), "report.html")
	for _, test := range []struct {
		flags     []string
		complaint string
	}{
		{[]string{"--report", report}, ""},
		{[]string{"storm", "--sequence", "publisher"}, ""},
		{[]string{"--nats", running.NATS, "--admin", b.AdminAddr}, ""},
		{[]string{"--max-p99", "1us"}, "is over 0.001 ms"},
		{[]string{"--url", running.URLs[0]}, "needs --nats too"},
		{[]string{"--subscriptions", "3"}, "--subscriptions must be"},
		{[]string{"--rate", "NaN"}, "--rate must be"},
		{[]string{"idle", "--search"}, "--search needs"},
	} {
		scratch := t.TempDir()
		cmd := exec.Command(binary, append([]string{"load", "--json", "--sockets", "8", "--markets", "2", "--duration", "300ms"}, test.flags...)...)
		// The child must ignore a setting that was meant for a real broker.
		cmd.Env = append(os.Environ(), "TMPDIR="+scratch, "WSBROKER_ADMIN_SECRET="+b.Secret, "WSBROKER_POLICY=no-such-policy")
		var stderr bytes.Buffer
		cmd.Dir, cmd.Stderr = scratch, &stderr
		stdout, err := cmd.Output()
		if (err != nil) != (test.complaint != "") || !strings.Contains(stderr.String(), test.complaint) {
			t.Fatalf("%q: %v\n%s", test.flags, err, &stderr)
		}
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Errorf("%q left %v behind", test.flags, left)
		}
		if test.complaint == "" {
			var result Result
			if err := json.Unmarshal(stdout, &result); err != nil {
				t.Fatalf("%q: %v\n%s", test.flags, err, stdout)
			}
			requireComplete(t, &result)
		}
	}
	if page, err := os.ReadFile(report); err != nil || !bytes.Contains(page, []byte("PASS")) {
		t.Errorf("the report: %v\n%s", err, page)
	}
}
