package frames

import (
	"bytes"
	"encoding/json"
	"errors"
)

// The operations that a client may ask for.
const (
	OpSubscribe   = "subscribe"
	OpUnsubscribe = "unsubscribe"
	OpPing        = "ping"
	OpRequest     = "request"
)

// MaxSeq is the highest sequence number: the largest integer that every JSON parser keeps exact.
const MaxSeq = 1<<53 - 1

// maxIDSize bounds the id, which a batch echoes once for each market.
const maxIDSize = 256

// A Request is a client's message.
type Request struct {
	Op      string          `json:"op"`
	ID      json.RawMessage `json:"id"`
	Channel string          `json:"channel"`
	Market  *string         `json:"market"`
	Markets []string        `json:"markets"`
	Since   Cursors         `json:"since"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
}

// ParseRequest decodes a message. A request that it refuses still carries its id, if that could be read.
func ParseRequest(message []byte) (Request, *Error) {
	var request Request
	err := json.Unmarshal(message, &request)
	if len(request.ID) > maxIDSize {
		return Request{}, Errorf(InvalidFrame, "id is longer than %d bytes", maxIDSize)
	}
	var wrongType *json.UnmarshalTypeError
	switch {
	case errors.As(err, &wrongType) && wrongType.Field != "":
		return request, Errorf(InvalidFrame, "%s has the wrong type", wrongType.Field)
	case err != nil:
		return request, Errorf(InvalidFrame, "a frame is one JSON object")
	case request.Op == "":
		return request, Errorf(InvalidFrame, "op is missing")
	case request.Market != nil && request.Markets != nil:
		return request, Errorf(InvalidFrame, "give market or markets, not both")
	case request.Since.malformed:
		return request, Errorf(InvalidFrame, "since is a whole number from 0 to %d, or an object of such numbers by market", uint64(MaxSeq))
	case request.Since.single != nil && len(request.Markets) > 1:
		return request, Errorf(InvalidFrame, "with several markets, since is an object of numbers by market")
	}
	return request, nil
}

// Answer returns what the replies to this request carry.
func (r Request) Answer() Answer { return Answer{ID: r.ID} }

// Restores counts the subscriptions that the request resumes from a cursor.
func (r Request) Restores() int {
	if r.Op != OpSubscribe || r.Since.single == nil && len(r.Since.byMarket) == 0 {
		return 0
	}
	return max(1, len(r.Markets))
}

// Cursors is the since field: absent, one number, or a number for each market.
type Cursors struct {
	single    *uint64
	byMarket  map[string]*uint64
	malformed bool
}

// UnmarshalJSON notes a bad value and goes on, so that an id after it is still read.
func (c *Cursors) UnmarshalJSON(data []byte) error {
	*c = Cursors{}
	if bytes.HasPrefix(data, []byte("{")) {
		c.malformed = json.Unmarshal(data, &c.byMarket) != nil
	} else {
		c.malformed = json.Unmarshal(data, &c.single) != nil || c.single != nil && *c.single > MaxSeq
	}
	for _, cursor := range c.byMarket {
		c.malformed = c.malformed || cursor != nil && *cursor > MaxSeq
	}
	return nil
}

// For returns the cursor for a market, or nil.
func (c Cursors) For(market string) *uint64 {
	if c.single != nil {
		return c.single
	}
	return c.byMarket[market]
}
