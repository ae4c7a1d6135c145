package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// A trader is a made-up account and its habits.
type trader struct {
	account string
	tier    string // where the policy has it
	sockets int
	// channels is how many of the policy's channels each socket takes, on every market.
	channels int
	// habit, if any, is what a socket does every few seconds.
	habit func(context.Context, *websocket.Conn)
}

// The last four run into the default policy's limits. None is closed for it, which would be logged.
var traders = []trader{
	{account: "sim-maker-1", tier: "MarketMaker", sockets: 18, channels: 10},
	{account: "sim-maker-2", tier: "MarketMaker", sockets: 10, channels: 7},
	{account: "sim-fund", sockets: 3, channels: 3},
	{account: "sim-retail-1", sockets: 1, channels: 2},
	{account: "sim-retail-2", sockets: 2, channels: 1},
	{account: "sim-many-sockets", sockets: 7, channels: 1},
	{account: "sim-many-markets", sockets: 3, channels: 4},
	{account: "sim-chatty", sockets: 1, channels: 2, habit: repeat(30, `{"op":"ping"}`)},
	{account: "sim-typo", sockets: 1, channels: 1, habit: repeat(1, `{"op":"subscribe","channel":"trade","market":"BTC-USD"}`)},
}

// Clients is a crowd of simulated clients on real sockets.
type Clients struct {
	// Public is the routes of the broker's public listener.
	Public http.Handler
	Mint   func(ctx context.Context, account, tier string) (string, error)
	Config *config.Config
}

// Run keeps the crowd coming and going until ctx ends.
func (c Clients) Run(ctx context.Context) error {
	door, err := openDoor(c.Public)
	if err != nil {
		return err
	}
	defer door.close()
	var crowd sync.WaitGroup
	host := 0
	for _, t := range traders {
		if _, exists := c.Config.Tier(t.tier); !exists {
			t.tier = ""
		}
		for range t.sockets {
			host++
			address := fmt.Sprintf("203.0.113.%d", host) // a range kept for examples
			crowd.Go(func() {
				for away := rand.N(time.Second); pause(ctx, away); away = 2*time.Second + rand.N(6*time.Second) {
					c.visit(ctx, door, t, address)
				}
			})
		}
	}
	crowd.Wait()
	return nil
}

// visit is the life of one socket. A refusal is part of the show, so none is reported.
func (c Clients) visit(ctx context.Context, door *door, t trader, address string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	token, err := c.Mint(ctx, t.account, t.tier)
	if err != nil {
		return
	}
	socket, err := door.dial(ctx, token, address)
	if err != nil {
		return
	}
	defer func() { _ = socket.Close(websocket.StatusNormalClosure, "") }()
	go func() {
		defer cancel()
		for {
			if _, _, err := socket.Read(ctx); err != nil {
				return
			}
		}
	}()
	for _, request := range c.requests(t.channels) {
		repeat(1, request)(ctx, socket)
	}
	for rounds := 2 + rand.N(12); rounds > 0; rounds-- {
		if t.habit != nil {
			t.habit(ctx, socket)
		}
		if !pause(ctx, 3*time.Second+rand.N(3*time.Second)) {
			return
		}
	}
}

// requests subscribes to n channels, those with markets first.
func (c Clients) requests(n int) (requests []string) {
	var markets []string
	for _, m := range newMarkets() {
		markets = append(markets, m.name)
	}
	everyMarket, _ := json.Marshal(markets) // strings
	for _, name := range slices.Sorted(maps.Keys(c.Config.Channels)) {
		request := fmt.Sprintf(`{"op":%q,"channel":%q`, frames.OpSubscribe, name)
		if c.Config.Channels[name].Scope == policy.PerMarket {
			requests = slices.Insert(requests, 0, fmt.Sprintf(`%s,"markets":%s}`, request, everyMarket))
		} else {
			requests = append(requests, request+"}")
		}
	}
	return requests[:min(n, len(requests))]
}

func repeat(times int, message string) func(context.Context, *websocket.Conn) {
	return func(ctx context.Context, socket *websocket.Conn) {
		for range times {
			_ = socket.Write(ctx, websocket.MessageText, []byte(message)) // the reader notices a dead socket
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
