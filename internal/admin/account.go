package admin

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/conn"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/policy"
)

const (
	maxRefusalsShown = 20
	// What one replica lists must fit one NATS message. Counts are never cut.
	maxSocketsShown       = 1000
	maxSubscriptionsShown = 5000
)

type accountView struct {
	Account string `json:"account"`
	Tier    string `json:"tier"`
	// TierSource is override, token or default.
	TierSource string         `json:"tier_source"`
	Ban        *banView       `json:"ban"`
	Limits     []limitView    `json:"limits"`
	Budgets    []budget.Usage `json:"budgets"`
	Sockets    []socketView   `json:"sockets"`
	Refusals   []refusalView  `json:"refusals"`
}

type limitView struct {
	Name string `json:"name"`
	// Used is null if it is not known, and Limit if there is none.
	Used  *int `json:"used"`
	Limit *int `json:"limit"`
}

type socketView struct {
	Replica string `json:"replica"`
	conn.SocketView
	SubscriptionCount int `json:"subscription_count"`
	MarketCount       int `json:"market_count"`
}

type refusalView struct {
	Replica string `json:"replica"`
	conn.PastRefusal
}

// replicaAccount is one replica's knowledge of an account.
type replicaAccount struct {
	Sockets  []socketView  `json:"sockets"`
	Refusals []refusalView `json:"refusals"`
}

func (a *Admin) inspect(account string) (known replicaAccount) {
	sockets, refusals := a.Edge.Inspect(account)
	room := maxSubscriptionsShown
	for _, socket := range sockets[:min(len(sockets), maxSocketsShown)] {
		count, markets := len(socket.Subscriptions), countMarkets(socket.Subscriptions)
		socket.Subscriptions = socket.Subscriptions[:min(count, room)]
		room -= len(socket.Subscriptions)
		known.Sockets = append(known.Sockets, socketView{a.Replica, socket, count, markets})
	}
	for _, refusal := range refusals {
		known.Refusals = append(known.Refusals, refusalView{a.Replica, refusal})
	}
	return known
}

func countMarkets(subscriptions []string) int {
	markets := make(map[string]bool)
	for _, subscription := range subscriptions {
		if _, market, found := strings.Cut(subscription, ":"); found {
			markets[market] = true
		}
	}
	return len(markets)
}

func (a *Admin) account(r *http.Request) (accountView, error) {
	account, err := parseAnyAccount(r.PathValue("account"))
	if err != nil {
		return accountView{}, err
	}
	view := accountView{Account: account, Sockets: []socketView{}, Refusals: []refusalView{}}
	for _, known := range a.accounts.Ask(r.Context(), account) {
		view.Sockets = append(view.Sockets, known.Sockets...)
		view.Refusals = append(view.Refusals, known.Refusals...)
	}
	slices.SortFunc(view.Sockets, func(x, y socketView) int { return x.OpenedAt.Compare(y.OpenedAt) })
	slices.SortFunc(view.Refusals, func(x, y refusalView) int { return y.At.Compare(x.At) })
	view.Refusals = view.Refusals[:min(len(view.Refusals), maxRefusalsShown)]
	if ban, banned := a.Directory.Banned(account, time.Now()); banned {
		view.Ban = new(viewBan(ban))
	}

	tier := a.tierOf(&view)
	var sockets, subscriptions *int
	if usage, err := a.Ledger.Usage(r.Context(), account); err == nil {
		sockets, subscriptions = &usage.Sockets, &usage.Subscriptions
	}
	fullest, widest := 0, 0
	for _, socket := range view.Sockets {
		fullest, widest = max(fullest, socket.SubscriptionCount), max(widest, socket.MarketCount)
	}
	view.Limits = []limitView{
		{"sockets", sockets, tier.Sockets.Finite()},
		{"account_subscriptions", subscriptions, tier.AccountSubscriptions.Finite()},
		{"socket_subscriptions", &fullest, min(tier.Subscriptions, policy.Limit(a.Edge.Settings().Sockets.MaxSubscriptions)).Finite()},
		{"frame_rate", nil, tier.FrameRate.Finite()},
	}
	if tier.Markets != 0 {
		view.Limits = append(view.Limits, limitView{"socket_markets", &widest, new(int(tier.Markets))})
	}
	view.Budgets = a.budgetsOf(&view)
	return view, nil
}

// tierOf fills in the tier: the override, or else that of the newest socket's token, or else the default.
func (a *Admin) tierOf(view *accountView) *policy.Tier {
	cfg := a.Edge.Settings()
	tier, overridden := cfg.Tier(a.Directory.Tier(view.Account))
	view.TierSource = "override"
	if !overridden {
		tier, view.TierSource = cfg.FirstTier(), "default"
		if n := len(view.Sockets); n > 0 && view.Sockets[n-1].Tier != tier.Name {
			tier, view.TierSource = cfg.FirstTier(view.Sockets[n-1].Tier), "token"
		}
	}
	view.Tier = tier.Name
	return tier
}
