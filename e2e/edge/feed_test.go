package edge

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	natsjwt "github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

const feedUp = "wsbroker_feed_up"

func onNATS(url string) func(*config.Overrides) {
	return func(o *config.Overrides) { o.NATS = []string{url} }
}

func runNATS(t *testing.T, options server.Options) *server.Server {
	options.Host, options.Port = "127.0.0.1", server.RANDOM_PORT
	return natstest.Run(t, &options)
}

// expectFeed checks that what is published reaches a socket.
func expectFeed(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	b.AwaitReady()
	brokertest.Eventually(t, "the publisher", b.NATS().IsConnected)
	s := b.Connect("alice", "")
	joined := s.Subscribe("trades", "BTC-USD")
	b.Publish("md.trades.BTC-USD", `{"price":"1"}`)
	expectEvent(t, s, joined.SeqAtJoin+1, `{"price":"1"}`)
}

func TestABadPayloadIsAGapOnItsStreamOnly(t *testing.T) {
	b := brokertest.Start(t, "")
	s := b.Connect("alice", "")
	start := s.Subscribe("trades", "A").SeqAtJoin
	s.Subscribe("trades", "B")
	bad := []string{"", "{", `1},{"op":"pong"`, "\"\xff\"", "\xef\xbb\xbf{}", strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000)}
	for range 50 {
		for _, payload := range bad {
			b.Publish("md.trades.A", payload)
			expectOutOfSync(t, s, 0)
		}
	}
	for _, subject := range []string{"md.news.A", "md.trades", "md.engine.A", "md.trades.A%20B", "acct.trades.alice", "acct.fills"} {
		b.Publish(subject, "{}")
	}
	b.Publish("md.trades.A", padded(0, 900_000))
	if got := s.Expect("event"); string(got.Payload) != padded(0, 900_000) {
		t.Fatal("the payload changed")
	}
	s.Resume("trades", "A", start)
	s.Expect("out_of_sync")

	b.AwaitMetric(`wsbroker_drops_total{reason="invalid_payload"}`, 300)
	b.AwaitMetric(`wsbroker_drops_total{reason="undeclared_channel"}`, 2)
	b.AwaitMetric(`wsbroker_drops_total{reason="invalid_subject"}`, 4)
	if lines := strings.Count(b.Log(), "dropped a feed message"); lines == 0 || lines > 50 {
		t.Errorf("306 drops were logged %d times", lines)
	}
}

func TestTheFeedRecoversFromAnOutage(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink(t, runNATS(t, server.Options{}).ClientURL())
	b := brokertest.Start(t, "", onNATS(link.URL()))
	b.AwaitReady()
	s := b.Connect("alice", "")
	start := s.Subscribe("trades", "A").SeqAtJoin
	s.Subscribe("book", "A")
	b.Publish("md.book.A", `"soon stale"`)
	s.Expect("event")

	link.Cut()
	for range 2 {
		s.Expect("out_of_sync")
	}
	during := b.Connect("bob", "")
	during.Subscribe("trades", "A")
	if got := b.Admin(http.MethodGet, "/readyz", ""); got.Status != http.StatusOK {
		t.Errorf("a blip made the replica unready: %s", got.Body)
	}
	brokertest.Eventually(t, "a redial to fail", func() bool { return strings.Contains(b.Log(), "waiting for NATS") })
	link.Mend()

	for range 2 {
		s.Expect("out_of_sync")
	}
	during.Expect("out_of_sync")
	brokertest.Eventually(t, "the publisher", b.NATS().IsConnected)
	b.Publish("md.trades.A", "1")
	s.Expect("event")
	during.Expect("event")
	during.Resume("trades", "A", start)
	during.Expect("out_of_sync")
	during.Expect("subscribed")
	during.Subscribe("book", "A") // with no value from before the outage
}

func TestALinkThatGoesSilentIsAGap(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink(t, runNATS(t, server.Options{}).ClientURL())
	b := brokertest.Start(t, "", onNATS(link.URL()))
	b.AwaitReady()
	s := b.Connect("alice", "")
	s.Subscribe("engine", "")
	link.Deafen()
	s.Expect("out_of_sync")
	link.Cut()
}

