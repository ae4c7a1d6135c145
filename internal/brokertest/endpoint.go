package brokertest

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// An Endpoint is a broker's two listeners, whether it runs in this process or another.
type Endpoint struct {
	T             testing.TB
	URL, AdminURL string
	Secret        string
	// TLS is the client's side of an https URL.
	TLS *tls.Config
	// MayBeDown lets Do and Dial get no answer without failing the test. The Status is then zero.
	MayBeDown bool
}

// A Response is an HTTP answer, read whole.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Code is the code of a refusal.
func (r Response) Code() string {
	var refusal struct{ Code string }
	_ = json.Unmarshal([]byte(r.Body), &refusal) // an answer that is no refusal has no code
	return refusal.Code
}

// Decode parses JSON, or fails the test.
func Decode[Shape any](t testing.TB, text string) (shape Shape) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &shape); err != nil {
		t.Errorf("%v in %q", err, text)
	}
	return shape
}

func (e Endpoint) client() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: e.TLS}}
}

// Do sends a request. Like the methods built on it, it may be called from any goroutine.
func (e Endpoint) Do(method, url, body string, header http.Header) Response {
	e.T.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		e.T.Error(err)
		return Response{}
	}
	if header != nil {
		request.Header = header
	}
	client := e.client()
	client.Timeout = Patience
	response, err := client.Do(request)
	if err != nil {
		return e.unanswered(err)
	}
	return read(response)
}

func (e Endpoint) unanswered(err error) Response {
	e.T.Helper()
	if !e.MayBeDown {
		e.T.Error(err)
	}
	return Response{}
}

func read(response *http.Response) Response {
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a short body fails whatever checks it
	return Response{response.StatusCode, response.Header, strings.TrimSpace(string(body))}
}

// Admin calls the admin listener with the secret.
func (e Endpoint) Admin(method, path, body string) Response {
	e.T.Helper()
	return e.Do(method, e.AdminURL+path, body, http.Header{"Authorization": {"Bearer " + e.Secret}})
}

// MustAdmin is Admin for a call that has to succeed. It returns the body.
func (e Endpoint) MustAdmin(method, path, body string) string {
	e.T.Helper()
	response := e.Admin(method, path, body)
	if response.Status != http.StatusOK {
		e.T.Errorf("%s %s: %d %s", method, path, response.Status, response.Body)
	}
	return response.Body
}

// AwaitReady waits for /readyz.
func (e Endpoint) AwaitReady() {
	e.T.Helper()
	Eventually(e.T, "readiness", func() bool { return e.Admin(http.MethodGet, "/readyz", "").Status == http.StatusOK })
}

// Token mints through the admin listener. tier may be empty.
func (e Endpoint) Token(account, tier string) string {
	e.T.Helper()
	return Decode[struct{ Token string }](e.T, e.MustAdmin(http.MethodPost, "/admin/tokens", fmt.Sprintf(`{"account":%q,"tier":%q}`, account, tier))).Token
}

// A Key is an API key.
type Key struct {
	ID     string `json:"key_id"`
	Secret string `json:"secret"`
}

// NewKey makes an API key.
func (e Endpoint) NewKey(account string) Key {
	e.T.Helper()
	return Decode[Key](e.T, e.MustAdmin(http.MethodPost, "/admin/keys", fmt.Sprintf(`{"account":%q}`, account)))
}

// Sign returns the headers of a request with no body.
func (k Key) Sign(method, target string, at time.Time) http.Header {
	path, query, _ := strings.Cut(target, "?")
	secret, _ := hex.DecodeString(k.Secret) // a test may want a bad one
	mac := hmac.New(sha256.New, secret)
	fmt.Fprintf(mac, "%d\n%s\n%s\n%s\n%x", at.UnixMilli(), method, path, query, sha256.Sum256(nil))
	return http.Header{
		"X-Api-Key":   {k.ID},
		"X-Timestamp": {strconv.FormatInt(at.UnixMilli(), 10)},
		"X-Signature": {hex.EncodeToString(mac.Sum(nil))},
	}
}

// Signed calls the public listener with an API key.
func (e Endpoint) Signed(key Key, method, target string) Response {
	e.T.Helper()
	return e.Do(method, e.URL+target, "", key.Sign(method, target, time.Now()))
}

// KeyToken mints with an API key.
func (e Endpoint) KeyToken(key Key) string {
	e.T.Helper()
	response := e.Signed(key, http.MethodPost, "/ws/token")
	if response.Status != http.StatusOK {
		e.T.Errorf("POST /ws/token: %d %s", response.Status, response.Body)
	}
	return Decode[struct{ Token string }](e.T, response.Body).Token
}

// Metric returns a sample by its name and labels as /metrics writes them, or 0 if there is none.
func (e Endpoint) Metric(sample string) float64 {
	e.T.Helper()
	for line := range strings.Lines(e.MustAdmin(http.MethodGet, "/metrics", "")) {
		if value, found := strings.CutPrefix(line, sample+" "); found {
			number, _ := strconv.ParseFloat(strings.TrimSpace(value), 64)
			return number
		}
	}
	return 0
}

// AwaitMetric waits for a sample to have a value.
func (e Endpoint) AwaitMetric(sample string, want float64) {
	e.T.Helper()
	Eventually(e.T, fmt.Sprintf("%s to be %v", sample, want), func() bool { return e.Metric(sample) == want })
}
