package wsbroker

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
)

// A Table is the reader's own copy. Each row is the JSON that the publisher wrote.
type Table struct {
	Rows map[string]json.RawMessage
	Version
}

// Table follows a table. Its reader gets the newest, each time that it has changed or gone stale.
func (c *Client) Table(ctx context.Context, topic Topic) (*Subscription[Table], error) {
	return follow(ctx, c, topic, rows{})
}

type rows map[string]json.RawMessage

func (r rows) apply(payload json.RawMessage, snapshot bool) error {
	var change struct {
		Rows       rows
		Bids, Asks json.RawMessage
	}
	if err := json.Unmarshal(payload, &change); err != nil {
		return err
	}
	if snapshot && change.Rows == nil && (change.Bids != nil || change.Asks != nil) {
		return errors.New("it is a book, not a table")
	}
	if snapshot {
		clear(r)
	}
	for key, row := range change.Rows {
		if string(row) == "null" {
			delete(r, key)
		} else {
			r[key] = row
		}
	}
	return nil
}

func (r rows) copy(version Version) Table { return Table{maps.Clone(r), version} }
