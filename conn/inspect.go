package conn

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// SocketView is an open socket as an operator sees it.
type SocketView struct {
	Session string `json:"session"`
	// IP is the bucket that the caps count, and ClientIP the exact address.
	IP       string `json:"ip"`
	ClientIP string `json:"client_ip,omitempty"`
	// IPSockets is how many sockets the bucket holds in this process. IPLimit is nil if it has no cap.
	IPSockets   int      `json:"ip_sockets"`
	IPLimit     *int     `json:"ip_limit"`
	KeyID       string   `json:"key_id,omitempty"`
	Tier        string   `json:"tier"`
	Permissions []string `json:"permissions"`
	Accounts    []string `json:"accounts"`
	// ArmedTimeoutMS is zero unless the session is armed.
	ArmedTimeoutMS int64     `json:"armed_timeout_ms,omitempty"`
	OpenedAt       time.Time `json:"opened_at"`
	// Subscriptions holds "channel:market", or "channel".
	Subscriptions []string `json:"subscriptions"`
	BacklogBytes  int      `json:"backlog_bytes"`
	SentBytes     uint64   `json:"sent_bytes"`
	// The rates are those of the last few seconds.
	BytesPerSecond  float64 `json:"bytes_per_second"`
	FramesPerSecond float64 `json:"frames_per_second"`
	// FrameBurstUsed is the share of the inbound token bucket that is spent.
	FrameBurstUsed float64 `json:"frame_burst_used"`
	FramesDropped  uint64  `json:"frames_dropped"`
}

// Inspect returns an account's sockets in this process, oldest first, and its latest refusals here.
func (e *Edge) Inspect(account string) ([]SocketView, []PastRefusal) {
	var views []SocketView
	for _, s := range e.socketsOf(account) {
		view := SocketView{Session: s.id, Permissions: append([]string{}, s.grant.Permissions...), Accounts: append([]string{}, s.grant.Accounts...), IP: s.address.String(), KeyID: s.grant.KeyID, Tier: s.tier.Load().Name, OpenedAt: s.opened, Subscriptions: []string{}}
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
