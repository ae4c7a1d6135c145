package main

import (
	"context"

	"github.com/wsbroker/wsbroker/internal/client"
)

type healthCmd struct {
	adminAddress `embed:""`
}

func (c *healthCmd) Run(ctx context.Context) error {
	return client.Admin{URL: c.Admin}.Check(ctx, "/readyz")
}
