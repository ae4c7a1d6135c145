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
	OpAuth        = "auth"
	OpArm         = "arm"
	OpDisarm      = "disarm"
)

// Every stands for every market of a channel, or for every account of a token.
const Every = "*"

// MaxSeq is the highest sequence number: the largest integer that every JSON parser keeps exact.
const MaxSeq = 1<<53 - 1

// maxIDSize bounds the id, which a batch echoes once for each market.
const maxIDSize = 256

// A Request is a client's message.
type Request struct {
	Op string          `json:"op"`
	ID json.RawMessage `json:"id,omitempty"`

	Channel    string   `json:"channel,omitempty"`
	Market     *string  `json:"market,omitempty"`
	Markets    []string `json:"markets,omitempty"`
	Since      Cursors  `json:"since,omitzero"`
	Last       Whole    `json:"last,omitzero"`
	Depth      Whole    `json:"depth,omitzero"`
	IntervalMS Whole    `json:"interval_ms,omitzero"`
	// Interval is one of the channel's periods.
	Interval Text `json:"interval,omitzero"`
	// Account is the one to watch or act for, if not the token's own.
	Account Text `json:"account,omitzero"`

	Method string          `json:"method,omitempty"`
	Params json.RawMessage `json:"params,omitempty"`

	Token     Text  `json:"token,omitzero"`
	TimeoutMS Whole `json:"timeout_ms,omitzero"`
	Session   Text  `json:"session,omitzero"`
}

// ParseRequest decodes a message. A request that it refuses still carries its id, if that could be read.
func ParseRequest(message []byte) (Request, *Error) {
	var request Request
	err := json.Unmarshal(bytes.TrimPrefix(message, []byte("\uFEFF")), &request)
	if len(request.ID) > maxIDSize {
		return Request{}, Errorf(InvalidFrame, "id is longer than %d bytes", maxIDSize)
	}
	// Languages with no optional strings write an unset one as empty.
	if request.Market != nil && *request.Market == "" {
		request.Market = nil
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
