package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/wsbroker/wsbroker/internal/broker"
	"github.com/wsbroker/wsbroker/internal/config"
)

type serveCmd struct {
	config.Overrides `embed:""`
}

func (serveCmd) Help() string {
	return `Publish JSON to md.<channel>.<market> or acct.<channel>.<account> on NATS, and it reaches the subscribers of /ws.

A flag beats a WSBROKER_* variable, which beats the file. The admin secret is WSBROKER_ADMIN_SECRET, or else is generated into the data directory. SIGHUP reloads the file; SIGTERM drains.`
}

func (c *serveCmd) Run(ctx context.Context) error {
	return serve(ctx, c.Overrides, func(*broker.Broker, *config.Config) error { return nil })
}

// serve runs a broker until ctx ends, then drains it.
func serve(ctx context.Context, overrides config.Overrides, started func(*broker.Broker, *config.Config) error) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	load := func() (*config.Config, error) { return config.Load(overrides) }
	cfg, err := load()
	if err != nil {
		return err
	}
	log, err := newLogger(cfg.Log)
	if err != nil {
		return err
	}
	b, err := broker.Start(ctx, cfg, log)
	if err != nil {
		return err
	}
	defer b.Close()

	for err = started(b, cfg); err == nil && ctx.Err() == nil; {
		select {
		case <-hangups:
			b.Reload(load)
		case err = <-b.Failed():
		case <-ctx.Done():
		}
	}
	log.Info().Msg("draining")
	b.Drain(context.Background())
	log.Info().Msg("stopped")
	return err
}

func newLogger(cfg config.Log) (zerolog.Logger, error) {
	var out io.Writer = os.Stderr
	terminal := term.IsTerminal(int(os.Stderr.Fd()))
	if cfg.Format == "console" || cfg.Format == "auto" && terminal {
		out = zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly, NoColor: !terminal}
	}
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	level, err := zerolog.ParseLevel(cfg.Level)
	return zerolog.New(out).Level(level).With().Timestamp().Logger(), err
}
