package client

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	secretVariable = "WSBROKER_ADMIN_SECRET"
	secretFile     = "admin-secret"
)

// AdminSecret finds the admin secret in the environment, or else in a broker's data directory.
func AdminSecret(dataDir string) (string, error) {
	if secret := strings.TrimSpace(os.Getenv(secretVariable)); secret != "" {
		return secret, nil
	}
	path := filepath.Join(dataDir, secretFile)
	stored, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("no admin secret here: run this in the broker's folder, give its --data-dir, or set %s: %w", secretVariable, err)
	}
	secret := strings.TrimSpace(string(stored))
	if secret == "" {
		return "", fmt.Errorf("%s is empty; delete it and start the broker to have a new one made", path)
	}
	return secret, nil
}

// EnsureAdminSecret is AdminSecret for a broker, which makes one if there is none.
func EnsureAdminSecret(dataDir string) (string, error) {
	secret, err := AdminSecret(dataDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return secret, err
	}
	secret = rand.Text()
	path := filepath.Join(dataDir, secretFile)
	// Written aside and renamed, so that a crash leaves no empty file.
	err = cmp.Or(os.MkdirAll(dataDir, 0o700), os.WriteFile(path+".new", []byte(secret+"\n"), 0o600), os.Rename(path+".new", path))
	if err != nil {
		return "", fmt.Errorf("cannot store an admin secret: %w; choose another --data-dir, or set %s", err, secretVariable)
	}
	return secret, nil
}
