package edge

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
)

const (
	jwtSecret = "a shared secret of more than 32 bytes"
	sharedJWT = "tokens: {jwt: {secret: '" + jwtSecret + "'}}\n"
)

type claims struct {
	jwt.RegisteredClaims
	Tier string `json:"tier,omitempty"`
}

func sign[Key []byte | ed25519.PrivateKey](t *testing.T, method jwt.SigningMethod, key Key, kid string, change func(*claims)) string {
	t.Helper()
	now := time.Now()
	c := claims{RegisteredClaims: jwt.RegisteredClaims{
		Subject: "alice", ID: rand.Text(), Audience: []string{"local"},
		IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(now.Add(time.Minute)),
	}}
	if change != nil {
		change(&c)
	}
	token := jwt.NewWithClaims(method, c)
	token.Header["kid"] = kid
	signed, err := token.SignedString(key)
	if err != nil {
		t.Fatal(err)
	}
	return signed
}

func sharedToken(t *testing.T, change func(*claims)) string {
	return sign(t, jwt.SigningMethodHS256, []byte(jwtSecret), "", change)
}

func TestEachKindOfTokenOpensOneSocket(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy+sharedJWT)
	for kind, token := range map[string]string{"admin": b.Token("alice", ""), "key": b.KeyToken(b.NewKey("alice")), "JWT": sharedToken(t, nil)} {
		if admitted := dialAtOnce(b, 50, func(int) (string, http.Header) { return token, nil }); len(admitted) != 1 {
			t.Errorf("one %s token opened %d sockets", kind, len(admitted))
		}
		// Base64 decoders skip line ends, so this is the same token spelt another way.
		expectRefusal(t, refusal(b, token+"\n", nil), 401, "ws_token_invalid")
	}
}

func TestATokenWorksOnceHoweverItWasCopied(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Roomy+sharedJWT)
	for i, spelling := range []string{"%s\n", "\ufeff%s\r\n", "Bearer %s"} {
		for _, token := range []string{b.Token(fmt.Sprint("account", i), ""), sharedToken(t, nil)} {
			b.Open(fmt.Sprintf(spelling, token))
			expectRefusal(t, refusal(b, token, nil), 401, "ws_token_invalid")
		}
	}
}

func TestATokenExpiresAndIsGoodOnlyWhereItWasMinted(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "tokens: {lifetime: 1s}")
	minted := brokertest.Decode[struct {
		Token     string
		ExpiresAt int64 `json:"expires_at"`
	}](t, b.MustAdmin(http.MethodPost, "/admin/tokens", `{"account":"alice"}`))
	expectRefusal(t, refusal(brokertest.Start(t, ""), minted.Token, nil), 401, "ws_token_invalid")
	brokertest.Eventually(t, "the expiry", func() bool { return time.Now().UnixMilli() > minted.ExpiresAt })
	expectRefusal(t, refusal(b, minted.Token, nil), 401, "ws_token_invalid")
}

func TestEveryBadSignatureGetsTheSameAnswer(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, "")
	key, now := b.NewKey("alice"), time.Now()
	signed := key.Sign(http.MethodPost, "/ws/token", now)
	for name, header := range map[string]http.Header{
		"no headers":   {},
		"unknown key":  brokertest.Key{ID: "key_nobody", Secret: key.Secret}.Sign(http.MethodPost, "/ws/token", now),
		"empty secret": brokertest.Key{ID: "key_nobody"}.Sign(http.MethodPost, "/ws/token", now),
		"wrong secret": brokertest.Key{ID: key.ID, Secret: "00"}.Sign(http.MethodPost, "/ws/token", now),
		"old":          key.Sign(http.MethodPost, "/ws/token", now.Add(-31*time.Second)),
		"future":       key.Sign(http.MethodPost, "/ws/token", now.Add(5*time.Minute)),
		"other path":   key.Sign(http.MethodPost, "/orders", now),
		"other query":  key.Sign(http.MethodPost, "/ws/token?x=1", now),
	} {
		if got := b.Do(http.MethodPost, b.URL+"/ws/token", "", header); got.Status != 401 || got.Body != `{"code":"unauthorized"}` {
			t.Errorf("%s: got %d %s", name, got.Status, got.Body)
		}
	}
	expectRefusal(t, b.Do(http.MethodPost, b.URL+"/ws/token", "an unsigned body", signed), 401, "unauthorized")
	for range 2 {
		b.Open(brokertest.Decode[struct{ Token string }](t, b.Do(http.MethodPost, b.URL+"/ws/token", "", signed).Body).Token)
	}
}

func TestJWTClaimsAreChecked(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, sharedJWT)
	at := func(offset time.Duration) *jwt.NumericDate { return jwt.NewNumericDate(time.Now().Add(offset)) }
	for name, change := range map[string]func(*claims){
		"another network": func(c *claims) { c.Audience = []string{"mainnet"} },
		"no audience":     func(c *claims) { c.Audience = nil },
		"no jti":          func(c *claims) { c.ID = "" },
		"no iat":          func(c *claims) { c.IssuedAt = nil },
		"no exp":          func(c *claims) { c.ExpiresAt = nil },
		"expired":         func(c *claims) { c.IssuedAt, c.ExpiresAt = at(-time.Minute), at(-time.Second) },
		"long-lived":      func(c *claims) { c.ExpiresAt = at(time.Hour) },
		"from the future": func(c *claims) { c.IssuedAt, c.ExpiresAt = at(time.Hour), at(time.Hour+time.Second) },
		"bad account":     func(c *claims) { c.Subject = "a b.>" },
		"unknown tier":    func(c *claims) { c.Tier = "Platinum" },
	} {
		if response := refusal(b, sharedToken(t, change), nil); response.Code() != "ws_token_invalid" {
			t.Errorf("%s: got %d %s", name, response.Status, response.Body)
		}
	}
	_, rest, _ := strings.Cut(sharedToken(t, nil), ".")
	body, _, _ := strings.Cut(rest, ".")
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + body + "."
	expectRefusal(t, refusal(b, unsigned, nil), 401, "ws_token_invalid")

	const address = "0xABCDEF0123456789abcdef0123456789ABCDEF01"
	b.Open(sharedToken(t, func(c *claims) { c.Subject, c.Tier = address, "marketmaker" }))
	if view := viewAccount(b, strings.ToLower(address)); view.Tier != "MarketMaker" || len(view.Sockets) != 1 {
		t.Errorf("got %+v", view)
	}
}

