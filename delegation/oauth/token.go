package oauth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/store"
)

const (
	grantCode    = "authorization_code"
	grantRefresh = "refresh_token"

	// Grace is how long a refresh token still works after its first use. Clients refresh from
	// several windows at once, and repeat a request whose reply was lost.
	Grace = 30 * time.Second
	// IdleLifetime is how long a refresh token lasts unused.
	IdleLifetime = 90 * 24 * time.Hour
	// keepUsed is how long the reuse of a code or a refresh token is recognized as such.
	keepUsed = 7 * 24 * time.Hour

	minVerifier, maxVerifier = 43, 128
)

// A ticket is a code or a refresh token. Only its hash is stored.
type ticket struct {
	Hash string `json:"hash"`
	// Kind is the grant type that redeems it.
	Kind   string            `json:"kind"`
	SignIn delegation.SignIn `json:"sign_in"`
	// Client is the hash of the client's id.
	Client    string    `json:"client"`
	Challenge string    `json:"challenge,omitempty"`
	Redirect  string    `json:"redirect,omitempty"`
	UsedAt    time.Time `json:"used_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at"`
}

var ticketSchema = store.Schema[ticket]{
	Kind: "oauth-ticket", Quiet: true,
	ID:        func(t *ticket) string { return t.Hash },
	ExpiresAt: func(t *ticket) time.Time { return t.ExpiresAt },
}

// hash is also the S256 of PKCE.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// Tokens is the reply of the token endpoint.
type Tokens struct {
	Access    string `json:"access_token"`
	Type      string `json:"token_type"`
	ExpiresIn int64  `json:"expires_in"`
	Refresh   string `json:"refresh_token"`
}

// Token redeems a code or a refresh token, and refuses with an [*Error]. Using a code twice, or a
// refresh token after its [Grace], signs the client out: one of the two users must have stolen it.
func (s *Server) Token(ctx context.Context, form url.Values) (Tokens, error) {
	secret, refusal := s.presented(form)
	if refusal != nil {
		return Tokens{}, refusal
	}
	var tokens Tokens
	var reused bool
	err := s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		now := s.cfg.DB.Now()
		t, err := s.tickets.Read(ctx, tx, hash(secret))
		if errors.Is(err, store.ErrNotFound) || err == nil && (t.Kind != form.Get("grant_type") || !now.Before(t.ExpiresAt)) {
			return refuse("invalid_grant", "The code or refresh token is unknown or has expired")
		} else if err != nil {
			return err
		}
		if refusal := t.check(form); refusal != nil {
			return refusal
		}
		if reused = !t.UsedAt.IsZero() && (t.Kind == grantCode || now.Sub(t.UsedAt) > Grace); reused {
			return s.signOut(ctx, tx, t.SignIn, "its "+strings.ReplaceAll(t.Kind, "_", " ")+" was used again")
		}
		tokens, err = s.rotate(ctx, tx, t, secret)
		return err
	})
	switch {
	case errors.Is(err, authz.ErrUnauthenticated):
		return Tokens{}, refuse("invalid_grant", "%v", err)
	case err != nil:
		return Tokens{}, err
	case reused:
		return Tokens{}, refuse("invalid_grant", "The code or refresh token was already used, so the client is signed out; sign in again")
	}
	return tokens, nil
}

// presented returns the code or refresh token of a well-formed request.
func (s *Server) presented(form url.Values) (secret string, refusal *Error) {
	if refusal := checkSingle(form); refusal != nil {
		return "", refusal
	}
	switch form.Get("grant_type") {
	case grantCode:
		secret = form.Get("code")
	case grantRefresh:
		secret = form.Get("refresh_token")
	default:
		return "", refuse("unsupported_grant_type", "The grant_type must be authorization_code or refresh_token, in a form-encoded body")
	}
	id := form.Get("client_id")
	if secret == "" || id == "" {
		return "", refuse("invalid_request", "The request needs a client_id, and a code or a refresh_token")
	}
	if !strings.Contains(id, "://") {
		// This is the refusal on which a client registers again.
		_, refusal = s.registered(id)
	}
	return secret, refusal
}

func (t *ticket) check(form url.Values) *Error {
	verifier, uri, resource := form.Get("code_verifier"), form.Get("redirect_uri"), form.Get("resource")
	switch {
	case hash(form.Get("client_id")) != t.Client:
		return refuse("invalid_grant", "The code or refresh token was issued to another client")
	case resource != "" && !sameResource(resource, t.SignIn.Resource):
		return refuse("invalid_target", "The user allowed another resource: %s", t.SignIn.Resource)
	case t.Kind == grantRefresh:
		return nil
	case uri != "" && uri != t.Redirect:
		return refuse("invalid_grant", "The redirect_uri is not that of the authorization request")
	case len(verifier) < minVerifier || len(verifier) > maxVerifier || hash(verifier) != t.Challenge:
		return refuse("invalid_grant", "The code_verifier must have %d to %d characters, and match the code_challenge", minVerifier, maxVerifier)
	}
	return nil
}

// rotate uses t up. Its successor derives from it under a key, so requests that race get the same
// one, and it does not matter whose reply the client keeps.
func (s *Server) rotate(ctx context.Context, tx *store.Txn, t *ticket, secret string) (Tokens, error) {
	access, err := s.clients.Issue(ctx, tx, t.SignIn)
	if err != nil {
		return Tokens{}, err
	}
	now, next := s.cfg.DB.Now(), "mcpr_"+base64.RawURLEncoding.EncodeToString(s.cfg.Root.Derive("oauth-refresh/"+secret))
	if t.UsedAt.IsZero() {
		t.UsedAt, t.ExpiresAt = now, now.Add(keepUsed)
		s.tickets.Put(tx, t)
		s.tickets.Overwrite(tx, &ticket{Hash: hash(next), Kind: grantRefresh, SignIn: t.SignIn, Client: t.Client, ExpiresAt: now.Add(IdleLifetime)})
	}
	return Tokens{access.Value, "Bearer", int64(access.ExpiresAt.Sub(now).Seconds()), next}, nil
}

// Revoke signs out the client that holds an access or a refresh token (RFC 7009). Its other
// installations go on. A token that is not known is no error.
func (s *Server) Revoke(ctx context.Context, form url.Values) error {
	token := form.Get("token")
	if len(form["token"]) != 1 || token == "" {
		return refuse("invalid_request", "The request needs one token, in a form-encoded body")
	}
	in, err := s.signInOf(ctx, token)
	if errors.Is(err, authz.ErrUnauthenticated) || errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return s.cfg.Audit.Update(ctx, func(tx *store.Txn) error { return s.signOut(ctx, tx, in, "the client revoked its token") })
}

func (s *Server) signInOf(ctx context.Context, token string) (delegation.SignIn, error) {
	if delegation.IsClientToken(token) {
		in, _, err := s.clients.SignInOf(ctx, token)
		return in, err
	}
	t, err := s.tickets.Get(ctx, hash(token))
	if err != nil {
		return delegation.SignIn{}, err
	}
	if t.Kind != grantRefresh {
		return delegation.SignIn{}, store.ErrNotFound
	}
	return t.SignIn, nil
}

func (s *Server) signOut(ctx context.Context, tx *store.Txn, in delegation.SignIn, why string) error {
	// The margin covers a refresh token that another process is issuing at this moment.
	return s.clients.SignOut(ctx, tx, in, s.cfg.DB.Now().Add(IdleLifetime+time.Hour), why)
}
