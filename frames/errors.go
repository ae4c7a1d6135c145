package frames

import (
	"fmt"
	"time"
)

// A Code names an error frame or an HTTP refusal. It is also the metric label.
type Code string

// The codes of error frames.
const (
	InvalidFrame         Code = "invalid_frame"
	UnknownOp            Code = "unknown_op"
	UnknownChannel       Code = "unknown_channel"
	InvalidMarket        Code = "invalid_market"
	UnknownMarket        Code = "unknown_market"
	Unauthorized         Code = "unauthorized"
	SubscriptionLimit    Code = "subscription_limit_exceeded"
	RateLimit            Code = "rate_limit_exceeded"
	AdmissionUnavailable Code = "admission_unavailable"
	UnknownMethod        Code = "unknown_method"
	CapacityExceeded     Code = "capacity_exceeded"
	BackendUnavailable   Code = "backend_unavailable"
	BackendTimeout       Code = "backend_timeout"
	BackendError         Code = "backend_error"
	InvalidView          Code = "invalid_view"
	Forbidden            Code = "forbidden"
	AlreadyAuthenticated Code = "already_authenticated"
	SessionEnded         Code = "session_ended"
)

// The codes that only HTTP answers carry.
const (
	HTTPRateLimit    Code = "RATE_LIMIT_EXCEEDED"
	BadHandshake     Code = "invalid_handshake"
	OriginNotAllowed Code = "origin_not_allowed"
	TokenMissing     Code = "ws_token_missing"
	TokenInvalid     Code = "ws_token_invalid"
	AccountBanned    Code = "account_banned"
	IPBanned         Code = "ip_banned"
	ConnectionLimit  Code = "ws_conn_limit_exceeded"
)

// An Error refuses one request and leaves the socket open.
type Error struct {
	Code Code `json:"code"`
	// Message starts with the code, because SDKs show only the message.
	Message      string `json:"message"`
	Scope        string `json:"scope,omitempty"`
	RetryAfterMS int64  `json:"retry_after_ms,omitempty"`
	// Limit is the cap that refused an auth.
	Limit int `json:"limit,omitempty"`
	// Budget is the one that refused, if any did. It is sent as the answer's rate_limit.
	Budget *BudgetStatus `json:"-"`
}

// Errorf makes an Error. Quote a client's text with %.64q, which also shortens it.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: string(code) + ": " + fmt.Sprintf(format, args...)}
}

// In names whose limit was reached.
func (e *Error) In(scope string) *Error {
	e.Scope = scope
	return e
}

// RetryAfter says when to try again, rounded up so that waiting that long is enough.
func (e *Error) RetryAfter(wait time.Duration) *Error {
	e.RetryAfterMS = max(1, int64((wait+time.Millisecond-1)/time.Millisecond))
	return e
}
