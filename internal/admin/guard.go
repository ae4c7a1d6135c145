package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/wsbroker/wsbroker/frames"
)

func (a *Admin) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		given, pass := strings.TrimSpace(given), a.pass.Load()
		known := sameSecret(given, a.Secret) || pass != nil && sameSecret(given, *pass)
		if !strings.EqualFold(scheme, "Bearer") || !known {
			frames.Refuse(http.StatusForbidden, "forbidden", "send Authorization: Bearer with the admin secret").Write(w)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// IssuePass returns a stand-in for the admin secret that dies with this process, and so may be printed.
func (a *Admin) IssuePass() string {
	pass := rand.Text()
	a.pass.Store(&pass)
	return pass
}

// sameSecret compares hashes, so that its time gives away not even a length.
func sameSecret(given, secret string) bool {
	x, y := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
