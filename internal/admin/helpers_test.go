package admin_test

import (
	"net/http"
	"testing"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
)

func startReplica(t *testing.T, urls []string, yaml string) *brokertest.Broker {
	t.Helper()
	b := brokertest.Start(t, brokertest.Roomy+yaml, func(o *config.Overrides) { o.NATS, o.Cluster = urls, new(true) })
	b.AwaitReady()
	return b
}

// await asks a route until its answer is as wanted. A busy replica may miss a survey, and be heard in the next.
func await[Answer any](b *brokertest.Broker, path string, wanted func(Answer) bool) (answer Answer) {
	b.T.Helper()
	brokertest.Eventually(b.T, "the answer of "+path, func() bool {
		answer = brokertest.Decode[Answer](b.T, b.MustAdmin(http.MethodGet, path, ""))
		return wanted(answer)
	})
	return answer
}

func refusalOf(b *brokertest.Broker, account string) string {
	b.T.Helper()
	_, response := b.Dial(b.Token(account, ""), nil)
	return response.Code()
}
