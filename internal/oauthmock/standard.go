package oauthmock

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

const authBasic, authPost, authNone = "client_secret_basic", "client_secret_post", "none"

// New starts a standard server, with metadata (RFC 8414), dynamic registration (RFC 7591) and
// revocation (RFC 7009). It requires PKCE and a resource, and sends iss. Its refresh tokens
// rotate, and reusing one revokes the grant.
func New(t testing.TB, cfg Config) *Server {
	if cfg.AuthMethods == nil {
		cfg.AuthMethods = []string{authNone, authBasic, authPost}
	}
	s := start(t, cfg)
	s.AuthURL = s.handle(http.MethodGet, "/authorize", s.standardAuthorize)
	s.TokenURL = s.handle(http.MethodPost, "/token", s.standardToken)
	s.RevokeURL = s.handle(http.MethodPost, "/revoke", s.standardRevoke)
	metadata := struct {
		Issuer           string   `json:"issuer"`
		Authorization    string   `json:"authorization_endpoint"`
		Token            string   `json:"token_endpoint"`
		Revocation       string   `json:"revocation_endpoint"`
		Registration     string   `json:"registration_endpoint,omitempty"`
		ResponseTypes    []string `json:"response_types_supported"`
		GrantTypes       []string `json:"grant_types_supported"`
		ChallengeMethods []string `json:"code_challenge_methods_supported"`
		AuthMethods      []string `json:"token_endpoint_auth_methods_supported"`
		SendsIssuer      bool     `json:"authorization_response_iss_parameter_supported"`
	}{
		s.URL, s.AuthURL, s.TokenURL, s.RevokeURL, "",
		[]string{"code"}, []string{"authorization_code", "refresh_token"}, []string{"S256"}, cfg.AuthMethods, true,
	}
	if !cfg.NoRegistration {
		metadata.Registration = s.handle(http.MethodPost, "/register", s.register)
	}
	s.handle(http.MethodGet, "/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, metadata)
	})
	return s
}

func (s *Server) register(w http.ResponseWriter, r *http.Request) {
	var m struct {
		ID         string   `json:"client_id"`
		Secret     string   `json:"client_secret,omitempty"`
		Redirects  []string `json:"redirect_uris"`
		AuthMethod string   `json:"token_endpoint_auth_method"`
	}
	err := json.UnmarshalRead(r.Body, &m)
	m.AuthMethod = cmp.Or(m.AuthMethod, authBasic)
	if err != nil || len(m.Redirects) == 0 || !slices.Contains(s.cfg.AuthMethods, m.AuthMethod) {
		answer(w, http.StatusBadRequest, failure{"invalid_client_metadata"})
		return
	}
	s.counts.Registrations++
	m.ID, m.Secret = s.addClient(m.Redirects, m.AuthMethod)
	answer(w, http.StatusCreated, m)
}

// Register adds a client to the standard server without a request.
func (s *Server) Register(redirectURI, authMethod string) (id, secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addClient([]string{redirectURI}, authMethod)
}

func (s *Server) addClient(redirects []string, method string) (id, secret string) {
	id = "client-" + rand.Text()
	if method != authNone {
		secret = rand.Text()
	}
	s.clients[id] = &client{id: id, secret: secret, method: method, redirects: redirects}
	return id, secret
}

func (s *Server) standardAuthorize(w http.ResponseWriter, r *http.Request) {
	q := r.URL.Query()
	s.consent(w, q, strings.Fields(q.Get("scope")), s.URL, cmp.Or(
		unless(q.Get("response_type") == "code", "response_type must be code"),
		unless(q.Get("code_challenge") != "", "PKCE is required"),
		unless(q.Get("resource") != "", "resource is required"),
		unless(s.cfg.Resource == "" || q.Get("resource") == s.cfg.Resource, "resource is unknown"),
	))
}

// authenticate returns the request's client, or answers and returns nil.
func (s *Server) authenticate(w http.ResponseWriter, r *http.Request, p url.Values) *client {
	id, secret, method := p.Get("client_id"), p.Get("client_secret"), authNone
	if user, password, basic := r.BasicAuth(); basic && secret == "" {
		id, _ = url.QueryUnescape(user)
		secret, _ = url.QueryUnescape(password)
		method = authBasic
	} else if basic {
		method = "" // two methods at once
	} else if secret != "" {
		method = authPost
	}
	c := s.clients[id]
	if c == nil || c.secret != secret || cmp.Or(c.method, method) != method || !slices.Contains(s.cfg.AuthMethods, method) {
		answer(w, http.StatusUnauthorized, failure{"invalid_client"})
		return nil
	}
	return c
}

func (s *Server) standardToken(w http.ResponseWriter, r *http.Request) {
	p := form(r)
	c := s.authenticate(w, r, p)
	if c == nil {
		return
	}
	switch g, _ := s.redeem(c.id, p, true); {
	case g == nil:
		answer(w, http.StatusBadRequest, failure{"invalid_grant"})
	case g.Resource != p.Get("resource"):
		answer(w, http.StatusBadRequest, failure{"invalid_target"})
	default:
		reply := s.issue(g, "access-", cmp.Or(s.cfg.Lifetime, time.Hour), true)
		reply.Scope = new(strings.Join(g.Scopes, " "))
		answer(w, http.StatusOK, reply)
	}
}

func (s *Server) standardRevoke(w http.ResponseWriter, r *http.Request) {
	p := form(r)
	c := s.authenticate(w, r, p)
	if c == nil {
		return
	}
	s.counts.Revocations++
	if t := cmp.Or(s.refresh[p.Get("token")], s.access[p.Get("token")]); t != nil && t.grant.ClientID == c.id {
		t.grant.revoked = true
	}
}
