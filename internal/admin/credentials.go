package admin

import (
	"net/http"
	"time"

	"github.com/wsbroker/wsbroker/tokens"
)

func (a *Admin) mint(r *http.Request) (tokens.Minted, error) {
	body, err := decode[struct {
		Account string `json:"account"`
		Tier    string `json:"tier"`
	}](r)
	if err != nil {
		return tokens.Minted{}, err
	}
	var grant tokens.Grant
	if grant.Account, err = parseAccount("account", body.Account); err != nil {
		return tokens.Minted{}, err
	}
	if body.Tier != "" {
		if grant.Tier, err = a.parseTier(body.Tier); err != nil {
			return tokens.Minted{}, err
		}
	}
	return a.Issuer.Mint(grant, time.Now())
}

type keyView struct {
	KeyID     string    `json:"key_id"`
	Account   string    `json:"account"`
	CreatedAt time.Time `json:"created_at"`
	// RequestRate is absent if the key has the policy's default.
	RequestRate int `json:"request_rate,omitempty"`
	// Secret is shown once, when the key is made.
	Secret string `json:"secret,omitempty"`
}

func (a *Admin) createKey(r *http.Request) (keyView, error) {
	body, err := decode[struct {
		Account     string `json:"account"`
		RequestRate *int   `json:"request_rate"`
	}](r)
	if err != nil {
		return keyView{}, err
	}
	account, err := parseAccount("account", body.Account)
	if err != nil {
		return keyView{}, err
	}
	key := tokens.NewKey(account, time.Now().UTC())
	if body.RequestRate != nil {
		key.RequestRate = *body.RequestRate
		if err := a.checkKeyRate(key.RequestRate); err != nil {
			return keyView{}, err
		}
	}
	if err := a.Directory.PutKey(r.Context(), key); err != nil {
		return keyView{}, err
	}
	a.audit(r).Str("account", account).Str("key_id", key.ID).Msg("created an API key")
	return keyView{KeyID: key.ID, Account: account, CreatedAt: key.Created, RequestRate: key.RequestRate, Secret: key.Secret}, nil
}

func (a *Admin) listKeys(*http.Request) ([]keyView, error) {
	views := []keyView{}
	for _, key := range a.Directory.Keys() {
		views = append(views, keyView{KeyID: key.ID, Account: key.Account, CreatedAt: key.Created, RequestRate: key.RequestRate})
	}
	return views, nil
}

func (a *Admin) deleteKey(r *http.Request) (deleted, error) {
	id := r.PathValue("key_id")
	key, _ := a.Directory.Key(id) // for the log: nothing says whose it was afterwards
	found, err := a.Directory.DeleteKey(r.Context(), id)
	if err != nil {
		return deleted{}, err
	}
	if !found {
		return deleted{}, notFound("there is no such API key")
	}
	a.audit(r).Str("account", key.Account).Str("key_id", id).Msg("deleted an API key")
	return deleted{true}, nil
}
