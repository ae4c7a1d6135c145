package deploy

import (
	"os"
	"path/filepath"
	"testing"
)

// inRepository is the path of a file that is named from the repository's root.
func inRepository(name string) string { return filepath.Join("..", "..", name) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
