package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// ClusterOptions says where the replicas of a deployment keep what they share.
type ClusterOptions struct {
	// Dial opens the ledger's own connection. The options that it is given must come last.
	Dial func(purpose string, options ...nats.Option) (*nats.Conn, error)
	// Network is part of every bucket's name and subject, so two networks share nothing.
	Network string
	// Replicas is how many NATS nodes hold a bucket that this process creates.
	// Zero means three in a NATS cluster, and one on a single server.
	Replicas        int
	PresenceSubject string
	// DataDir may hold the directory of a single process, which is then moved into the cluster.
	DataDir string
	Log     zerolog.Logger
	// OnWrite, if set, is called for each write that is sent to JetStream.
	OnWrite func()
}

func (o ClusterOptions) subject(name string) string {
	return "wsbroker." + o.Network + ".ledger." + name
}

// errCodeReplicasNeedCluster is how a lone NATS server refuses a replicated stream.
const errCodeReplicasNeedCluster = 10074

var errNoTTL = errors.New("--cluster needs nats-server 2.11 or later, for keys that expire")

// cluster is the Ledger of one replica. Its parts each decide by conditional writes alone:
// membership says which replicas count, counts holds the slots, and tickets the spent tokens.
type cluster struct {
	*counts
	*sharedTickets
	membership *membership
	directory  *sharedDirectory
	conn       *nats.Conn

	stop      context.CancelFunc
	running   sync.WaitGroup
	closeOnce sync.Once
}

// OpenCluster joins the replicas that share a JetStream. It does not wait for NATS: until it has
// joined, Era gives ErrUnavailable. A NATS that answers but can never serve is an error.
// ctx bounds the opening alone. Closing the Ledger closes the Directory too.
func OpenCluster(ctx context.Context, options ClusterOptions) (Ledger, *Directory, error) {
	if options.OnWrite == nil {
		options.OnWrite = func() {}
	}
	m := newMembership(rand.Text(), options.Log)
	conn, err := connect(options, m)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot connect to NATS for shared state: %w", err)
	}
	c, err := assemble(ctx, conn, m, options)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return c, c.directory.Directory, nil
}

func connect(options ClusterOptions, m *membership) (*nats.Conn, error) {
	return options.Dial("ledger",
		nats.RetryOnFailedConnect(true),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(200*time.Millisecond),
		nats.PingInterval(time.Second),
		nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(requestTimeout),
		// A buffered write would reach JetStream long after its caller was told that it failed.
		nats.ReconnectBufSize(-1),
		nats.ConnectHandler(func(*nats.Conn) { signal(m.wake) }),
		nats.ReconnectHandler(func(*nats.Conn) { signal(m.wake) }),
		nats.DisconnectErrHandler(func(*nats.Conn, error) { m.suspend() }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { m.trouble.report(err) }),
	)
}

func assemble(ctx context.Context, conn *nats.Conn, m *membership, options ClusterOptions) (*cluster, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	// One bucket holds the era, the leases, the counts and the tickets, so none is lost without the
	// others. It is in memory: live sockets can rebuild it, and a new era shuts out the old tokens.
	m.state = newBucket(js, "state", jetstream.MemoryStorage, options)
	if _, err := m.state.open(ctx); misconfiguration(err) != nil {
		return nil, misconfiguration(err)
	}

	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	c := &cluster{membership: m, conn: conn, stop: stop}
	c.counts = newCounts(m, func(a announcement) error { return conn.Publish(options.PresenceSubject, a.encode()) })
	if c.sharedTickets, err = newSharedTickets(life, m, conn, options); err == nil {
		c.directory, err = newSharedDirectory(newBucket(js, "directory", jetstream.FileStorage, options), conn, options)
	}
	if err != nil {
		stop()
		return nil, err
	}
	c.running.Go(func() { m.keep(life, c.counts) })
	c.running.Go(func() { c.sweepAfterRevocations(life) })
	c.running.Go(func() { c.directory.follow(life) })
	for range cellWriters {
		c.running.Go(func() { c.writeCells(life) })
	}
	return c, nil
}

// misconfiguration explains an error that waiting will not cure, and is nil for any other.
func misconfiguration(err error) error {
	switch code := apiErrorCode(err); {
	case errors.Is(err, nats.ErrNoResponders), code == jetstream.JSErrCodeJetStreamNotEnabled,
		code == jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		return errors.New("--cluster needs JetStream, and the NATS at --nats has none for this account: start nats-server with --jetstream")
	case code == errCodeReplicasNeedCluster:
		return errors.New("the NATS at --nats is a single server, which cannot replicate: set cluster_replicas to 1, or use a NATS cluster")
	case errors.Is(err, errNoTTL):
		return errNoTTL
	}
	return nil
}

// explain words an error for the log.
func explain(err error) error {
	if errors.Is(err, nats.ErrReconnectBufExceeded) {
		return nats.ErrDisconnected
	}
	return cmp.Or(misconfiguration(err), err)
}

// Era also waits for the directory: without it, a good key would be refused and a ban missed.
func (c *cluster) Era() (Era, error) {
	v := c.membership.admitting()
	if v == nil || !c.directory.loaded.Load() {
		return Era{}, ErrUnavailable
	}
	return Era{Secret: [32]byte(v.Secret), NotBefore: v.NotBefore}, nil
}

func (c *cluster) Close() error {
	c.closeOnce.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		clean := c.releaseAll(ctx)
		c.awaitRefunds(ctx)
		c.stop()
		c.stopWriters()
		c.running.Wait()

		ctx, cancel = context.WithTimeout(context.Background(), callTimeout-requestTimeout)
		defer cancel()
		c.membership.leave(ctx, clean)
		c.conn.Close()
	})
	return nil
}

// A trouble logs a lasting fault once in a while, and its end once.
type trouble struct {
	log  zerolog.Logger
	what string

	mu     sync.Mutex
	logged time.Time
}

// report takes the outcome of an attempt.
func (t *trouble) report(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil && time.Since(t.logged) > 10*time.Second:
		t.logged = time.Now()
		t.log.Warn().Err(explain(err)).Msg(t.what + " is unreachable")
	case err == nil && !t.logged.IsZero():
		t.logged = time.Time{}
		t.log.Info().Msg(t.what + " is reachable")
	}
}
