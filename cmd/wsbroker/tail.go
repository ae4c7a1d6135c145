package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/wsbroker/wsbroker/internal/client"
)

type tailCmd struct {
	Topics     []string `arg:"" name:"channel[:market]" help:"What to subscribe to, such as trades:BTC-USD or fills."`
	Account    string   `default:"demo" placeholder:"NAME" help:"The account to mint tokens for (default ${default})."`
	Tier       string   `placeholder:"NAME" help:"The tier in those tokens."`
	URL        string   `placeholder:"URL" help:"The socket, such as wss://edge.example.com/ws (default: ask the broker)."`
	CA         string   `name:"ca" type:"existingfile" placeholder:"FILE" help:"PEM roots to trust for wss:// (default: the system's)."`
	Count      int      `short:"n" placeholder:"N" help:"Exit after this many lines."`
	adminFlags `embed:""`
}

var errEnough = errors.New("printed enough")

func (c *tailCmd) Run(ctx context.Context) error {
	if err := c.follow(ctx); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

func (c *tailCmd) follow(ctx context.Context) error {
	admin, err := c.client(ctx)
	if err != nil {
		return err
	}
	status, err := admin.Status(ctx)
	if err != nil {
		return err
	}
	if status.State != "ready" {
		fmt.Fprintf(os.Stderr, "the broker is not ready (%s), so there may be no events; its log says why\n", status.State)
	}
	tail := client.Tail{
		URL: cmp.Or(c.URL, status.SocketURL),
		Mint: func(ctx context.Context) (string, error) {
			admin, err := c.client(ctx) // a broker that was replaced may have a new secret
			if err != nil {
				return "", err
			}
			return admin.Mint(ctx, c.Account, c.Tier)
		},
		OnFrame:  c.print,
		OnStatus: func(line string) { fmt.Fprintln(os.Stderr, line) },
	}
	if c.CA != "" {
		if tail.TLS, err = trusting(c.CA); err != nil {
			return err
		}
	}
	for _, topic := range c.Topics {
		tail.Topics = append(tail.Topics, client.ParseTopic(topic))
	}
	return tail.Run(ctx)
}

// print keeps a frame to one line, whatever white space its publisher used.
func (c *tailCmd) print(frame []byte) error {
	var line bytes.Buffer
	if err := json.Compact(&line, frame); err != nil {
		return err
	}
	if _, err := fmt.Println(&line); err != nil {
		return err
	}
	if c.Count--; c.Count == 0 {
		return errEnough
	}
	return nil
}
