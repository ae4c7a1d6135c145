package conn

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// SocketView is an open socket as an operator sees it.
type SocketView struct {
	IP       string    `json:"ip"`
	KeyID    string    `json:"key_id,omitempty"`
	Tier     string    `json:"tier"`
	OpenedAt time.Time `json:"opened_at"`
	// Subscriptions holds "channel:market", or "channel".
	Subscriptions []string `json:"subscriptions"`
	BacklogBytes  int      `json:"backlog_bytes"`
	SentBytes     uint64   `json:"sent_bytes"`
}

// Inspect returns an account's sockets in this process, oldest first, and its latest refusals here.
func (e *Edge) Inspect(account string) ([]SocketView, []PastRefusal) {
	var views []SocketView
	for _, s := range e.socketsOf(account) {
		view := SocketView{IP: s.address.String(), KeyID: s.grant.KeyID, Tier: s.tier.Load().Name, OpenedAt: s.opened, Subscriptions: []string{}}
		view.BacklogBytes, view.SentBytes = s.out.usage()
		for _, topic := range s.subs.Topics() {
			view.Subscriptions = append(view.Subscriptions, topic.String())
		}
		views = append(views, view)
	}
	slices.SortFunc(views, func(a, b SocketView) int { return a.OpenedAt.Compare(b.OpenedAt) })
	return views, e.refusals.of(account)
}

// AccountLoad is the work that one account causes in this process.
type AccountLoad struct {
	Account string `json:"account"`
	Sockets int    `json:"sockets"`
	// PerSecond is bytes a second, averaged over the life of each socket.
	PerSecond float64 `json:"bytes_per_second"`
}

// Busiest returns the accounts that are sent the most.
func (e *Edge) Busiest(n int) []AccountLoad {
	loads := make(map[string]AccountLoad)
	for _, s := range e.allSockets() {
		_, sent := s.out.usage()
		load := loads[s.grant.Account]
		loads[s.grant.Account] = AccountLoad{s.grant.Account, load.Sockets + 1, load.PerSecond + float64(sent)/max(1, s.age().Seconds())}
	}
	ranked := slices.SortedFunc(maps.Values(loads), func(a, b AccountLoad) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
	return ranked[:min(n, len(ranked))]
}
