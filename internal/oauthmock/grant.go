package oauthmock

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const problemHeader = "Oauthmock-Problem"

// A Grant is what a user consented to.
type Grant struct {
	Account, ClientID, Resource string
	Scopes                      []string
}

type grant struct {
	Grant
	redirect, challenge string
	offline, revoked    bool
}

type client struct {
	id, secret string
	method     string   // empty allows any that the server does
	redirects  []string // nil allows any
}

type token struct {
	grant   *grant
	expires time.Time
	spent   bool
}

// tokens is the standard reply of a token endpoint.
type tokens struct {
	AccessToken  string  `json:"access_token,omitempty"`
	TokenType    string  `json:"token_type,omitempty"`
	RefreshToken string  `json:"refresh_token,omitempty"`
	ExpiresIn    int     `json:"expires_in,omitzero"`
	Scope        *string `json:"scope,omitzero"`
}

// consent answers an authorization request, unless the dialect found a problem with it.
func (s *Server) consent(w http.ResponseWriter, q url.Values, scopes []string, issuer, problem string) {
	c, redirect := s.clients[q.Get("client_id")], q.Get("redirect_uri")
	callback, err := url.Parse(redirect)
	switch {
	case c == nil:
		problem = "unknown client_id"
	case err != nil || !callback.IsAbs() || c.redirects != nil && !slices.Contains(c.redirects, redirect):
		problem = "redirect_uri is not registered"
	case q.Has("code_challenge") && q.Get("code_challenge_method") != "S256":
		problem = "code_challenge_method must be S256"
	}
	if problem != "" {
		w.Header().Set(problemHeader, problem)
		http.Error(w, problem, http.StatusBadRequest)
		return
	}
	if s.cfg.Grantable != nil {
		scopes = slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool { return !slices.Contains(s.cfg.Grantable, scope) })
	}
	g := &grant{
		Grant:    Grant{Account: s.account, ClientID: c.id, Resource: q.Get("resource"), Scopes: scopes},
		redirect: redirect, challenge: q.Get("code_challenge"),
		offline: q.Get("access_type") == "offline" && q.Get("prompt") == "consent",
	}
	code := rand.Text()
	s.codes[code], s.grants = g, append(s.grants, g)

	reply := callback.Query()
	reply.Set("code", code)
	reply.Set("state", q.Get("state"))
	if issuer != "" {
		reply.Set("iss", issuer)
	}
	callback.RawQuery = reply.Encode()
	w.Header().Set("Location", callback.String())
	w.WriteHeader(http.StatusFound)
}

// redeem spends a token request's code or refresh token, and returns its grant if it is good.
// A refresh token that rotates works once, and a second use revokes the whole grant.
func (s *Server) redeem(clientID string, p url.Values, rotate bool) (g *grant, refreshing bool) {
	switch refreshing = p.Get("grant_type") == "refresh_token"; {
	case refreshing:
		s.counts.Refreshes++
		if t := s.refresh[p.Get("refresh_token")]; t != nil {
			g = t.grant
			g.revoked = g.revoked || t.spent
			t.spent = rotate
		}
	case p.Get("grant_type") == "authorization_code":
		s.counts.Exchanges++
		g = s.codes[p.Get("code")]
		delete(s.codes, p.Get("code"))
		if g != nil && (g.redirect != p.Get("redirect_uri") || !g.verifies(p.Get("code_verifier"))) {
			g = nil
		}
	}
	if g == nil || g.revoked || g.ClientID != clientID {
		return nil, refreshing
	}
	return g, refreshing
}

func (g *grant) verifies(verifier string) bool {
	if g.challenge == "" {
		return verifier == ""
	}
	sum := sha256.Sum256([]byte(verifier))
	return len(verifier) >= 43 && len(verifier) <= 128 && base64.RawURLEncoding.EncodeToString(sum[:]) == g.challenge
}

// issue makes an access token, which lasts for ever if lifetime is 0, and perhaps a refresh token.
func (s *Server) issue(g *grant, prefix string, lifetime time.Duration, refreshable bool) tokens {
	reply := tokens{AccessToken: prefix + rand.Text(), TokenType: "Bearer", ExpiresIn: int(lifetime.Seconds())}
	t := &token{grant: g}
	if lifetime > 0 {
		t.expires = s.cfg.Now().Add(lifetime)
	}
	s.access[reply.AccessToken] = t
	if refreshable {
		reply.RefreshToken = "refresh-" + rand.Text()
		s.refresh[reply.RefreshToken] = &token{grant: g}
	}
	return reply
}

func (s *Server) live(accessToken string) *token {
	t := s.access[accessToken]
	if t == nil || t.grant.revoked || !t.expires.IsZero() && !s.cfg.Now().Before(t.expires) {
		return nil
	}
	return t
}

// revokeAccount ends every grant that the account behind t has given to the same client.
func (s *Server) revokeAccount(t *token) {
	for _, g := range s.grants {
		g.revoked = g.revoked || g.Account == t.grant.Account && g.ClientID == t.grant.ClientID
	}
}
