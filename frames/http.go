package frames

import (
	"encoding/json"
	"net/http"
	"strconv"
	"time"
)

// A Refusal is an HTTP request's error answer.
type Refusal struct {
	Status     int           `json:"-"`
	RetryAfter time.Duration `json:"-"`
	Code       Code          `json:"code"`
	Message    string        `json:"message,omitempty"`
	Scope      string        `json:"scope,omitempty"`
	Limit      int           `json:"limit,omitempty"`
	Tier       string        `json:"tier,omitempty"`
	Bucket     string        `json:"bucket,omitempty"`
}

// Refuse makes a Refusal.
func Refuse(status int, code Code, message string) *Refusal {
	return &Refusal{Status: status, Code: code, Message: message}
}

// Unavailable is the refusal to try again shortly, perhaps on another replica.
func Unavailable(why string) *Refusal {
	return &Refusal{Status: http.StatusServiceUnavailable, RetryAfter: time.Second, Code: AdmissionUnavailable, Message: why}
}

// Write sends the refusal.
func (r *Refusal) Write(w http.ResponseWriter) {
	if r.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((r.RetryAfter+time.Second-1)/time.Second)))
	}
	w.Header().Set("Cache-Control", "no-store")
	WriteJSON(w, r.Status, r)
}

// WriteJSON sends a JSON answer.
func WriteJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// A client that has gone needs no answer.
	_ = json.NewEncoder(w).Encode(body)
}
