// Command backend is the venue's end of the broker's commands. It keeps orders
// in memory, matches nothing, and tells each account of its orders on the
// orders channel.
//
//	wsbroker serve --policy kraken
//	go run ./examples/backend -surcharge
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

func main() {
	url := flag.String("nats", nats.DefaultURL, "the broker's NATS")
	surcharge := flag.Bool("surcharge", false, "charge cancels by the order's age, as the kraken policy expects")
	flag.Parse()

	nc, err := nats.Connect(*url, nats.MaxReconnects(-1))
	if err != nil {
		log.Fatalf("%s: %v (is wsbroker running?)", *url, err)
	}
	defer nc.Close()
	if err := serve(nc, *surcharge); err != nil {
		log.Fatal(err)
	}
	log.Print("serving order.place and order.cancel")
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	<-interrupt
}

type order struct {
	ID     string `json:"order_id,omitempty"`
	Market string `json:"market,omitempty"`
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`

	account string
	placed  time.Time
}

type venue struct {
	nc        *nats.Conn
	surcharge bool
	open      map[string]order
	lastID    int
}

// serve uses one subscription for every method, so that a socket's place is
// handled before the cancel that it sent next.
func serve(nc *nats.Conn, surcharge bool) error {
	v := &venue{nc: nc, surcharge: surcharge, open: map[string]order{}}
	if _, err := nc.Subscribe("cmd.order.*", v.handle); err != nil {
		return err
	}
	return nc.Flush()
}

func (v *venue) handle(request *nats.Msg) {
	// The broker sets this header from the socket's token. The body is the client's own words.
	account := request.Header.Get("Wsbroker-Account")
	reply := nats.NewMsg(request.Reply)
	var params order
	result := order{Status: "rejected", Reason: "params needs a market"}
	if json.Unmarshal(request.Data, &params) == nil && params.Market != "" {
		switch request.Subject {
		case "cmd.order.place":
			result = v.place(account, params.Market)
		case "cmd.order.cancel":
			result = v.cancel(account, params, reply.Header)
		}
	}
	reply.Data, _ = json.Marshal(result)
	if err := v.nc.PublishMsg(reply); err != nil {
		log.Print(err)
	}
	if result.Status != "rejected" {
		if err := v.nc.Publish("acct.orders."+account, reply.Data); err != nil {
			log.Print(err)
		}
	}
}

func (v *venue) place(account, market string) order {
	v.lastID++
	placed := order{ID: strconv.Itoa(v.lastID), Market: market, Status: "open", account: account, placed: time.Now()}
	v.open[placed.ID] = placed
	return placed
}

func (v *venue) cancel(account string, params order, reply nats.Header) order {
	// The surcharge falls on the market that the client named, so that must be the order's.
	held, found := v.open[params.ID]
	if !found || held.account != account || held.Market != params.Market {
		return order{ID: params.ID, Status: "rejected", Reason: "no such order"}
	}
	delete(v.open, held.ID)
	if v.surcharge {
		reply.Set("Wsbroker-Surcharge", strconv.Itoa(cancelCost(time.Since(held.placed))))
	}
	held.Status = "cancelled"
	return held
}

// cancelCost is Kraken's price of a cancel: the younger the order, the dearer.
func cancelCost(age time.Duration) int {
	for _, step := range []struct{ underSeconds, cost int }{{5, 8}, {10, 6}, {15, 5}, {45, 4}, {90, 2}, {300, 1}} {
		if age < time.Duration(step.underSeconds)*time.Second {
			return step.cost
		}
	}
	return 0
}
