package brokertest

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// firstRelease is the commit whose replicas must work beside this one's.
const firstRelease = "649b4e3"

// BuildFirstRelease builds that commit's command from the repository's history, and skips the test where there is none.
func BuildFirstRelease(t testing.TB) (program string) {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("this checkout lacks the commit " + firstRelease)
	}
	dir := t.TempDir()
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$0" | tar -xC "$1" && cd "$1" && go build ./cmd/wsbroker`
	if output, err := exec.CommandContext(t.Context(), "sh", "-c", script, firstRelease, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return filepath.Join(dir, "wsbroker")
}
