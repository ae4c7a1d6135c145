// Package demo makes up a market, so that a new broker has something to show.
package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/config"
)

// Account is the one that the made-up fills belong to.
const Account = "demo"

const tick = 100 * time.Millisecond

type market struct {
	name  string
	price float64
}

func newMarkets() []market {
	return []market{{"BTC-USD", 64000}, {"ETH-USD", 3200}, {"SOL-USD", 150}, {"AVAX-USD", 35}, {"LINK-USD", 14}}
}

type feed struct {
	nc   *nats.Conn
	cfg  *config.Config
	next map[string]int64 // sequence numbers by subject
}

// Publish sends synthetic data through NATS, as any publisher would, until ctx ends.
func Publish(ctx context.Context, nc *nats.Conn, cfg *config.Config) {
	f, markets := feed{nc, cfg, make(map[string]int64)}, newMarkets()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for step := 0; ctx.Err() == nil; step++ {
		for rank := range markets {
			f.move(&markets[rank], rank, step)
		}
		<-ticker.C
	}
}

// move makes a step of a random walk. Markets further down the list trade less often.
func (f *feed) move(m *market, rank, step int) {
	m.price *= 1 + rand.NormFloat64()/5000
	size, side := rand.ExpFloat64()*2000/m.price, [...]string{"buy", "sell"}[rand.N(2)]
	trade := fmt.Sprintf(`"price":"%.2f","size":"%.4f","side":%q`, m.price, size, side)
	bid, ask := m.price*0.9999, m.price*1.0001
	if rand.N(rank+2) == 0 {
		f.public("trades."+m.name, trade)
	}
	if step%5 == 0 {
		f.public("book."+m.name, fmt.Sprintf(`"bids":[["%.2f","%.4f"]],"asks":[["%.2f","%.4f"]]`, bid, size*3, ask, size*2))
		f.public("ticker."+m.name, fmt.Sprintf(`"last":"%.2f"`, m.price))
	}
	if step%10 == 0 {
		f.public("candles."+m.name, fmt.Sprintf(`"interval":"1s","close":"%.2f"`, m.price))
	}
	if step%20 == 0 && rank == 0 {
		f.public("engine", `"status":"open"`)
		f.private("fills", fmt.Sprintf(`"market":%q,%s`, m.name, trade))
		f.private("balances", fmt.Sprintf(`"USD":"%.2f"`, 50000+m.price))
	}
}

func (f *feed) public(stream, fields string) { f.send(f.cfg.Subjects.Market, stream, fields) }

func (f *feed) private(channel, fields string) {
	f.send(f.cfg.Subjects.Account, channel+"."+Account, fields)
}

func (f *feed) send(prefix, stream, fields string) {
	if channel, _, _ := strings.Cut(stream, "."); f.cfg.Channels[channel].Kind == "" {
		return // this policy has no such channel
	}
	msg := nats.NewMsg(prefix + "." + stream)
	msg.Data = fmt.Appendf(nil, `{"synthetic":true,%s,"time":%d}`, fields, time.Now().UnixMilli())
	if f.next[msg.Subject] == 0 {
		f.next[msg.Subject] = time.Now().UnixMicro()
	}
	f.next[msg.Subject]++
	msg.Header.Set("Wsbroker-Seq", strconv.FormatInt(f.next[msg.Subject], 10))
	_ = f.nc.PublishMsg(msg) // while NATS is away there is nobody to tell
}
