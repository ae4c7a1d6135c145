package broker

import (
	"time"

	"github.com/wsbroker/wsbroker/fanout"
	"github.com/wsbroker/wsbroker/internal/config"
)

// feedWait is how long the listeners wait for a NATS that may simply be a moment away.
const feedWait = time.Second

func (b *Broker) startStreams(cfg *config.Config) {
	b.parts.Hub = fanout.NewHub(cfg, b.parts.Metrics)
	b.onClose(b.parts.Hub.Close)
	b.parts.Feed = fanout.StartFeed(b.parts.Hub, cfg, b.Bus.Dial, b.parts.Log)
	b.onClose(b.parts.Feed.Close)
	b.parts.Feed.AwaitStart(feedWait)
}
