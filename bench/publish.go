package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/load"
)

// publish lends send a connection to the feed, and returns once NATS has taken everything.
func (l *lab) publish(send func(*nats.Conn) error) error {
	conn, err := nats.Connect(l.feedURL, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := send(conn); err != nil {
		return err
	}
	return conn.FlushTimeout(time.Minute)
}

const eventsTaken = "wsbroker_feed_messages_total"

// publishEach publishes n events, in batches that the broker has taken before the next, so that it drops none.
func (l *lab) publishEach(ctx context.Context, s *server, n int, subject func(int) string, payload []byte) error {
	batch := max(min(50_000, 8*mebibyte/len(payload)), 1)
	before, err := load.Scrape(ctx, s.broker.Admin)
	if err != nil {
		return err
	}
	return l.publish(func(conn *nats.Conn) error {
		for sent := 1; sent <= n; sent++ {
			if err := conn.Publish(subject(sent-1), payload); err != nil {
				return err
			}
			if sent%batch != 0 && sent != n {
				continue
			}
			err := poll(ctx, 30*time.Second, func() (bool, error) {
				now, err := load.Scrape(ctx, s.broker.Admin)
				return int(now[eventsTaken]-before[eventsTaken]) >= sent, err
			})
			if err != nil {
				return fmt.Errorf("waiting for the broker to take %d events: %w", sent, err)
			}
		}
		return nil
	})
}
