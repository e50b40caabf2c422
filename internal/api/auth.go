package api

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/httpx"
)

const internalHeader = "X-Internal-API-Token"

// credentials is a set of the kinds of token that a route accepts.
type credentials uint8

const (
	userToken credentials = 1 << iota
	agentToken
	apiToken
	internalToken
	// public is not zero, so that a route whose credentials were forgotten accepts nobody.
	public
	// lapsed lets a userToken through for a while after it has expired.
	lapsed

	// people is for what a user does, and the operator may do in any organization.
	people = userToken | apiToken
)

var schemes = [...]struct {
	kind              credentials
	name, description string
}{
	{userToken, "userToken", "A user's token, from login"},
	{agentToken, "agentToken", "An agent's or a task's token"},
	{apiToken, "apiToken", "The operator's DEEPLINQ_API_TOKEN. X-Organization-ID names the organization."},
	{internalToken, "internalToken", "The operator's DEEPLINQ_INTERNAL_TOKEN, as a bearer or in " + internalHeader},
}

func securitySchemes() map[string]*huma.SecurityScheme {
	all := map[string]*huma.SecurityScheme{}
	for _, s := range schemes {
		all[s.name] = &huma.SecurityScheme{Type: "http", Scheme: "bearer", Description: s.description}
	}
	return all
}

func (c credentials) security() (alternatives []map[string][]string) {
	for _, s := range schemes {
		if c&s.kind != 0 {
			alternatives = append(alternatives, map[string][]string{s.name: {}})
		}
	}
	return alternatives
}

// A caller is an authenticated request.
type caller struct {
	// Actor is set for a user and for the operator, and session for an agent.
	authz.Actor
	session *delegation.Session
	token   string

	w http.ResponseWriter
	r *http.Request
	// status is what a successful reply will have.
	status int
}

func (s *server) authenticate(w http.ResponseWriter, r *http.Request, accepts credentials) (c *caller, err error) {
	c = &caller{token: httpx.Bearer(r.Header), w: w, r: r}
	if accepts&public != 0 {
		return c, nil
	}
	if accepts&apiToken != 0 && matches(c.token, s.APIToken) || accepts&internalToken != 0 && matches(cmp.Or(r.Header.Get(internalHeader), c.token), s.InternalToken) {
		c.Actor, err = s.Accounts.Operator(r.Context(), r.Header.Get("X-Organization-ID"))
		return c, err
	}
	switch {
	case accepts&lapsed != 0:
		_, err = s.Accounts.Session(r.Context(), c.token)
	case accepts&userToken != 0 && (accepts&agentToken == 0 || !delegation.LooksLikeAgentToken(c.token)):
		c.Actor, err = s.Accounts.Authenticate(r.Context(), c.token)
	case accepts&agentToken != 0:
		c.session, err = s.Grants.Resolve(r.Context(), c.token)
	case accepts&apiToken != 0:
		err = authz.Errorf(authz.ErrUnauthenticated, "This route needs the operator's API token (DEEPLINQ_API_TOKEN)")
	default:
		err = authz.Errorf(authz.ErrUnauthenticated, "This route needs the operator's internal token (DEEPLINQ_INTERNAL_TOKEN)")
	}
	return c, err
}

// matches compares in constant time. A token that is not configured matches nothing.
func matches(given, configured string) bool {
	a, b := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(configured))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && configured != ""
}

func (c *caller) address() string { return httpx.Address(c.r) }
