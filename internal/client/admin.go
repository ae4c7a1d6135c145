// Package client is the broker as its own commands use it: the admin API, and a socket that resumes.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

const requestTimeout = 10 * time.Second

// An Admin calls one broker's admin listener.
type Admin struct {
	// URL may lack its scheme.
	URL    string
	Secret string
}

// A RefusedError is an answer other than success.
type RefusedError struct {
	frames.Refusal
}

func (e *RefusedError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("refused with %d %s: %s", e.Status, e.Code, e.Message), ": ")
}

func refusedBy(response *http.Response) *RefusedError {
	refused := &RefusedError{frames.Refusal{Status: response.StatusCode}}
	_ = json.NewDecoder(response.Body).Decode(&refused.Refusal) // a proxy's answer has only its status
	return refused
}

// Mint returns a stream token. tier may be empty.
func (a Admin) Mint(ctx context.Context, account, tier string) (string, error) {
	body, err := json.Marshal(map[string]string{"account": account, "tier": tier})
	if err != nil {
		return "", err
	}
	minted, err := call[struct{ Token string }](ctx, a, http.MethodPost, "/admin/tokens", body)
	return minted.Token, err
}

// SocketURL asks the broker where its public listener is.
func (a Admin) SocketURL(ctx context.Context) (string, error) {
	status, err := call[struct {
		Listen string
		TLS    bool
	}](ctx, a, http.MethodGet, "/admin/status", nil)
	if err != nil {
		return "", err
	}
	host, port, err := net.SplitHostPort(status.Listen)
	if err != nil {
		return "", err
	}
	if admin, err := url.Parse(a.Base()); err == nil && net.ParseIP(host).IsUnspecified() {
		host = admin.Hostname()
	}
	socket := url.URL{Scheme: "ws", Host: net.JoinHostPort(host, port), Path: "/ws"}
	if status.TLS {
		socket.Scheme = "wss"
	}
	return socket.String(), nil
}

// Check calls a route that answers 200 when all is well.
func (a Admin) Check(ctx context.Context, path string) error {
	_, err := call[struct{}](ctx, a, http.MethodGet, path, nil)
	return err
}

// Base is the URL with its scheme, and no slash at the end.
func (a Admin) Base() string {
	if !strings.Contains(a.URL, "://") {
		return "http://" + a.URL
	}
	return strings.TrimSuffix(a.URL, "/")
}

func call[Answer any](ctx context.Context, a Admin, method, path string, body []byte) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, a.Base()+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Authorization", "Bearer "+a.Secret)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer, fmt.Errorf("no broker answers at %s (see --admin): %w", a.Base(), err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, refusedBy(response)
	}
	return answer, json.NewDecoder(response.Body).Decode(&answer)
}
