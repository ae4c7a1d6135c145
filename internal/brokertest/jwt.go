package brokertest

import (
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// JWTSecret is what a broker needs to accept a JWT from here.
const JWTSecret = "the-jwt-secret-of-the-tests-0123456789"

// JWT signs a token for the default network, as a venue would.
func JWT(t testing.TB, account, id string) string {
	t.Helper()
	now := time.Now()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.RegisteredClaims{
		Subject: account, ID: id, Audience: jwt.ClaimStrings{"local"},
		IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(now.Add(time.Minute)),
	}).SignedString([]byte(JWTSecret))
	if err != nil {
		t.Fatal(err)
	}
	return token
}