func newSigningKey(t *testing.T) (private ed25519.PrivateKey, publicPEM []byte) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		t.Fatal(err)
	}
	return private, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
}

func writeFile(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPEMKeysArePinnedAndFollowAReload(t *testing.T) {
	t.Parallel()
	old, oldPEM := newSigningKey(t)
	next, nextPEM := newSigningKey(t)
	file := writeFile(t, filepath.Join(t.TempDir(), "venue.pem"), oldPEM)
	settings := fmt.Sprintf("tokens: {jwt: {pem_files: [%q], algorithms: [EdDSA]}}", file)
	b := brokertest.Start(t, settings)

	b.Open(sign(t, jwt.SigningMethodEdDSA, old, "", nil))
	expectRefusal(t, refusal(b, sign(t, jwt.SigningMethodEdDSA, next, "", nil), nil), 401, "ws_token_invalid")
	expectRefusal(t, refusal(b, sign(t, jwt.SigningMethodHS256, oldPEM, "", nil), nil), 401, "ws_token_invalid")

	writeFile(t, file, []byte("half written"))
	b.Reload(settings)
	b.Open(sign(t, jwt.SigningMethodEdDSA, old, "", nil))

	writeFile(t, file, nextPEM)
	b.Reload(settings)
	b.Open(sign(t, jwt.SigningMethodEdDSA, next, "", nil))
	expectRefusal(t, refusal(b, sign(t, jwt.SigningMethodEdDSA, old, "", nil), nil), 401, "ws_token_invalid")
}

func TestJWKSKeysRotateAndOutliveTheirServer(t *testing.T) {
	t.Parallel()
	var published atomic.Pointer[string]
	publish := func(kid string) ed25519.PrivateKey {
		public, private, _ := ed25519.GenerateKey(nil)
		published.Store(new(fmt.Sprintf(`{"keys":[{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}]}`, kid, base64.RawURLEncoding.EncodeToString(public))))
		return private
	}
	first := publish("first")
	venue := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, *published.Load()) }))
	defer venue.Close()
	settings := fmt.Sprintf("tokens: {jwt: {jwks_url: %q, algorithms: [EdDSA]}}", venue.URL)
	b := brokertest.Start(t, settings)

	b.Open(sign(t, jwt.SigningMethodEdDSA, first, "first", nil))
	second := publish("second")
	b.Open(sign(t, jwt.SigningMethodEdDSA, second, "second", nil))
	venue.Close()
	b.Reload(settings)
	b.Open(sign(t, jwt.SigningMethodEdDSA, second, "second", nil))
}

func TestARestartRevivesNoToken(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, sharedJWT)
	minted, spent, unspent := b.Token("alice", ""), sharedToken(t, nil), sharedToken(t, nil)
	b.Open(minted)
	b.Open(spent)
	b.Stop()

	again := brokertest.Start(t, sharedJWT, func(o *config.Overrides) { *o = b.Overrides })
	expectRefusal(t, refusal(again, minted, nil), 401, "ws_token_invalid")
	expectRefusal(t, refusal(again, spent, nil), 401, "ws_token_invalid")
	again.Open(unspent)
}

func TestNoSecretIsLoggedOrMeasured(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, sharedJWT+"tiers: {pro: {sockets: 1}}")
	key := b.NewKey("alice")
	secrets := []string{key.Secret, b.Secret, jwtSecret, "MARKED"}
	var shown []string
	for _, token := range []string{
		b.KeyToken(key), b.Token("alice", ""), sharedToken(t, nil), sharedToken(t, func(c *claims) { c.Audience = nil }),
		"MARKED", "wsb1_MARKED", "MARKED.MARKED.MARKED", "MARKED \r\n*>" + strings.Repeat("x", 5000),
	} {
		secrets = append(secrets, token[max(0, len(token)-30):])
		shown = append(shown, b.Do(http.MethodGet, b.URL+"/ws?token="+strings.Fields(token)[0], "", nil).Body)
		for range 2 {
			_, response := b.Dial(token, nil)
			shown = append(shown, response.Body)
		}
	}
	shown = append(shown, b.MustAdmin(http.MethodGet, "/admin/accounts/alice", ""), b.MustAdmin(http.MethodGet, "/admin/keys", ""))
	b.MustAdmin(http.MethodPut, "/admin/bans/alice", "")
	b.AwaitMetric(sockets, 0)
	everything := strings.Join(append(shown, b.Log(), b.MustAdmin(http.MethodGet, "/metrics", "")), "\n")
	if !strings.Contains(everything, "refused a token") || !strings.Contains(everything, "socket opened") {
		t.Fatal("the log is missing the paths under test")
	}
	for _, secret := range secrets {
		if strings.Contains(everything, secret) {
			t.Errorf("%q was shown", secret)
		}
	}
}
