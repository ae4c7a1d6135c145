package broker

import (
	"net"
	"net/http"

	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/transport"
)

func (b *Broker) startTransport(cfg *config.Config) (err error) {
	b.parts.Transport, err = transport.New(transport.Config{Mode: transport.Mode(cfg.Sockets.Transport), Metrics: b.parts.Metrics, Log: b.parts.Log})
	if err != nil {
		return err
	}
	b.onClose(b.parts.Transport.Close)
	return nil
}

func (b *Broker) startPublic(tcp net.Listener) {
	listener := b.edge.Listen(tcp, b.certificate.config())
	b.Public = b.publicRoutes()
	b.serve(listener, &http.Server{Handler: b.Public, ConnState: listener.ConnState, ConnContext: listener.ConnContext, WriteTimeout: requestTimeout})
}
