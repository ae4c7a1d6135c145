package ledger

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/bus"
	"github.com/wsbroker/wsbroker/internal/peers"
)

// ClusterOptions says where the replicas of a deployment keep what they share.
type ClusterOptions struct {
	// Bus gives the ledger a connection of its own.
	Bus *bus.Bus
	// Domain is the JetStream domain that holds the buckets, if it is not that of the server at hand.
	Domain string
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
	return peers.Subject(o.Network, "ledger."+name)
}

// cluster is the Ledger of one replica. Its parts each decide by conditional writes alone:
// membership says which replicas count, counts holds the slots, and tickets the spent tokens.
type cluster struct {
	*counts
	*sharedTickets
	membership *membership
	directory  *sharedDirectory
	sessions   sharedSessions
	conn       *bus.Conn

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
	m := newMembership(knowsRules+rand.Text(), options.Log)
	conn := options.Bus.Connect("ledger", bus.ConnOptions{
		NATS:   []nats.Option{nats.PingInterval(time.Second), nats.FlusherTimeout(requestTimeout)},
		OnUp:   func() { signal(m.wake) },
		OnDown: m.suspend,
	})
	c, err := assemble(ctx, conn, m, options)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return c, c.directory.Directory, nil
}

func assemble(ctx context.Context, conn *bus.Conn, m *membership, options ClusterOptions) (c *cluster, err error) {
	// One bucket holds the era, the leases, the counts and the tickets, so none is lost without the
	// others. It is in memory: live sockets can rebuild it, and a new era shuts out the old tokens.
	m.state = newBucket(conn, "state", jetstream.MemoryStorage, options)
	directory := newBucket(conn, "directory", jetstream.FileStorage, options)
	for _, b := range []*bucket{m.state, directory} {
		if _, err := b.open(ctx); misconfiguration(err) != nil {
			return nil, misconfiguration(err)
		} else if err != nil {
			break
		}
	}

	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	c = &cluster{membership: m, conn: conn, stop: stop}
	c.sessions = sharedSessions{m, newBucket(conn, "sessions", jetstream.FileStorage, options)}
	c.counts = newCounts(m, func(a announcement) error { return conn.Publish(options.PresenceSubject, a.encode()) })
	if c.sharedTickets, err = newSharedTickets(life, m, conn, options); err == nil {
		c.directory, err = newSharedDirectory(directory, c.sessions, conn, options)
	}
	if err != nil {
		stop()
		return nil, err
	}
	c.directory.fence.membership = m
	c.running.Go(func() { c.directory.fence.keep(life, options.Log) })
	c.running.Go(func() { m.keep(life, c.counts) })
	c.running.Go(func() { c.sweepAfterRevocations(life) })
	c.running.Go(func() { c.directory.follow(life) })
	for range cellWriters {
		c.running.Go(func() { c.writeCells(life) })
	}
	return c, nil
}

// Era also waits for the directory: without it, a good key would be refused and a ban missed.
func (c *cluster) Era() (Era, error) {
	v := c.membership.admitting()
	if v == nil || !c.directory.loaded.Load() || !c.directory.fence.admits(v) {
		return Era{}, ErrUnavailable
	}
	return Era{Secret: [32]byte(v.Secret), NotBefore: v.NotBefore}, nil
}

func (c *cluster) Sessions() SessionStore { return c.sessions }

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
