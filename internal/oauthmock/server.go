// Package oauthmock has fake authorization servers for tests: a standard OAuth 2.1 server, as
// MCP servers use, and the dialects of Notion, Slack, Google and GitHub. Each listens on
// loopback, refuses what the real one is documented to refuse, and consents at once.
package oauthmock

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Config adjusts a fake. The zero value is ready to use.
type Config struct {
	// Now is the clock. The default is time.Now.
	Now func() time.Time
	// Lifetime is that of access tokens. The default is an hour for the standard server and
	// Google. Slack and GitHub issue expiring tokens and refresh tokens only if it is set.
	Lifetime time.Duration
	// Grantable, if set, holds the only scopes that the user consents to. For Notion it holds
	// the integration's capabilities, by default read_content.
	Grantable []string
	// RedirectURI, if set, is the only one that the pre-registered client may use.
	RedirectURI string

	// Resource, if set, is the only one that the standard server issues tokens for.
	Resource string
	// AuthMethods are the standard server's client authentication methods; by default all three.
	AuthMethods []string
	// NoRegistration turns off the standard server's dynamic registration.
	NoRegistration bool
	// App makes the GitHub fake a GitHub App, whose tokens have no scopes.
	App bool
}

// A Server is a running fake. It stops when its test ends.
type Server struct {
	// URL is the server's origin, and the standard server's issuer.
	URL string
	// The endpoints on loopback. Those that a provider lacks are empty.
	AuthURL, TokenURL, RevokeURL, IntrospectURL string
	// ClientID and ClientSecret are the pre-registered client's.
	ClientID, ClientSecret string

	t      testing.TB
	cfg    Config
	mux    *http.ServeMux
	public []string // the real provider's URLs

	mu        sync.Mutex // held throughout each request
	account   string
	intercept func(http.ResponseWriter, *http.Request) bool
	counts    Counts
	clients   map[string]*client
	codes     map[string]*grant
	access    map[string]*token
	refresh   map[string]*token
	grants    []*grant
}

// Counts says how many requests of each kind have passed client authentication.
type Counts struct{ Registrations, Exchanges, Refreshes, Revocations int }

func start(t testing.TB, cfg Config) *Server {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	s := &Server{
		t: t, cfg: cfg, mux: http.NewServeMux(), account: "U1", ClientID: "client-id", ClientSecret: "client-s3cret+/",
		codes: map[string]*grant{}, access: map[string]*token{}, refresh: map[string]*token{},
	}
	known := &client{id: s.ClientID, secret: s.ClientSecret}
	if cfg.RedirectURI != "" {
		known.redirects = []string{cfg.RedirectURI}
	}
	s.clients = map[string]*client{known.id: known}
	listener := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(listener.Close)
	s.URL = listener.URL
	return s
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	intercept := s.intercept
	s.mu.Unlock()
	if intercept != nil && intercept(w, r) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mux.ServeHTTP(w, r)
}

// handle serves one endpoint, given by its real URL or its path, and returns its loopback URL.
func (s *Server) handle(method, address string, handler http.HandlerFunc) string {
	u, err := url.Parse(address)
	require.NoError(s.t, err)
	s.public = append(s.public, address)
	s.mux.HandleFunc(method+" "+u.Path, handler)
	return s.URL + u.Path
}

// RoundTrip sends a request for one of the real provider's URLs to the fake, and refuses any
// request that is not for the fake. Use the server as a client's Transport.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	origin := r.URL.Scheme + "://" + r.URL.Host
	if origin != s.URL && !slices.Contains(s.public, origin+r.URL.Path) {
		return nil, fmt.Errorf("oauthmock: %s%s is not an endpoint of this provider", origin, r.URL.Path)
	}
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host = "http", s.URL[len("http://"):]
	return http.DefaultTransport.RoundTrip(r)
}

// Consent plays the user who opens an authorization URL and agrees. It returns the callback
// that their browser is sent to, and fails the test if the request is refused.
func (s *Server) Consent(authorizationURL string) *url.URL {
	s.t.Helper()
	req, err := http.NewRequest(http.MethodGet, authorizationURL, nil)
	require.NoError(s.t, err)
	resp, err := s.RoundTrip(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	callback, err := resp.Location()
	require.NoError(s.t, err, "the authorization request was refused: %s", cmp.Or(resp.Header.Get(problemHeader), resp.Status))
	return callback
}

// SignIn names the account that consents from now on. At first it is "U1".
func (s *Server) SignIn(account string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.account = account
}

// Intercept has hook see each request first, to delay it or, by returning true, to answer in the
// server's place. Nil removes the hook.
func (s *Server) Intercept(hook func(http.ResponseWriter, *http.Request) (answered bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = hook
}

// Counts returns the totals so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Check reports whether an access token is live, and what it is good for.
func (s *Server) Check(accessToken string) (Grant, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.live(accessToken); t != nil {
		return t.grant.Grant, true
	}
	return Grant{}, false
}

// DropAccessTokens ends every access token early. Refresh tokens still work.
func (s *Server) DropAccessTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.access)
}

// RevokeAll ends every grant, as if each user had withdrawn their consent.
func (s *Server) RevokeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.grants {
		g.revoked = true
	}
}
