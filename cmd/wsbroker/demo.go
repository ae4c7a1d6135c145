package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/wsbroker/wsbroker/internal/broker"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/demo"
)

type demoCmd struct {
	config.Overrides `embed:""`
}

func (c *demoCmd) Run(ctx context.Context) error {
	c.DefaultListen = "127.0.0.1:8080"
	return serve(ctx, c.Overrides, func(b *broker.Broker, cfg *config.Config) error {
		go demo.Publish(ctx, b.Control, cfg)
		tail := pasteable("tail", b, cfg)
		fmt.Printf(`
wsbroker is running with a SYNTHETIC feed: every price and fill is made up.
In another terminal, paste:

  %s
  %s

Or open a socket of your own at ws://%s/ws?token=TOKEN, with a token from:

  %s

Ctrl-C stops the demo.

`, tail("trades:BTC-USD"), tail("book:ETH-USD fills"), b.Addr, pasteable("token", b, cfg)(demo.Account))
		return nil
	})
}

// pasteable writes a command line that runs this program against the broker.
func pasteable(command string, b *broker.Broker, cfg *config.Config) func(arguments string) string {
	program, dataDir, flags := os.Args[0], cfg.DataDir, ""
	if strings.Contains(program, "go-build") {
		program = "go run ./cmd/wsbroker"
	} else {
		// The other terminal may be in another folder.
		if absolute, err := filepath.Abs(program); err == nil && filepath.Base(program) != program {
			program = quote(absolute)
		}
		if absolute, err := filepath.Abs(dataDir); err == nil {
			dataDir = absolute
		}
	}
	if b.AdminAddr != defaultAdmin {
		flags += " --admin " + quote(b.AdminAddr)
	}
	if filepath.Clean(dataDir) != defaultDataDir {
		flags += " --data-dir " + quote(dataDir)
	}
	return func(arguments string) string { return program + " " + command + " " + arguments + flags }
}

func quote(word string) string {
	if !strings.ContainsAny(word, " \t'\"$&;|<>()[]*?#~`") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
