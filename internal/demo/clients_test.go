package demo_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/client"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/demo"
)

func TestSimulatedClientsLeaveTheUserTheDefaultLimits(t *testing.T) {
	b := brokertest.Start(t, "")
	cfg, err := config.Parse("", nil, b.Overrides)
	if err != nil {
		t.Fatal(err)
	}
	logged := len(b.Log())
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- demo.Clients{Public: b.Public, Mint: client.Admin{URL: b.AdminURL, Secret: b.Secret}.Mint, Config: cfg}.Run(ctx)
	}()
	for _, reason := range []string{"ws_conn_limit_exceeded", "subscription_limit_exceeded", "rate_limit_exceeded", "unknown_channel"} {
		brokertest.Eventually(t, reason, func() bool { return b.Metric(fmt.Sprintf("wsbroker_refusals_total{reason=%q}", reason)) > 0 })
	}

	for range 5 {
		b.Connect(demo.Account, "")
	}
	_, refusal := b.Dial(b.Token("another", ""), http.Header{"X-Forwarded-For": {"198.51.100.1"}, "Simulated-Address": {"198.51.100.1"}})
	if !strings.Contains(refusal.Body, `"scope":"ip"`) {
		t.Errorf("a sixth socket from loopback got %d %s", refusal.Status, refusal.Body)
	}

	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	b.AwaitMetric("wsbroker_sockets", 5)
	for line := range strings.Lines(b.Log()[logged:]) {
		if !strings.Contains(line, `"level":"debug"`) && !strings.Contains(line, "NATS") {
			t.Errorf("the clients caused a log line: %s", line)
		}
	}
}
