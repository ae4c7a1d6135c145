package frames

import (
	"encoding/json"
	"time"
)

// ResponseFor is Response for a command that named an account, or for one that named none if that is empty.
func (a Answer) ResponseFor(account string, result json.RawMessage) []byte {
	if len(result) == 0 {
		result = nil
	}
	return text(struct {
		Op      string          `json:"op"`
		Result  json.RawMessage `json:"result"`
		Account string          `json:"account,omitempty"`
		Answer
	}{OpResponse, result, account, a})
}

// Authenticated answers auth with who the socket now is.
func (a Answer) Authenticated(account, tier string) []byte {
	return text(struct {
		Op      string `json:"op"`
		Account string `json:"account"`
		Tier    string `json:"tier"`
		Answer
	}{OpAuthenticated, account, tier, a})
}

// Armed promises that the session fires unless it is disarmed.
func (a Answer) Armed(session string, timeout time.Duration) []byte {
	return text(struct {
		Op        string `json:"op"`
		Session   string `json:"session"`
		TimeoutMS int64  `json:"timeout_ms"`
		Answer
	}{OpArmed, session, timeout.Milliseconds(), a})
}

// Disarmed promises that the session does not fire.
func (a Answer) Disarmed() []byte {
	return text(struct {
		Op string `json:"op"`
		Answer
	}{OpDisarmed, a})
}

type notice struct {
	Op      string `json:"op"`
	Code    string `json:"code"`
	Message string `json:"message"`
	InMS    *int64 `json:"in_ms,omitempty"`
}

// Notice is an operator's message.
func Notice(code, message string) []byte {
	return text(notice{Op: OpNotice, Code: code, Message: message})
}

// DrainNotice says how long a socket has before a drain closes it.
func DrainNotice(in time.Duration) []byte {
	return text(notice{OpNotice, CloseDraining.Reason, "this replica is stopping; reconnect and resume", new(max(0, in.Milliseconds()))})
}
