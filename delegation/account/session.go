package account

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const (
	// PasswordIDP is the IDP of a session that began with a password.
	PasswordIDP = "password"
	// FederatedLifetime is how long a token from single sign-on lasts.
	FederatedLifetime = 24 * time.Hour
	// Grace is how long after its expiry a token can still renew or end its session.
	Grace = time.Hour
	// MaxSession is how long after a sign-in its session can be renewed.
	MaxSession = 30 * 24 * time.Hour
)

var errSessionEnded = authz.Errorf(authz.ErrUnauthenticated, "This session has ended; sign in again")

// A Session is one sign-in. Renewing it gives further tokens, and ending it ends them all.
type Session struct {
	User User
	// IDP names the identity provider, or is PasswordIDP.
	IDP string

	id         string
	began      time.Time
	generation int64
}

type sessionClaims struct {
	userClaims
	Began int64 `json:"auth_time"`
}

// An endedSession is kept until no token of that session could be used anyway.
type endedSession struct {
	ID        string    `json:"id"`
	ExpiresAt time.Time `json:"expires_at"`
}

var endedSchema = store.Schema[endedSession]{
	Kind:      "ended-session",
	ID:        func(e *endedSession) string { return e.ID },
	ExpiresAt: func(e *endedSession) time.Time { return e.ExpiresAt },
}

// begin starts a session, and records that in tx.
func (s *Service) begin(tx *store.Txn, u *userRecord, idp, client string) (Session, error) {
	begun := Session{User: u.User, IDP: idp, id: ident.New("usess"), began: s.cfg.DB.Now(), generation: u.Sessions}
	return begun, s.cfg.Audit.Describe(tx, u.actor(), begun.Change("user_login", "from "+client))
}

// Actor returns the session's user as an actor.
func (n Session) Actor() authz.Actor { return n.User.actor() }

// Change describes something that happened to the session, for the audit trail.
func (n Session) Change(kind, what string) audit.Change {
	return audit.Change{Type: kind, Summary: "Session " + n.id + " " + what, Details: struct {
		IDP string `json:"idp"`
	}{n.IDP}}
}

// Token returns a new token for the session.
func (s *Service) Token(ctx context.Context, n Session) (string, error) {
	now, lifetime := s.cfg.DB.Now(), FederatedLifetime
	if n.IDP == PasswordIDP {
		lifetime = SessionLifetime
	}
	if now.Sub(n.began) >= MaxSession {
		return "", errSessionEnded
	}
	return s.cfg.Keys.Sign(ctx, sessionClaims{Began: n.began.Unix(), userClaims: userClaims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer: delegation.Issuer, Audience: jwt.ClaimStrings{delegation.Issuer}, Subject: n.User.Email, ID: ident.New("tok"),
			IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(now.Add(lifetime)),
		},
		Type: userToken, Session: n.id, Org: n.User.Org, IDP: n.IDP, Sessions: n.generation,
	}})
}

// Session returns the session of a token, which may have expired within [Grace]. It is for
// renewing and ending sessions; everything else goes through [Service.Authenticate].
func (s *Service) Session(ctx context.Context, token string) (Session, error) {
	if err := s.cfg.DB.Fresh(ctx); err != nil {
		return Session{}, fmt.Errorf("%w: %w", authz.ErrUnavailable, err)
	}
	n, _, err := s.readSession(ctx, token, Grace)
	return n, err
}

func (s *Service) readSession(ctx context.Context, token string, grace time.Duration) (n Session, until time.Time, err error) {
	var claims sessionClaims
	if until, err = s.cfg.Keys.Verify(ctx, token, delegation.Issuer, grace, &claims); err != nil {
		return n, until, err
	}
	u, err := s.findUser(ctx, claims.Subject)
	if err != nil {
		return n, until, err
	}
	if u == nil || claims.Type != userToken || u.Org != claims.Org || u.Status != Active || u.Sessions != claims.Sessions ||
		claims.IDP == PasswordIDP && s.cfg.NoPasswordLogin {
		return n, until, errSessionEnded
	}
	if _, err = s.ended.Get(ctx, claims.Session); err == nil {
		return n, until, errSessionEnded
	} else if !errors.Is(err, store.ErrNotFound) {
		return n, until, err
	}
	return Session{u.User, claims.IDP, claims.Session, time.Unix(claims.Began, 0), u.Sessions}, until, nil
}

// Logout ends every token of one session. The user's other sessions and their agents go on.
func (s *Service) Logout(ctx context.Context, n Session) error {
	return s.cfg.Audit.Change(ctx, n.Actor(), func(tx *store.Txn) (audit.Change, error) {
		// The second Grace covers a token that another process is signing at this moment.
		s.ended.Overwrite(tx, &endedSession{n.id, s.cfg.DB.Now().Add(FederatedLifetime + 2*Grace)})
		return n.Change("user_logout", "ended"), nil
	})
}
