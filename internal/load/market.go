package load

import (
	"fmt"
	"math/rand/v2"
	"strconv"
)

// A market is one stream of test events.
//
// The markets are divided into as many bands as a client has subscriptions, and
// each client holds one market of each band. So clients differ from each other,
// yet an event finds its subscription with no search.
type market struct {
	name string
	band int
	// envelope is how wsbroker starts the market's events, up to the digits of seq.
	envelope string
}

func newMarkets(run string, shape Shape) []market {
	markets := make([]market, shape.Markets)
	width := len(strconv.Itoa(shape.Markets - 1))
	for i := range markets {
		name := fmt.Sprintf("%s-%0*d", run, width, i)
		markets[i] = market{name, i % shape.Subscriptions, `{"op":"event","channel":"trades","market":"` + name + `","seq":`}
	}
	return markets
}

// chooseMarkets picks a client's subscriptions, the same ones in every run.
func chooseMarkets(client int, shape Shape) []subscription {
	random := rand.New(rand.NewPCG(uint64(client), 1))
	subs := make([]subscription, shape.Subscriptions)
	for band := range subs {
		inBand := (shape.Markets - band + len(subs) - 1) / len(subs)
		subs[band].market = uint32(band + len(subs)*random.IntN(inBand))
	}
	return subs
}