func TestAMissingNATSIsWaitedFor(t *testing.T) {
	link := natstest.NewLink(t, runNATS(t, server.Options{}).ClientURL())
	link.Cut()
	b := brokertest.Start(t, "", onNATS(link.URL()))
	if ready, alive := b.Admin(http.MethodGet, "/readyz", ""), b.Admin(http.MethodGet, "/healthz", ""); ready.Status != 503 || alive.Status != 200 {
		t.Fatalf("ready %d, alive %d", ready.Status, alive.Status)
	}
	link.Mend()
	expectFeed(t, b)
}

func TestAFeedThatMayNotSubscribeIsNotUp(t *testing.T) {
	denied := &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{"acct.>"}}}
	url := runNATS(t, server.Options{Users: []*server.User{{Username: "edge", Password: "hunter2", Permissions: denied}}}).ClientURL()
	b := brokertest.Start(t, "nats: {user: edge, password: hunter2}", onNATS(url))
	brokertest.Eventually(t, "the cause in the log", func() bool { return strings.Contains(strings.ToLower(b.Log()), "permissions violation") })
	if b.Metric(feedUp) != 0 || strings.Contains(b.Log(), "hunter2") {
		t.Fatal(b.Log())
	}
}

func TestAnExternalNATSWithCredentials(t *testing.T) {
	t.Run("password", func(t *testing.T) {
		url := runNATS(t, server.Options{Username: "edge", Password: "hunter2"}).ClientURL()
		expectFeed(t, brokertest.Start(t, "nats: {user: edge, password: hunter2}", onNATS(url)))
	})
	t.Run("NKey", func(t *testing.T) {
		user, _ := nkeys.CreateUser()
		public, _ := user.PublicKey()
		seed, _ := user.Seed()
		url := runNATS(t, server.Options{Nkeys: []*server.NkeyUser{{Nkey: public}}}).ClientURL()
		expectFeed(t, brokertest.Start(t, fmt.Sprintf("nats: {nkey: %q}", writeFile(t, filepath.Join(t.TempDir(), "seed"), seed)), onNATS(url)))
	})
	t.Run("credentials file", func(t *testing.T) {
		options, credentials := operatorMode(t)
		expectFeed(t, brokertest.Start(t, fmt.Sprintf("nats: {credentials: %q}", credentials), onNATS(runNATS(t, options).ClientURL())))
	})
	t.Run("mutual TLS", func(t *testing.T) {
		pair := newCertificate(t, t.TempDir())
		secure, err := server.GenTLSConfig(&server.TLSConfigOpts{CertFile: pair.Cert, KeyFile: pair.Key, CaFile: pair.Cert, Verify: true})
		if err != nil {
			t.Fatal(err)
		}
		url := runNATS(t, server.Options{TLSConfig: secure, TLSVerify: true, TLSTimeout: 10}).ClientURL()
		expectFeed(t, brokertest.Start(t, fmt.Sprintf("nats: {ca: %q, cert: %[1]q, key: %q}", pair.Cert, pair.Key), onNATS(url)))
	})
}

// operatorMode sets up a server that trusts one operator, and returns a user's credentials file.
func operatorMode(t *testing.T) (server.Options, string) {
	operator, _ := nkeys.CreateOperator()
	account, _ := nkeys.CreateAccount()
	user, _ := nkeys.CreateUser()
	operatorKey, _ := operator.PublicKey()
	accountKey, _ := account.PublicKey()
	userKey, _ := user.PublicKey()
	seed, _ := user.Seed()
	accountJWT, _ := natsjwt.NewAccountClaims(accountKey).Encode(operator)
	userJWT, _ := natsjwt.NewUserClaims(userKey).Encode(account)
	credentials, err := natsjwt.FormatUserConfig(userJWT, seed)
	resolver := &server.MemAccResolver{}
	if err != nil || resolver.Store(accountKey, accountJWT) != nil {
		t.Fatal(err)
	}
	return server.Options{TrustedKeys: []string{operatorKey}, AccountResolver: resolver}, writeFile(t, filepath.Join(t.TempDir(), "edge.creds"), credentials)
}
