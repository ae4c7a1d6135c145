package tokens

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/wsbroker/wsbroker/internal/ledger"
	"github.com/wsbroker/wsbroker/internal/policy"
)

type venueClaims struct {
	jwt.RegisteredClaims
	Tier string `json:"tier"`
}

func (s *settings) verifyJWT(ctx context.Context, token string, era ledger.Era, now time.Time) (Grant, error) {
	if s.venue.empty() {
		return Grant{}, errors.New("not a minted token, and no JWT keys are configured")
	}
	var claims venueClaims
	_, err := jwt.ParseWithClaims(token, &claims, s.venue.keyfunc(ctx),
		jwt.WithValidMethods(s.Tokens.JWT.Algorithms),
		jwt.WithAudience(s.Network),
		jwt.WithIssuer(s.Tokens.JWT.Issuer),
		jwt.WithExpirationRequired(),
		jwt.WithIssuedAt(),
		jwt.WithLeeway(clockSkew),
		jwt.WithTimeFunc(func() time.Time { return now }))
	if err != nil {
		return Grant{}, jwtFailure(err)
	}

	account, validAccount := policy.CanonicalAccount(claims.Subject)
	_, knownTier := s.Tier(claims.Tier)
	switch {
	case !now.Before(claims.ExpiresAt.Time): // the leeway is for iat and nbf only
		return Grant{}, jwt.ErrTokenExpired
	case claims.ID == "" || claims.IssuedAt == nil:
		return Grant{}, errors.New("the JWT lacks jti or iat")
	case claims.ExpiresAt.Sub(claims.IssuedAt.Time) > s.Tokens.Lifetime:
		return Grant{}, fmt.Errorf("the JWT lives longer than %v", s.Tokens.Lifetime)
	case claims.IssuedAt.Before(era.NotBefore):
		return Grant{}, errors.New("the JWT is older than the record of spent tokens")
	case !validAccount:
		return Grant{}, errors.New("the JWT's sub is not an account")
	case claims.Tier != "" && !knownTier:
		return Grant{}, errors.New("the JWT names an unknown tier")
	}
	ticket := ledger.Ticket{ID: ticketID([]byte("jti\n" + claims.ID)), Expires: claims.ExpiresAt.Time, Durable: true}
	return Grant{Account: account, Tier: claims.Tier, ticket: ticket}, nil
}

// jwtFailure keeps the kind of a failure and drops its detail, which can quote parts of the token.
func jwtFailure(err error) error {
	for _, kind := range []error{
		jwt.ErrTokenExpired, jwt.ErrTokenInvalidAudience, jwt.ErrTokenInvalidIssuer, jwt.ErrTokenUsedBeforeIssued,
		jwt.ErrTokenNotValidYet, jwt.ErrTokenRequiredClaimMissing, jwt.ErrTokenSignatureInvalid, jwt.ErrTokenUnverifiable,
	} {
		if errors.Is(err, kind) {
			return kind
		}
	}
	return jwt.ErrTokenMalformed
}
