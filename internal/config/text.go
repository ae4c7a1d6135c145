package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads a file that a person may have saved, such as a key or a secret, as UTF-8 with LF and no byte-order mark.
func ReadText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := decodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// decodeText leaves U+FFFD in place of bytes that are not UTF-8.
func decodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("not text: save it as UTF-8")
	}
	// Files that were joined with cat have a mark at the start of each.
	for _, ending := range []string{"\r\n", "\r", "\n\uFEFF"} {
		text = bytes.ReplaceAll(text, []byte(ending), []byte("\n"))
	}
	return text, nil
}
