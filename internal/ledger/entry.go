package ledger

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"
)

// formatVersion is in every stored record. A record of another version is never overwritten.
const formatVersion = 1

type entryKind string

const (
	kindKey  entryKind = "key"
	kindTier entryKind = "tier"
	kindBan  entryKind = "ban"
)

type entryID struct {
	Kind entryKind `json:"kind"`
	// Name is a key's ID, or the account of a tier or a ban.
	Name string `json:"name"`
}

// storageKey encodes the name, which may hold anything.
func (id entryID) storageKey() string {
	return string(id.Kind) + "." + base64.RawURLEncoding.EncodeToString([]byte(id.Name)) + "="
}

// An entry is the stored form of a key, a tier override or a ban.
type entry struct {
	Version int `json:"v"`
	entryID
	Account string `json:"account"`
	// Stamp rises with each change of the entry. Of two copies, the higher stamp wins.
	Stamp int64 `json:"stamp"`
	// A cluster keeps Deleted entries, so that a replica that missed the deletion cannot undo it.
	Deleted bool `json:"deleted,omitempty"`

	Secret      string    `json:"secret,omitempty"`
	RequestRate int       `json:"request_rate,omitempty"`
	Created     time.Time `json:"created,omitzero"`
	Tier        string    `json:"tier,omitempty"`
	Until       time.Time `json:"until,omitzero"`
}

func decodeEntry(value []byte) (entry, error) {
	var e entry
	if err := json.Unmarshal(value, &e); err != nil {
		return e, err
	}
	return e, checkVersion(e.Version)
}

func checkVersion(version int) error {
	if version != formatVersion {
		return fmt.Errorf("a record has format %d, and this wsbroker reads format %d", version, formatVersion)
	}
	return nil
}

func (e entry) key() Key {
	return Key{ID: e.Name, Account: e.Account, Secret: e.Secret, RequestRate: e.RequestRate, Created: e.Created}
}

func (e entry) ban() Ban { return Ban{Account: e.Account, Until: e.Until} }

func (e entry) expired(now time.Time) bool { return !e.Until.IsZero() && !now.Before(e.Until) }
