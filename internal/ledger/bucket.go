package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// requestTimeout bounds one request. JetStream drops requests while it changes leader.
	requestTimeout = time.Second
	// retryPause follows a request that got no answer.
	retryPause = 50 * time.Millisecond
	// scanStall is how long a scan, or the creation of a bucket, may go without progress.
	scanStall = 5 * time.Second
)

// errConflict means that a write did not happen, because its key has moved on.
// After any other error, nobody knows whether it happened, or will yet.
var errConflict = errors.New("the key has another revision")

// A bucket is a JetStream key-value bucket, driven as the stream that it is. The KeyValue API would
// never read from the leader, drop the TTL of an update, and leave a marker behind each expired key.
type bucket struct {
	js      jetstream.JetStream
	name    string
	config  jetstream.StreamConfig
	onWrite func()
}

func newBucket(js jetstream.JetStream, purpose string, storage jetstream.StorageType, options ClusterOptions) *bucket {
	name := "wsbroker_" + purpose + "_" + options.Network
	return &bucket{js: js, name: name, onWrite: options.OnWrite, config: jetstream.StreamConfig{
		Name:              "KV_" + name,
		Subjects:          []string{"$KV." + name + ".>"},
		Storage:           storage,
		Replicas:          options.Replicas,
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,
		DenyDelete:        true,
		AllowRollup:       true,
		AllowDirect:       true,
		AllowMsgTTL:       true,
	}}
}

// open finds the bucket, or creates it.
func (b *bucket) open(ctx context.Context) (*jetstream.StreamInfo, error) {
	lookup, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := b.js.Stream(lookup, b.config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		creation, cancel := context.WithTimeout(ctx, scanStall)
		defer cancel()
		config := b.config
		if config.Replicas == 0 && b.js.Conn().ConnectedClusterName() != "" {
			config.Replicas = 3
		}
		stream, err = b.js.CreateStream(creation, config)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", b.name, err)
	}
	info := stream.CachedInfo()
	if !info.Config.AllowMsgTTL {
		return nil, fmt.Errorf("bucket %s: %w", b.name, errNoTTL)
	}
	return info, nil
}

func (b *bucket) subject(key string) string { return "$KV." + b.name + "." + key }

// write stores a record if its key is still at that revision. A ttl of zero keeps it for ever.
func (b *bucket) write(ctx context.Context, key string, r record, revision uint64, ttl time.Duration) (uint64, error) {
	value, err := json.Marshal(r)
	if err != nil {
		return 0, err
	}
	options := []jetstream.PublishOpt{jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithRetryAttempts(0)}
	if ttl > 0 {
		options = append(options, jetstream.WithMsgTTL(ttl))
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	b.onWrite()
	ack, err := b.js.PublishMsg(ctx, &nats.Msg{Subject: b.subject(key), Data: value}, options...)
	switch code := apiErrorCode(err); {
	case code == jetstream.JSErrCodeStreamWrongLastSequence, code == jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return 0, errConflict
	case err != nil:
		return 0, err
	}
	return ack.Sequence, nil
}

func apiErrorCode(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// pause sleeps, and reports false if the context ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
