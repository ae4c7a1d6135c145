package broker

import (
	"github.com/wsbroker/wsbroker/internal/bus"
	"github.com/wsbroker/wsbroker/internal/config"
)

func (b *Broker) openNATS(cfg *config.Config) (err error) {
	if b.Bus, err = bus.New(cfg.NATS, b.parts.Log); err != nil {
		return err
	}
	b.onClose(b.Bus.Close)
	b.Link = b.Bus.Connect("control", bus.ConnOptions{})
	b.onClose(b.Link.Close)
	return nil
}
