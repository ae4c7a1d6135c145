package broker

import (
	"net"
	"net/http"

	"github.com/wsbroker/wsbroker/internal/admin"
	"github.com/wsbroker/wsbroker/internal/api"
	"github.com/wsbroker/wsbroker/internal/client"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/tokens"
)

// openCredentials readies the admin secret and the issuer of tokens.
func (b *Broker) openCredentials(cfg *config.Config) (err error) {
	if b.AdminSecret, err = client.EnsureAdminSecret(cfg.DataDir); err != nil {
		return err
	}
	if b.parts.Issuer, err = tokens.NewIssuer(cfg, b.parts.Ledger, b.parts.Directory, b.parts.Log); err != nil {
		return err
	}
	b.onClose(b.parts.Issuer.Close)
	return nil
}

func (b *Broker) startAdmin(cfg *config.Config, listener net.Listener) error {
	b.operator = &admin.Admin{Parts: b.parts, Edge: b.edge, Secret: b.AdminSecret, Replica: b.peers.Name(), Listen: b.Addr}
	if cfg.Cluster {
		b.operator.Peers = b.Control
	}
	routes, err := b.operator.Handler()
	if err != nil {
		return err
	}
	// The admin listener has no write timeout, which would cut a CPU profile short.
	b.serve(listener, &http.Server{Handler: routes})
	return nil
}

func (b *Broker) publicRoutes() http.Handler {
	return (&api.API{Parts: b.parts, Edge: b.edge}).Handler()
}
