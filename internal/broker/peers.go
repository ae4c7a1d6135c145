package broker

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/wsbroker/wsbroker/internal/bus"
	"github.com/wsbroker/wsbroker/internal/config"
)

// An outline is the settings that a cluster's replicas should agree on.
type outline struct {
	Sequence config.Sequence `json:"sequence"`
	// Limits is a digest of the tiers, channels and budgets.
	Limits string `json:"limits"`
}

func (b *Broker) outline(string) outline {
	cfg := b.edge.Settings()
	return outline{cfg.Sequence, fmt.Sprintf("%x", sha256.Sum256([]byte((&config.Config{Policy: cfg.Policy}).YAML())))}
}

// compareWithPeers only warns, since settings must differ while a change is rolled out.
func (b *Broker) compareWithPeers(ctx context.Context) error {
	survey, err := bus.NewSurvey(b.Control, b.edge.Settings().Network, "settings", b.outline)
	if err != nil {
		return err
	}
	own := b.outline("")
	for _, peer := range survey.Ask(ctx, "") {
		if peer != own {
			b.parts.Log.Warn().Bool("sequence_differs", peer.Sequence != own.Sequence).Bool("limits_differ", peer.Limits != own.Limits).
				Msg("another replica has other settings")
			break
		}
	}
	return nil
}
