package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
)

// format is part of every stored record. A record of another version is an error, and is never overwritten.
type format struct {
	Version int `json:"v"`
}

var (
	currentFormat = format{Version: 1}
	// rulesFormat marks a record that holds what the first release would ignore, such as entitlements or an IP ban,
	// so that it refuses the record instead.
	rulesFormat = format{Version: 2}
)

var errLaterFormat = errors.New("a record is from a later wsbroker")

type record interface{ version() int }

func (f format) version() int { return f.Version }

func decode[R record](value []byte) (R, error) {
	var r R
	if err := json.Unmarshal(value, &r); err != nil {
		return r, err
	}
	if r.version() < currentFormat.Version {
		return r, errors.New("a record has no format version")
	}
	if r.version() > rulesFormat.Version {
		return r, fmt.Errorf("%w: it has format %d, and this one reads up to format %d", errLaterFormat, r.version(), rulesFormat.Version)
	}
	return r, nil
}
