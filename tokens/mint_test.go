package tokens

import (
	"encoding/base64"
	"reflect"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/ledger"
)

// No change to a token gives a second ticket: it is refused, or spends the same one.
func FuzzOpenMinted(f *testing.F) {
	era, now := ledger.Era{Secret: [32]byte{1}}, time.UnixMilli(1000)
	claims := []byte(`{"a":"alice","e":2000,"n":"nonce"}`)
	token := mintedPrefix + base64.RawURLEncoding.EncodeToString(append(signClaims(era, "test", claims), claims...))
	want, err := openMinted(token, era, "test", now)
	if err != nil || want.Account != "alice" {
		f.Fatalf("got %+v, %v", want, err)
	}
	for _, seed := range []string{token, token + "\n", token[:20] + "\r\n" + token[20:], token[:len(token)-1], mintedPrefix} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		if got, err := openMinted(token, era, "test", now); err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gave %+v", token, got)
		}
	})
}
