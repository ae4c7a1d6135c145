package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/wsbroker/wsbroker/internal/ledger"
)

type deleted struct {
	Deleted bool `json:"deleted"`
}

// audit starts the log line of a change. It is never sampled.
func (a *Admin) audit(r *http.Request) *zerolog.Event {
	return a.Log.Info().Str("admin_ip", r.RemoteAddr)
}

type tierOverride struct {
	Address string `json:"address"`
	Tier    string `json:"tier"`
}

func (a *Admin) putTier(r *http.Request) (tierOverride, error) {
	override, err := decode[tierOverride](r)
	if err != nil {
		return override, err
	}
	if override.Address, err = parseAccount("address", override.Address); err != nil {
		return override, err
	}
	if override.Tier, err = a.parseTier(override.Tier); err != nil {
		return override, err
	}
	if err := a.Directory.PutTier(r.Context(), override.Address, override.Tier); err != nil {
		return override, err
	}
	a.audit(r).Str("account", override.Address).Str("tier", override.Tier).Msg("set a tier override")
	return override, nil
}

func (a *Admin) listTiers(*http.Request) ([]tierOverride, error) {
	tiers, overrides := a.Directory.Tiers(), []tierOverride{}
	for _, account := range slices.Sorted(maps.Keys(tiers)) {
		overrides = append(overrides, tierOverride{account, tiers[account]})
	}
	return overrides, nil
}

func (a *Admin) deleteTier(r *http.Request) (deleted, error) {
	return a.lift(r, "tier override", a.Directory.DeleteTier)
}

type banView struct {
	Account string `json:"account"`
	// Until is null for a ban that lasts until it is deleted.
	Until *time.Time `json:"until"`
}

func viewBan(ban ledger.Ban) banView {
	if ban.Until.IsZero() {
		return banView{Account: ban.Account}
	}
	return banView{ban.Account, &ban.Until}
}

func (a *Admin) putBan(r *http.Request) (banView, error) {
	body, err := decode[struct {
		For *string `json:"for"`
	}](r)
	if err != nil {
		return banView{}, err
	}
	var ban ledger.Ban
	if ban.Account, err = parseAccount("the account", r.PathValue("account")); err != nil {
		return banView{}, err
	}
	length := "until lifted"
	if body.For != nil {
		duration, err := time.ParseDuration(*body.For)
		if err != nil || duration <= 0 {
			return banView{}, invalid(`"for" must be a positive duration, such as "90s", "10m" or "24h"`)
		}
		ban.Until, length = time.Now().Add(duration).UTC(), duration.String()
	}
	if err := a.Directory.PutBan(r.Context(), ban); err != nil {
		return banView{}, err
	}
	a.audit(r).Str("account", ban.Account).Str("for", length).Msg("banned an account")
	return viewBan(ban), nil
}

func (a *Admin) listBans(*http.Request) ([]banView, error) {
	views := []banView{}
	for _, ban := range a.Directory.Bans(time.Now()) {
		views = append(views, viewBan(ban))
	}
	return views, nil
}

func (a *Admin) deleteBan(r *http.Request) (deleted, error) {
	return a.lift(r, "ban", a.Directory.DeleteBan)
}

func (a *Admin) lift(r *http.Request, what string, remove func(context.Context, string) (bool, error)) (deleted, error) {
	account, err := parseAccount("the account", r.PathValue("account"))
	if err != nil {
		return deleted{}, err
	}
	found, err := remove(r.Context(), account)
	if err != nil {
		return deleted{}, err
	}
	if !found {
		return deleted{}, notFound("the account has no " + what)
	}
	a.audit(r).Str("account", account).Msg("lifted a " + what)
	return deleted{true}, nil
}
