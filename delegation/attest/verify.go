package attest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/golang-jwt/jwt/v5"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const (
	maxToken = 32 << 10
	// clockSkew is how far ahead an issuer's clock may be. Expiry gets no such grace.
	clockSkew = time.Minute
)

var errSignature = refuse("its signature is not from a key of the trusted issuer")

// refuse says why a token proves nothing. It never quotes the token.
func refuse(why string, args ...any) error {
	return authz.Errorf(authz.ErrUnauthenticated, "The token is refused: "+why, args...)
}

// claims are a token's payload.
type claims struct {
	jwt.RegisteredClaims
	raw []byte
}

// UnmarshalJSON matches names exactly and refuses repeats, so that a claim named "Aud", which a
// workload might be allowed to choose, is not read as the audience.
func (c *claims) UnmarshalJSON(data []byte) error {
	c.raw = slices.Clone(data)
	return json.Unmarshal(data, &c.RegisteredClaims)
}

// text returns the string at a path in a JSON object, or "".
func text(object []byte, path ...string) string {
	return string(jsonx.Unquote(jsonx.Get(object, path...)))
}

// An identity is what a trusted issuer says of a workload.
type identity struct {
	issuer *issuer
	claims *claims
	facts  terms
}

// identify verifies a JWT. Its iss only chooses among the configured issuers.
func (s *Service) identify(ctx context.Context, platform Platform, token string) (*identity, error) {
	if len(token) > maxToken {
		return nil, refuse("it is larger than %d bytes", maxToken)
	}
	var unverified claims
	if _, _, err := jwt.NewParser().ParseUnverified(token, &unverified); err != nil {
		return nil, refuse("it is not a JWT")
	}
	var found *identity
	failure := refuse("its issuer is not trusted for %s", platform)
	telling := false
	for _, i := range s.issuers {
		if i.Platform != platform || i.URL != unverified.Issuer {
			continue
		}
		switch id, err := i.verify(ctx, token, s.cfg.DB.Now()); {
		case err == nil && found != nil:
			return nil, refuse("more than one trusted issuer accepts it")
		case err == nil:
			found = id
		case !telling:
			// Of the entries that share an iss, the one that the token was meant for knows best.
			failure, telling = err, !errors.Is(err, errSignature) && slices.Contains(unverified.Audience, i.Audience)
		}
	}
	if found == nil {
		return nil, failure
	}
	return found, nil
}

func (i *issuer) verify(ctx context.Context, token string, now time.Time) (*identity, error) {
	var c claims
	var fault error
	_, err := jwt.ParseWithClaims(token, &c, func(t *jwt.Token) (keys any, _ error) {
		if _, critical := t.Header["crit"]; critical {
			return nil, errors.ErrUnsupported
		}
		id, _ := t.Header["kid"].(string)
		keys, fault = i.keys.find(ctx, id, t.Method.Alg())
		return keys, fault
	}, jwt.WithValidMethods(i.rules.algorithms), jwt.WithStrictDecoding(), jwt.WithoutClaimsValidation())
	early := func(d *jwt.NumericDate) bool { return d != nil && d.After(now.Add(clockSkew)) }
	switch {
	case fault != nil:
		return nil, fault
	case err != nil:
		return nil, errSignature
	case !slices.Contains(c.Audience, i.Audience):
		return nil, refuse("its audience is not the one configured for its issuer")
	case c.ExpiresAt == nil || c.Subject == "":
		return nil, refuse("it needs an exp and a sub")
	case !now.Before(c.ExpiresAt.Time):
		return nil, refuse("it has expired")
	case early(c.NotBefore) || early(c.IssuedAt):
		return nil, refuse("it is not valid yet")
	case c.ExpiresAt.Sub(now) > i.rules.maxLife+clockSkew:
		return nil, refuse("it lasts longer than %v", i.rules.maxLife)
	}
	facts, err := i.rules.facts(i, &c)
	return &identity{i, &c, facts}, err
}
