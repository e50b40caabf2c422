package delegation

import (
	"context"
	"crypto/ed25519"
	"errors"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	// Issuer is the iss claim of every token, and the audience of users' tokens.
	Issuer = "deeptrail-control"
	// gatewayAudience is the audience of agents' and tasks' tokens.
	gatewayAudience = "deeptrail-gateway"
	maxTokenSize    = 32 << 10
)

// Sign returns a JWT with the given claims.
func (k *Keys) Sign(ctx context.Context, claims jwt.Claims) (string, error) {
	if err := k.db.Fresh(ctx); err != nil {
		return "", err
	}
	s, err := k.signer.Get(ctx, currentKey)
	if err != nil {
		return "", err
	}
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims)
	token.Header["kid"] = s.id
	return token.SignedString(s.private)
}

// Verify checks a token's algorithm, signature, issuer, audience and expiry (with leeway), and
// fills in claims, whose token type the caller must check. It returns when the token will stop
// being valid, which a key's retirement can bring forward. A bad token is
// [authz.ErrUnauthenticated].
func (k *Keys) Verify(ctx context.Context, token, audience string, leeway time.Duration, claims jwt.Claims) (until time.Time, err error) {
	if token == "" {
		return time.Time{}, authz.Errorf(authz.ErrUnauthenticated, "No token was given: send one as Authorization: Bearer <token>")
	}
	if len(token) > maxTokenSize {
		return time.Time{}, authz.Errorf(authz.ErrUnauthenticated, "The token is larger than %d bytes", maxTokenSize)
	}
	var key *signingKey
	var fault error
	_, err = jwt.ParseWithClaims(token, claims, func(t *jwt.Token) (any, error) {
		id, _ := t.Header["kid"].(string)
		if key, fault = k.public.Get(ctx, id); fault != nil {
			return nil, fault
		}
		return ed25519.PublicKey(key.Public), nil
	}, jwt.WithValidMethods([]string{"EdDSA"}), jwt.WithIssuer(Issuer), jwt.WithAudience(audience), jwt.WithExpirationRequired(),
		jwt.WithStrictDecoding(), jwt.WithLeeway(leeway), jwt.WithTimeFunc(k.db.Now))
	switch {
	case fault != nil && !errors.Is(fault, store.ErrNotFound):
		return time.Time{}, fault
	case errors.Is(err, jwt.ErrTokenInvalidAudience):
		return time.Time{}, errWrongKind
	case errors.Is(err, jwt.ErrTokenExpired):
		return time.Time{}, errTokenExpired
	case err != nil || passed(key.RetiresAt, k.db.Now()):
		return time.Time{}, authz.Errorf(authz.ErrUnauthenticated, "The token is malformed, or was not signed by a current key of this service")
	}
	expiry, err := claims.GetExpirationTime()
	if err != nil {
		return time.Time{}, err
	}
	return earliest(expiry.Add(leeway), key.RetiresAt), nil
}

var (
	errTokenExpired = authz.Errorf(authz.ErrUnauthenticated, "The token has expired")
	errWrongKind    = authz.Errorf(authz.ErrUnauthenticated, "This is the wrong kind of token: user, agent and task tokens are not interchangeable")
)
