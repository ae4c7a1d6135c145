package ledger

import (
	"encoding/json"
	"fmt"
)

// format is part of every stored record. A record of another version is an error, and is never overwritten.
type format struct {
	Version int `json:"v"`
}

var currentFormat = format{Version: 1}

type record interface{ version() int }

func (f format) version() int { return f.Version }

func decode[R record](value []byte) (R, error) {
	var r R
	if err := json.Unmarshal(value, &r); err != nil {
		return r, err
	}
	if r.version() != currentFormat.Version {
		return r, fmt.Errorf("a record has format %d, and this wsbroker reads format %d", r.version(), currentFormat.Version)
	}
	return r, nil
}
