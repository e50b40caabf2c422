package delegation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

const (
	clientToken         = "client_token"
	clientTokenLifetime = time.Hour
)

var errElsewhere = authz.Errorf(authz.ErrUnauthenticated, "This token belongs to an MCP client, and works only at the MCP endpoint that it signed in to")

// A signOut is kept until no token of its sign-in could be used anyway.
type signOut struct {
	ID        string    `json:"id"`
	ExpiresAt time.Time `json:"expires_at"`
}

var signOutSchema = store.Schema[signOut]{
	Kind:      "client-sign-out",
	ID:        func(o *signOut) string { return o.ID },
	ExpiresAt: func(o *signOut) time.Time { return o.ExpiresAt },
}

// Issue returns an access token whose only audience is the sign-in's resource, and records that in
// tx. If the sign-in or its grant has ended, the error is [authz.ErrUnauthenticated].
func (c Clients) Issue(ctx context.Context, tx *store.Txn, in SignIn) (Token, error) {
	session, err := c.session(ctx, in)
	if err != nil {
		return Token{}, err
	}
	now := c.s.cfg.DB.Now()
	if passed(session.ExpiresAt, now) {
		return Token{}, authz.Errorf(authz.ErrUnauthenticated, "The delegation has expired")
	}
	token, err := c.s.issue(ctx, session, now.Add(clientTokenLifetime), func(claims *tokenClaims, _ []authz.Permission) {
		claims.Type, claims.Audience, claims.Session, claims.ID = clientToken, jwt.ClaimStrings{in.Resource}, in.ID, ident.New("tok")
	})
	if err != nil {
		return Token{}, err
	}
	token.Session = in.ID
	c.s.sightings.Overwrite(tx, &sighting{Agent: in.Agent, At: now})
	return token, c.describe(tx, in, audit.Change{Type: "agent_token_issued", Summary: "Session " + in.ID})
}

// SignOut ends every token of one sign-in, none of which may outlast until. The grant stays.
func (c Clients) SignOut(ctx context.Context, tx *store.Txn, in SignIn, until time.Time, why string) error {
	if _, err := c.s.signOuts.Read(ctx, tx, in.ID); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	c.s.signOuts.Put(tx, &signOut{in.ID, until})
	return c.describe(tx, in, audit.Change{Type: "client_signed_out", Summary: "Session " + in.ID + ": " + why})
}

func (c Clients) describe(tx *store.Txn, in SignIn, change audit.Change) error {
	change.Agent, change.Delegation = in.Agent, in.Grant
	return c.s.cfg.Audit.Describe(tx, authz.Actor{Org: in.Org, User: in.User, Role: authz.Member}, change)
}

// SignInOf returns the sign-in of a client's access token, and when the token expires.
func (c Clients) SignInOf(ctx context.Context, token string) (in SignIn, until time.Time, err error) {
	claims := unverified(token)
	if claims.Type != clientToken || len(claims.Audience) != 1 {
		return in, until, errWrongKind
	}
	if until, err = c.s.cfg.Keys.Verify(ctx, token, claims.Audience[0], 0, &claims); err != nil {
		return in, until, err
	}
	return SignIn{
		ID: claims.Session, Org: claims.Org, User: claims.Owner, Agent: claims.Subject, Grant: claims.Delegation,
		Stamp: claims.Lineage.Stamp, Resource: claims.Audience[0],
	}, until, nil
}

// IsClientToken reports whether a token claims to be a client's. It verifies nothing.
func IsClientToken(token string) bool { return unverified(token).Type == clientToken }

func (c Clients) load(ctx context.Context, token string) (*Session, error) {
	in, until, err := c.SignInOf(ctx, token)
	if err != nil {
		return nil, err
	}
	session, err := c.session(ctx, in)
	if err != nil {
		return nil, err
	}
	session.ExpiresAt = earliest(session.ExpiresAt, until)
	return session, nil
}

// session gives every ending as that of the token, since a 401 is what makes a client sign in again.
func (c Clients) session(ctx context.Context, in SignIn) (*Session, error) {
	if err := c.s.cfg.DB.CatchUp(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", authz.ErrUnavailable, err)
	}
	l := lineage{Agent: in.Agent, Stamp: in.Stamp, Grant: in.Grant}
	if in.Resource == c.s.cfg.GatewayURL {
		l.Grant, l.Standing = "", in.Grant
	}
	session, err := c.s.assemble(ctx, in.Org, in.User, l)
	if err != nil {
		return nil, err
	}
	session.Session, session.Delegation, session.Resource = in.ID, in.Grant, in.Resource
	if ended := session.Ended; ended != nil && ended.Reason != authz.TokenEnded {
		ended.Reason, ended.Grant, ended.Detail = authz.TokenEnded, in.Grant, "its delegation was revoked or has expired; sign in again"
	}
	if _, err = c.s.signOuts.Get(ctx, in.ID); err == nil {
		session.Ended = &authz.Decision{Reason: authz.TokenEnded, Detail: "the client was signed out; sign in again"}
	} else if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	return session, nil
}

// Reader returns the user, with their present role, for whom a client's token may read the control
// plane's MCP endpoint at resource.
func (c Clients) Reader(ctx context.Context, token, resource string) (authz.Actor, *Session, error) {
	session, err := c.s.resolveAt(ctx, token, resource)
	if err == nil {
		err = session.Usable()
	}
	if err != nil {
		return authz.Actor{}, nil, err
	}
	if session.Resource == "" || !session.Root.Names(readControlPlane) {
		return authz.Actor{}, nil, errElsewhere
	}
	by := session.actor()
	member, err := c.s.cfg.Directory.Member(ctx, by.Org, by.User)
	if member.Admin {
		by.Role = authz.Admin
	}
	return by, session, err
}

// RecordRead adds a reader's use of one of the control plane's tools to the audit trail.
func (c Clients) RecordRead(ctx context.Context, session *Session, tool string) error {
	return c.s.cfg.Audit.Change(ctx, session.actor(), func(*store.Txn) (audit.Change, error) {
		return audit.Change{Type: "control_plane_read", Agent: session.Agent, Delegation: session.Delegation, Tool: tool, Summary: "Session " + session.Session}, nil
	})
}
