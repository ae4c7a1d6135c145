package fanout

import (
	"cmp"
	"slices"
)

// StreamLoad is the work that one public stream causes.
type StreamLoad struct {
	Channel     string `json:"channel"`
	Market      string `json:"market"`
	Subscribers int    `json:"subscribers"`
	// PerSecond is deliveries a second, over the last two seconds or so.
	PerSecond float64 `json:"deliveries_per_second"`
}

const busiestStreams = 10

// Busiest returns the public streams with the most deliveries.
func (h *Hub) Busiest() []StreamLoad {
	if busiest := h.janitor.busiest.Load(); busiest != nil {
		return slices.Clone(*busiest)
	}
	return nil
}

// rank adds a stream to a ranking if it belongs there, and restarts its count. The caller holds shard.mu.
func rank(ranking []StreamLoad, st *stream, seconds float64) []StreamLoad {
	load := StreamLoad{Channel: st.key.Channel, Market: st.key.Market}
	for _, v := range st.views {
		for _, l := range v.lanes {
			load.Subscribers += len(l.subscriptions)
			load.PerSecond += float64(l.deliveries) / seconds
			l.deliveries = 0
		}
	}
	if st.key.Account != "" || load.PerSecond == 0 {
		return ranking
	}
	place, _ := slices.BinarySearchFunc(ranking, load, func(a, b StreamLoad) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
	ranking = slices.Insert(ranking, place, load)
	return ranking[:min(len(ranking), busiestStreams)]
}
