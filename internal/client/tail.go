package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/frames"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 5 * time.Second
	// silenceLimit is three missed heartbeats at the broker's default interval.
	silenceLimit = 45 * time.Second
)

// A Tail follows some topics through any number of reconnects.
type Tail struct {
	URL string
	// TLS may be nil.
	TLS    *tls.Config
	Mint   func(context.Context) (string, error)
	Topics []frames.Topic
	// OnFrame gets each event and out_of_sync as it came. An error ends Run.
	OnFrame func(frame []byte) error
	// OnStatus gets a line about the connection.
	OnStatus func(line string)

	cursors   map[frames.Topic]uint64
	connected bool
}

// ParseTopic reads channel:market, or a channel alone.
func ParseTopic(text string) frames.Topic {
	channel, market, _ := strings.Cut(text, ":")
	return frames.Topic{Channel: channel, Market: market}
}

// fatalError is one that reconnecting will not cure.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// Run returns when ctx ends, if the first connection fails, or if a subscription is refused.
func (t *Tail) Run(ctx context.Context) error {
	t.cursors = make(map[frames.Topic]uint64)
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		began := time.Now()
		err := t.follow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if !t.connected || errors.As(err, new(fatalError)) {
			return err
		}
		if time.Since(began) > lastRetry {
			retry = firstRetry
		}
		t.OnStatus(fmt.Sprintf("reconnecting: %v", err))
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(retry/2 + rand.N(retry/2)):
		}
	}
}

func (t *Tail) follow(parent context.Context) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	silence := time.AfterFunc(silenceLimit, cancel)
	defer silence.Stop()
	socket, err := t.dial(ctx, func() { silence.Reset(silenceLimit) })
	if err != nil {
		return err
	}
	defer func() { _ = socket.CloseNow() }()
	t.connected = true

	for _, request := range t.requests() {
		if err := socket.Write(ctx, websocket.MessageText, request); err != nil {
			return err
		}
	}
	for {
		_, frame, err := socket.Read(ctx)
		if closed, ok := errors.AsType[websocket.CloseError](err); ok {
			return fmt.Errorf("closed with %d %s", closed.Code, closed.Reason)
		} else if err != nil {
			return err
		}
		silence.Reset(silenceLimit)
		if err := t.handle(frame); err != nil {
			return err
		}
	}
}

func (t *Tail) dial(ctx context.Context, onPing func()) (*websocket.Conn, error) {
	token, err := t.Mint(ctx)
	if err != nil {
		return nil, err
	}
	socket, response, err := websocket.Dial(ctx, t.URL+"?token="+url.QueryEscape(token), &websocket.DialOptions{ //nolint:bodyclose // the library closes it
		HTTPClient:     &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: t.TLS, DisableKeepAlives: true}},
		OnPingReceived: func(context.Context, []byte) bool { onPing(); return true },
	})
	var withURL *url.Error // whose text would show the token
	switch {
	case err == nil:
		socket.SetReadLimit(-1)
		return socket, nil
	case response != nil && response.StatusCode != http.StatusSwitchingProtocols:
		return nil, refusedBy(response)
	case errors.As(err, &withURL):
		return nil, fmt.Errorf("cannot connect to %s: %w", t.URL, withURL.Err)
	default:
		return nil, err
	}
}

// requests makes one frame for each channel, so that any number of markets fits the frame rate.
func (t *Tail) requests() (requests [][]byte) {
	type subscribe struct {
		Op      string            `json:"op"`
		Channel string            `json:"channel"`
		Markets []string          `json:"markets,omitempty"`
		Since   map[string]uint64 `json:"since,omitempty"`
	}
	var ordered []*subscribe
	batches := make(map[string]*subscribe)
	for _, topic := range t.Topics {
		request := batches[topic.Channel]
		if request == nil || topic.Market == "" {
			request = &subscribe{Op: frames.OpSubscribe, Channel: topic.Channel, Since: make(map[string]uint64)}
			ordered = append(ordered, request)
		}
		if topic.Market != "" {
			batches[topic.Channel], request.Markets = request, append(request.Markets, topic.Market)
		}
		if cursor, known := t.cursors[topic]; known {
			request.Since[topic.Market] = cursor // a channel with no market has the empty one
		}
	}
	for _, request := range ordered {
		encoded, _ := json.Marshal(request) // strings and integers
		requests = append(requests, encoded)
	}
	return requests
}

func (t *Tail) handle(frame []byte) error {
	var reply struct {
		Op, Channel, Market, Message string
		Code                         frames.Code
		Seq                          uint64
		SeqAtJoin                    uint64 `json:"seq_at_join"`
	}
	if err := json.Unmarshal(frame, &reply); err != nil {
		return err
	}
	topic := frames.Topic{Channel: reply.Channel, Market: reply.Market}
	switch reply.Op {
	case "subscribed":
		t.cursors[topic] = reply.SeqAtJoin
		t.OnStatus("subscribed to " + topic.String())
		return nil
	case "event":
		t.cursors[topic] = reply.Seq
	case "error":
		if reply.Code == frames.AdmissionUnavailable || len(t.cursors) >= len(t.Topics) {
			return errors.New(reply.Message)
		}
		if reply.Code == frames.InvalidMarket || reply.Code == frames.UnknownChannel {
			reply.Message += "; write a topic as trades:BTC-USD, or as fills"
		}
		return fatalError{errors.New(reply.Message)}
	}
	if err := t.OnFrame(frame); err != nil {
		return fatalError{err}
	}
	return nil
}
