package frames

import (
	"bytes"
	"encoding/json"
)

// A Topic is a subscription as the client names it. Market is empty on channels that have none.
type Topic struct {
	Channel string
	Market  string
}

// String writes channel:market, or just the channel.
func (t Topic) String() string {
	if t.Market == "" {
		return t.Channel
	}
	return t.Channel + ":" + t.Market
}

type topicFields struct {
	Channel string  `json:"channel"`
	Market  *string `json:"market"`
}

func (t Topic) fields() topicFields {
	if t.Market == "" {
		return topicFields{Channel: t.Channel}
	}
	return topicFields{t.Channel, &t.Market}
}

// An Answer is what every reply to one request carries. Its methods return whole WebSocket frames.
type Answer struct {
	ID json.RawMessage `json:"id,omitempty"`
	// RateLimit is nil if the request was free.
	RateLimit *BudgetStatus `json:"rate_limit,omitempty"`
}

// A BudgetStatus is what is left of a budget, so that a client can pace itself.
type BudgetStatus struct {
	Bucket          string  `json:"bucket"`
	Capacity        int     `json:"capacity"`
	RefillPerMinute float64 `json:"refill_tokens_per_minute"`
	Remaining       int     `json:"remaining"`
	FullAfterMS     int64   `json:"full_after_ms"`
}

// Subscribed acknowledges a subscription whose live events start after seq.
func (a Answer) Subscribed(topic Topic, seq uint64) []byte {
	return text(struct {
		Op string `json:"op"`
		topicFields
		SeqAtJoin uint64 `json:"seq_at_join"`
		Answer
	}{"subscribed", topic.fields(), seq, a})
}

// Unsubscribed acknowledges that no event of the topic follows.
func (a Answer) Unsubscribed(topic Topic) []byte {
	return text(struct {
		Op string `json:"op"`
		topicFields
		Answer
	}{"unsubscribed", topic.fields(), a})
}

// Pong answers the ping operation.
func (a Answer) Pong() []byte {
	return text(struct {
		Op string `json:"op"`
		Answer
	}{"pong", a})
}

// Response carries the backend's reply to a command. result must be valid JSON, or empty for null.
func (a Answer) Response(result json.RawMessage) []byte {
	if len(result) == 0 {
		result = nil
	}
	return text(struct {
		Op     string          `json:"op"`
		Result json.RawMessage `json:"result"`
		Answer
	}{"response", result, a})
}

// Error refuses the request.
func (a Answer) Error(refusal *Error) []byte {
	if refusal.Budget != nil {
		a.RateLimit = refusal.Budget
	}
	return text(struct {
		Op string `json:"op"`
		*Error
		Answer
	}{"error", refusal, a})
}

// OutOfSync marks the place of a loss. oldest is the first event still held, or 0 for none.
func OutOfSync(topic Topic, oldest uint64) []byte {
	frame := struct {
		Op string `json:"op"`
		topicFields
		OldestSeq *uint64 `json:"oldest_seq"`
	}{Op: "out_of_sync", topicFields: topic.fields()}
	if oldest != 0 {
		frame.OldestSeq = &oldest
	}
	return text(frame)
}

// text cannot fail: replies hold strings, integers and JSON that was already parsed.
func text[Reply any](reply Reply) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false) // it would let a client's id grow sixfold
	_ = encoder.Encode(reply)
	return encode(opText, bytes.TrimSuffix(line.Bytes(), []byte("\n")))
}
