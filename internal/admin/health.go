package admin

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/build"
)

// feedGrace is how long a replica stays ready without its feed. All replicas
// lose NATS together, and a balancer with none left helps nobody.
const feedGrace = 30 * time.Second

type health struct {
	Status string `json:"status"`
}

func (a *Admin) healthz(w http.ResponseWriter, _ *http.Request) {
	frames.WriteJSON(w, http.StatusOK, health{"ok"})
}

func (a *Admin) readyz(w http.ResponseWriter, _ *http.Request) {
	if state := a.readiness(); state != "ready" {
		frames.WriteJSON(w, http.StatusServiceUnavailable, health{state})
		return
	}
	frames.WriteJSON(w, http.StatusOK, health{"ready"})
}

func (a *Admin) readiness() string {
	if _, err := a.Ledger.Era(); err == nil && a.Feed.Started() {
		a.started.Store(true)
	}
	switch {
	case a.Edge.Draining():
		return "draining"
	case !a.started.Load():
		return "starting"
	case a.Feed.Down() > feedGrace:
		return "feed_down"
	default:
		return "ready"
	}
}

// Status is what a client of the admin listener needs to know about the process.
type Status struct {
	Replica  string   `json:"replica"`
	Version  string   `json:"version"`
	State    string   `json:"state"`
	Network  string   `json:"network"`
	Policy   string   `json:"policy"`
	Sequence string   `json:"sequence"`
	Cluster  bool     `json:"cluster"`
	Listen   string   `json:"listen"`
	TLS      bool     `json:"tls"`
	Tiers    []string `json:"tiers"`
}

func (a *Admin) status(*http.Request) (Status, error) {
	cfg := a.Edge.Settings()
	return Status{
		Replica: a.Replica, Version: build.Version(), State: a.readiness(),
		Network: cfg.Network, Policy: cfg.Base, Sequence: string(cfg.Sequence), Cluster: cfg.Cluster,
		Listen: a.Listen, TLS: cfg.TLS.Cert != "", Tiers: slices.Sorted(maps.Keys(cfg.Tiers)),
	}, nil
}
