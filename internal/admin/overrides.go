package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/rs/zerolog"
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
