package main

import "github.com/wsbroker/wsbroker/internal/client"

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

func (f adminFlags) client() (client.Admin, error) {
	secret, err := client.AdminSecret(f.DataDir)
	return client.Admin{URL: f.Admin, Secret: secret}, err
}
