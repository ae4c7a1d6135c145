package main

import (
	"context"
	"fmt"
)

type tokenCmd struct {
	Account    string `arg:"" help:"The account that the token is for."`
	Tier       string `placeholder:"NAME" help:"The tier in the token (default: the policy's default tier)."`
	adminFlags `embed:""`
}

func (c *tokenCmd) Run(ctx context.Context) error {
	admin, err := c.client(ctx)
	if err != nil {
		return err
	}
	token, err := admin.Mint(ctx, c.Account, c.Tier)
	if err != nil {
		return err
	}
	_, err = fmt.Println(token)
	return err
}
