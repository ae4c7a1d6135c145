package client

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestASecretFileIsReadAsEditorsWriteItOrLeftAlone(t *testing.T) {
	t.Setenv(secretVariable, "")
	for stored, want := range map[string]string{
		"hunter2\n":                "hunter2",
		"\ufeffhunter2\r\n":        "hunter2",
		"\xff\xfeh\x00i\x00\n\x00": "hi",
		"":                         "is empty",
		"\x00\x00\x00\x00":         "is not one line of text",
		"one\ntwo\n":               "is not one line of text",
		"7QXK2":                    "has been cut short",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, secretFile)
		if err := os.WriteFile(path, []byte(stored), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := EnsureAdminSecret(dir)
		if got != want && (err == nil || !strings.HasPrefix(err.Error(), path+" "+want)) {
			t.Errorf("%q: got %q, %v; want %q", stored, got, err, want)
		}
		if after, _ := os.ReadFile(path); string(after) != stored {
			t.Errorf("%q was replaced", stored)
		}
	}
}

func TestALinkToAMissingSecretIsNotReplaced(t *testing.T) {
	t.Setenv(secretVariable, "")
	dir := t.TempDir()
	if err := os.Symlink(filepath.Join(dir, "unmounted"), filepath.Join(dir, secretFile)); err != nil {
		t.Skip(err)
	}
	if secret, err := EnsureAdminSecret(dir); err == nil {
		t.Errorf("made the secret %q", secret)
	}
}
