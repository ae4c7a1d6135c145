package demo

import (
	"encoding/json"
	"maps"
	"strconv"
	"testing"
)

func TestDeltasRebuildEachBook(t *testing.T) {
	type side map[string]string
	apply := func(bids, asks side, fields string) {
		var payload struct{ Bids, Asks [][2]string }
		if err := json.Unmarshal([]byte("{"+fields+"}"), &payload); err != nil {
			t.Fatal(err)
		}
		for i, levels := range [][][2]string{payload.Bids, payload.Asks} {
			held := []side{bids, asks}[i]
			for _, level := range levels {
				held[level[0]] = level[1]
				if size, _ := strconv.ParseFloat(level[1], 64); size == 0 {
					delete(held, level[0])
				}
			}
		}
	}
	for _, m := range newMarkets() {
		bids, asks := side{}, side{}
		apply(bids, asks, m.top(bookDepth))
		for step := range 100 {
			apply(bids, asks, m.move())
			wantBids, wantAsks := side{}, side{}
			apply(wantBids, wantAsks, m.top(bookDepth))
			if !maps.Equal(bids, wantBids) || !maps.Equal(asks, wantAsks) || len(bids) != bookDepth {
				t.Fatalf("%s at step %d holds %v and %v, want %v and %v", m.name, step, bids, asks, wantBids, wantAsks)
			}
		}
	}
}
