package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/url"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
)

const (
	codeLifetime = 5 * time.Minute
	maxState     = 4096
)

// A Request is a valid authorization request, for a user to answer.
type Request struct {
	Client Client
	// Resource is the MCP endpoint's URL, and Gateway is false for the control plane's.
	Resource string
	Gateway  bool
	// Redirect is where the answer goes. Local says that this is a program on the user's device,
	// which any other program there could pose as.
	Redirect *url.URL
	Local    bool

	redirect, state, challenge, issuer string
}

// Authorization checks the query of an authorization request, and refuses with an [*Error]. It may
// fetch the client's metadata document, so call it only for a user who is signed in.
func (s *Server) Authorization(ctx context.Context, query url.Values) (*Request, error) {
	refusal := checkSingle(query)
	if refusal != nil {
		return nil, refusal
	}
	r := &Request{state: query.Get("state"), challenge: query.Get("code_challenge"), issuer: s.cfg.PublicURL}
	if len(r.state) > maxState {
		return nil, refuse("invalid_request", "The state is longer than %d bytes", maxState)
	}
	if r.Client, refusal = s.client(ctx, query.Get("client_id")); refusal != nil {
		return nil, refusal
	}
	if r.redirect, r.Redirect, refusal = r.Client.redirect(query.Get("redirect_uri")); refusal != nil {
		return nil, refusal
	}
	r.Local = !isWeb(r.Redirect) || isLoopback(r.Redirect)

	// Only from here on may a refusal go back to the client.
	switch digest, err := base64.RawURLEncoding.DecodeString(r.challenge); {
	case query.Get("response_type") != "code":
		refusal = refuse("unsupported_response_type", "The response_type must be code")
	case query.Get("code_challenge_method") != "S256" || err != nil || len(digest) != sha256.Size:
		refusal = refuse("invalid_request", "PKCE is required: send a code_challenge, with code_challenge_method S256")
	default:
		r.Resource, r.Gateway, refusal = s.resource(query.Get("resource"))
	}
	if refusal != nil {
		refusal.Return = r.answer("", *refusal)
		return nil, refusal
	}
	return r, nil
}

func (r *Request) answer(code string, refusal Error) string {
	return redirect.With(r.redirect, map[string]string{"code": code, "error": refusal.Code, "error_description": refusal.Description, "state": r.state, "iss": r.issuer})
}

// Deny returns the URL that tells the client that the user said no.
func (r *Request) Deny() string {
	return r.answer("", Error{Code: "access_denied", Description: "The user did not allow it"})
}

// Approve delegates to the client on the user's terms, and returns the URL that gives it its code.
func (s *Server) Approve(ctx context.Context, by authz.Actor, r *Request, terms delegation.Terms) (string, error) {
	origin := cmp.Or(r.Client.Publisher, (&url.URL{Scheme: r.Redirect.Scheme, Host: r.Redirect.Host}).String())
	consent := delegation.Consent{
		Client: r.Client.ID, Name: r.Client.Name, Description: "An MCP client at " + origin + ". It chose its own name.", Resource: r.Resource, Terms: terms,
	}
	code := rand.Text()
	err := s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		in, err := s.clients.Consent(ctx, tx, by, consent)
		if err != nil {
			return err
		}
		s.tickets.Put(tx, &ticket{
			Hash: hash(code), Kind: grantCode, SignIn: in, Client: hash(r.Client.ID), Challenge: r.challenge, Redirect: r.redirect,
			ExpiresAt: s.cfg.DB.Now().Add(codeLifetime),
		})
		return nil
	})
	if _, raced := errors.AsType[*store.ConflictError](err); raced {
		return "", authz.Errorf(authz.ErrConflict, "This client was allowed at the same moment in another window; try again")
	} else if err != nil {
		return "", err
	}
	return r.answer(code, Error{}), nil
}
