package main

import (
	"context"
	"fmt"

	"github.com/wsbroker/wsbroker/internal/client"
)

type tokenCmd struct {
	Account     string   `arg:"" help:"The account that the token is for."`
	Tier        string   `placeholder:"NAME" help:"The tier in the token (default: the policy's default tier)."`
	Permissions []string `placeholder:"NAME,…" help:"The permissions that the token carries (default: none)."`
	Accounts    []string `placeholder:"ACCOUNT,…" help:"Other accounts that it may watch and act for."`
	adminFlags  `embed:""`
}

func (c *tokenCmd) Run(ctx context.Context) error {
	admin, err := c.client(ctx)
	if err != nil {
		return err
	}
	token, err := admin.MintFor(ctx, client.TokenRequest{Account: c.Account, Tier: c.Tier, Permissions: c.Permissions, Accounts: c.Accounts})
	if err != nil {
		return err
	}
	_, err = fmt.Println(token)
	return err
}
