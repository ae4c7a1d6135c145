package admin

import (
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/frames"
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
