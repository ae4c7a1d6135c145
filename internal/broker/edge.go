package broker

import (
	"net"
	"net/http"
)

func (b *Broker) startPublic(listener net.Listener) {
	layered := b.edge.Listen(listener, b.certificate.config())
	b.Public = b.publicRoutes()
	b.serve(layered, &http.Server{Handler: b.Public, ConnState: layered.ConnState, WriteTimeout: requestTimeout})
}
