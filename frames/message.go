package frames

import "encoding/json"

// The frames that the broker sends.
const (
	OpEvent         = "event"
	OpSubscribed    = "subscribed"
	OpUnsubscribed  = "unsubscribed"
	OpOutOfSync     = "out_of_sync"
	OpPong          = "pong"
	OpResponse      = "response"
	OpError         = "error"
	OpAuthenticated = "authenticated"
	OpArmed         = "armed"
	OpDisarmed      = "disarmed"
	OpNotice        = "notice"
)

// A ServerMessage is any frame from the broker, as a client decodes it. Fields that its Op lacks are zero.
type ServerMessage struct {
	Op string `json:"op"`
	Answer

	Channel  string `json:"channel"`
	Market   string `json:"market"`
	Interval string `json:"interval"`
	Account  string `json:"account"`
	View

	Seq       uint64          `json:"seq"`
	PrevSeq   uint64          `json:"prev_seq"`
	Payload   json.RawMessage `json:"payload"`
	SeqAtJoin uint64          `json:"seq_at_join"`
	OldestSeq uint64          `json:"oldest_seq"`
	// Reason says why the broker ended a subscription.
	Reason Code `json:"reason"`

	Result       json.RawMessage `json:"result"`
	Code         Code            `json:"code"`
	Message      string          `json:"message"`
	Scope        string          `json:"scope"`
	Limit        int             `json:"limit"`
	RetryAfterMS int64           `json:"retry_after_ms"`

	Tier      string `json:"tier"`
	Session   string `json:"session"`
	TimeoutMS int64  `json:"timeout_ms"`
	InMS      int64  `json:"in_ms"`
}

// Stream is the one that an event, an ack or an out_of_sync names.
func (m *ServerMessage) Stream() Stream {
	return Stream{Topic: Topic{m.Channel, m.Market}, Interval: m.Interval, Account: m.Account}
}
