package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	wsbroker "github.com/wsbroker/wsbroker/clients/go"
	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/client"
)

const (
	marketsInAFrame = 500
	// tailQueue lets a pipe stall for a good while before tail has to print out_of_sync.
	tailQueue = 100_000
)

type tailCmd struct {
	Topics      []string `arg:"" name:"channel[:market]" help:"What to subscribe to, such as trades:BTC-USD, 'ticker:*' or fills."`
	Account     string   `default:"demo" placeholder:"NAME" help:"The account to mint tokens for (default ${default})."`
	Tier        string   `placeholder:"NAME" help:"The tier in those tokens."`
	Permissions []string `placeholder:"NAME,…" help:"The permissions in those tokens."`
	Watch       string   `placeholder:"ACCOUNT" help:"Another account whose channels to follow, such as a sub-account."`
	URL         string   `placeholder:"URL" help:"The socket, such as wss://edge.example.com/ws (default: ask the broker)."`
	CA          string   `name:"ca" type:"existingfile" placeholder:"FILE" help:"PEM roots to trust for wss:// (default: the system's)."`
	Count       int      `short:"n" placeholder:"N" help:"Exit after this many lines, or ladders."`
	Book        bool     `help:"Draw one book as a live ladder, in place of its frames."`
	Depth       int      `placeholder:"N" help:"Levels on each side of a book, from the channel's depths."`
	IntervalMS  int      `name:"interval-ms" placeholder:"MS" help:"The least time between frames, from the channel's intervals."`
	Interval    string   `placeholder:"PERIOD" help:"The period of candles, such as 5m."`
	Last        int      `placeholder:"N" help:"Start with up to this many events from history."`
	adminFlags  `embed:""`
}

func (c *tailCmd) Run(ctx context.Context) error {
	if c.Book && len(c.Topics) > 1 {
		return errors.New("--book draws one book, such as depth:BTC-USD")
	}
	socket, err := c.connect(ctx)
	if err == nil {
		defer socket.Close()
		err = c.follow(ctx, socket)
	}
	if ctx.Err() != nil {
		return nil
	}
	if refusal, ok := errors.AsType[*wsbroker.Error](err); ok {
		switch refusal.Code {
		case frames.InvalidMarket, frames.UnknownChannel:
			return fmt.Errorf("%w; write a topic as trades:BTC-USD, or as fills", err)
		case wsbroker.WrongKind:
			return fmt.Errorf("%w; --book needs a channel of the kind book", err)
		}
	}
	return err
}

// connect makes one attempt. Only a socket that has been open is worth waiting for.
func (c *tailCmd) connect(ctx context.Context) (*wsbroker.Client, error) {
	admin, err := c.client(ctx)
	if err != nil {
		return nil, err
	}
	status, err := admin.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.State != "ready" {
		fmt.Fprintf(os.Stderr, "the broker is not ready (%s), so there may be no events; its log says why\n", status.State)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if c.CA != "" {
		if transport.TLSClientConfig, err = trusting(c.CA); err != nil {
			return nil, err
		}
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	connected := false
	return wsbroker.Connect(ctx, wsbroker.Options{
		URL: cmp.Or(c.URL, status.SocketURL), Token: c.mint, HTTPClient: &http.Client{Transport: transport}, QueueLimit: tailQueue,
		OnSubscribed: func(stream frames.Stream) { fmt.Fprintln(os.Stderr, "subscribed to", stream) },
		OnState: func(state wsbroker.State, cause error) {
			switch {
			case state == wsbroker.Connected:
				connected = true
			case !connected:
				giveUp(cause)
			case state == wsbroker.Reconnecting:
				fmt.Fprintln(os.Stderr, "reconnecting:", cause)
			}
		},
	})
}

func (c *tailCmd) mint(ctx context.Context) (string, error) {
	admin, err := c.client(ctx) // a broker that was replaced may have a new secret
	if err != nil {
		return "", err
	}
	return admin.MintFor(ctx, client.TokenRequest{Account: c.Account, Tier: c.Tier, Permissions: c.Permissions, Accounts: strings.Fields(c.Watch)})
}

func (c *tailCmd) follow(ctx context.Context, socket *wsbroker.Client) error {
	if c.Book {
		books, err := socket.Book(ctx, c.topics()[0])
		if err != nil {
			return err
		}
		return show(ctx, books, c.Count, ladder{title: c.Topics[0], depth: c.Depth}.draw)
	}
	events, err := socket.Subscribe(ctx, c.topics()...)
	if err != nil {
		return err
	}
	return show(ctx, events, c.Count, printFrame)
}

// topics gathers each channel's markets, so that any number of them fits the frame rate.
func (c *tailCmd) topics() (topics []wsbroker.Topic) {
	for i, text := range c.Topics {
		channel, market, _ := strings.Cut(text, ":")
		if slices.Contains(c.Topics[:i], text) || market != frames.Every && slices.Contains(c.Topics, channel+":"+frames.Every) {
			continue
		}
		at := slices.IndexFunc(topics, func(t wsbroker.Topic) bool {
			return t.Channel == channel && market != "" && 0 < len(t.Markets) && len(t.Markets) < marketsInAFrame
		})
		if at < 0 {
			at = len(topics)
			topics = append(topics, wsbroker.Topic{
				Channel: channel, Account: c.Watch, Interval: c.Interval,
				Depth: c.Depth, Every: time.Duration(c.IntervalMS) * time.Millisecond, Last: c.Last,
			})
		}
		if market != "" {
			topics[at].Markets = append(topics[at].Markets, market)
		}
	}
	return topics
}

// show stops after count values, if that is above zero.
func show[T any](ctx context.Context, values *wsbroker.Subscription[T], count int, write func(T) error) error {
	for value, err := range values.All(ctx) {
		if err == nil {
			err = write(value)
		}
		if count--; err != nil || count == 0 {
			return err
		}
	}
	return nil
}

// printFrame keeps a frame to one line, whatever white space its publisher used.
func printFrame(frame wsbroker.Frame) error {
	var line bytes.Buffer
	if err := json.Compact(&line, frame.Raw); err != nil {
		return err
	}
	_, err := fmt.Println(&line)
	return err
}
