// Package oidcmock is a strict OpenID provider on loopback, with the URL layout, claims and
// refresh rules of Keycloak, Google or Okta.
package oidcmock

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/require"
)

// The one client that a server knows. The secret needs escaping in Basic authentication.
const (
	ClientID     = "deeplinq"
	ClientSecret = "client secret+/:%"
)

// A Flavour is whose provider a server imitates.
type Flavour string

// The flavours.
const (
	Keycloak Flavour = "keycloak"
	Google   Flavour = "google"
	Okta     Flavour = "okta"
)

// Claims are a JSON object.
type Claims = map[string]any

type layout struct {
	issuer, authorize, token, userInfo, keys, revoke, logout string
	scopes                                                   []string
}

func (f Flavour) layout() layout {
	const realm, oauth = "/realms/acme/protocol/openid-connect", "/oauth2/v1"
	return map[Flavour]layout{
		Keycloak: {"/realms/acme", realm + "/auth", realm + "/token", realm + "/userinfo", realm + "/certs", realm + "/revoke", realm + "/logout",
			[]string{"openid", "email", "profile", "roles", "offline_access"}},
		Google: {"", "/o/oauth2/v2/auth", "/token", "/v1/userinfo", "/oauth2/v3/certs", "/revoke", "", []string{"openid", "email", "profile"}},
		Okta: {"", oauth + "/authorize", oauth + "/token", oauth + "/userinfo", oauth + "/keys", oauth + "/revoke", oauth + "/logout",
			[]string{"openid", "email", "profile", "groups", "offline_access"}},
	}[f]
}

// Faults make a server misbehave. The zero value has none.
type Faults struct {
	// Status, if set, answers every request, and UserInfoStatus those to UserInfo.
	Status, UserInfoStatus int
	// TokenError is an OAuth error with which the token endpoint answers, echoing the request.
	TokenError string
	// LoseReply handles token requests, but answers 504.
	LoseReply bool
	// WrongKey signs with a key that is not published.
	WrongKey bool
	// IDToken, UserInfo and Reply replace members of those, and nil removes one.
	IDToken, UserInfo, Reply Claims
	// OnToken is called before each token request is handled.
	OnToken func()
}

// A Server is one issuer. It is safe for concurrent use.
type Server struct {
	Issuer string

	t       testing.TB
	flavour Flavour
	layout  layout
	base    string
	now     func() time.Time

	mu                      sync.Mutex
	faults                  Faults
	users                   map[string]Claims
	codes, access, renewals map[string]grant
	issued                  []string
	refreshes               int
}

type grant struct {
	subject string
	request url.Values
}

func (g grant) has(scope string) bool {
	return slices.Contains(strings.Fields(g.request.Get("scope")), scope)
}

// Making RSA keys is slow, so all servers share a published one and a stray one.
var published, stray = sync.OnceValues(newKey), sync.OnceValues(newKey)

func newKey() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) }

// New starts a server that the end of the test stops.
func New(t testing.TB, flavour Flavour, now func() time.Time) *Server {
	t.Helper()
	key, err := published()
	require.NoError(t, err)
	s := &Server{
		t: t, flavour: flavour, layout: flavour.layout(), now: now,
		users: map[string]Claims{}, codes: map[string]grant{}, access: map[string]grant{}, renewals: map[string]grant{},
	}
	keys := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: crypto.PublicKey(&key.PublicKey), KeyID: "key", Algorithm: oidc.RS256}}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+s.layout.issuer+"/.well-known/openid-configuration", s.discovery)
	mux.HandleFunc("GET "+s.layout.keys, func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = "/keys"
		keys.ServeHTTP(w, r)
	})
	mux.HandleFunc("POST "+s.layout.token, s.token)
	mux.HandleFunc("GET "+s.layout.userInfo, s.userInfo)
	mux.HandleFunc("POST "+s.layout.revoke, s.revoke)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		hook := s.faults.OnToken
		s.mu.Unlock()
		if hook != nil && r.URL.Path == s.layout.token {
			hook()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.faults.Status != 0 {
			w.WriteHeader(s.faults.Status)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.base, s.Issuer = server.URL, server.URL+s.layout.issuer
	keys.SetIssuer(s.Issuer)
	return s
}

// SetUser adds or changes a user. With nil claims, the user has left.
func (s *Server) SetUser(subject string, claims Claims) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users[subject] = claims
}

// SetFaults replaces the server's faults.
func (s *Server) SetFaults(f Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = f
}

// Tokens returns every access and refresh token that was issued, how many refresh tokens still
// work, and how many refreshes were asked for.
func (s *Server) Tokens() (issued []string, live, refreshes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.issued), len(s.renewals), s.refreshes
}

// SignIn plays the user at the authorization URL, and returns where their browser is sent. A
// request that the provider would refuse fails the test.
func (s *Server) SignIn(authorizationURL, subject string) *url.URL {
	s.t.Helper()
	page, query, _ := strings.Cut(authorizationURL, "?")
	q, err := url.ParseQuery(query)
	require.NoError(s.t, err)
	require.Equal(s.t, []string{s.base + s.layout.authorize, "code", ClientID, "S256"},
		[]string{page, q.Get("response_type"), q.Get("client_id"), q.Get("code_challenge_method")})
	require.Len(s.t, q.Get("code_challenge"), 43)
	require.NotEmpty(s.t, q.Get("nonce"))
	require.Subset(s.t, s.layout.scopes, strings.Fields(q.Get("scope")))
	require.Contains(s.t, strings.Fields(q.Get("scope")), "openid")
	back, err := url.Parse(q.Get("redirect_uri"))
	require.NoError(s.t, err)

	s.mu.Lock()
	defer s.mu.Unlock()
	answer := url.Values{"code": {rand.Text()}, "state": {q.Get("state")}}
	if s.codes[answer.Get("code")] = (grant{subject, q}); s.flavour == Keycloak {
		answer.Set("iss", s.Issuer)
		answer.Set("session_state", rand.Text())
	}
	back.RawQuery = answer.Encode()
	return back
}

func (s *Server) discovery(w http.ResponseWriter, _ *http.Request) {
	l := s.layout
	document := Claims{
		"issuer": s.Issuer, "authorization_endpoint": s.base + l.authorize, "token_endpoint": s.base + l.token, "jwks_uri": s.base + l.keys,
		"userinfo_endpoint": s.base + l.userInfo, "revocation_endpoint": s.base + l.revoke, "scopes_supported": l.scopes,
		"id_token_signing_alg_values_supported": []string{oidc.RS256},
		"token_endpoint_auth_methods_supported": []string{"client_secret_post", "client_secret_basic"},
	}
	if l.logout != "" {
		document["end_session_endpoint"] = s.base + l.logout
	}
	reply(w, http.StatusOK, document)
}

func reply(w http.ResponseWriter, status int, body Claims) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}
