package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"

	"github.com/wsbroker/wsbroker/internal/client"
	"github.com/wsbroker/wsbroker/internal/config"
)

const (
	defaultAdmin   = "127.0.0.1:8081"
	defaultDataDir = "wsbroker-data"
)

type adminAddress struct {
	Admin string `default:"127.0.0.1:8081" env:"WSBROKER_ADMIN,WSBROKER_ADMIN_LISTEN" placeholder:"ADDR" help:"The broker's admin listener (default ${default})."`
}

// adminFlags is how a command finds a running broker.
type adminFlags struct {
	adminAddress `embed:""`
	DataDir      string `default:"wsbroker-data" env:"WSBROKER_DATA_DIR" placeholder:"DIR" help:"Where the admin secret is, unless WSBROKER_ADMIN_SECRET is set (default ./${default})."`
}

func (f adminFlags) client(ctx context.Context) (admin client.Admin, err error) {
	admin.URL = f.Admin
	if admin.Secret, err = client.AdminSecret(f.DataDir); err != nil {
		// With no broker running, the missing secret is not the news.
		err = cmp.Or(admin.Check(ctx, "/healthz"), err)
	}
	return admin, err
}

// trusting returns client settings that trust the roots in the file of a --ca flag.
func trusting(file string) (*tls.Config, error) {
	roots, err := config.ReadRoots(file)
	if err != nil {
		return nil, fmt.Errorf("--ca: %w", err)
	}
	return &tls.Config{RootCAs: roots}, nil
}
