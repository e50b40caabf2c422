package oidcmock

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/assert"
	"golang.org/x/oauth2"
)

func authenticated(w http.ResponseWriter, r *http.Request) bool {
	id, secret, _ := r.BasicAuth()
	ok := id == ClientID && secret == url.QueryEscape(ClientSecret) && r.PostFormValue("client_secret") == ""
	if !ok {
		reply(w, http.StatusUnauthorized, Claims{"error": "invalid_client"})
	}
	return ok
}

func (s *Server) token(w http.ResponseWriter, r *http.Request) {
	if !authenticated(w, r) {
		return
	}
	if s.faults.TokenError != "" {
		reply(w, http.StatusBadRequest, Claims{"error": s.faults.TokenError, "error_description": r.PostForm.Encode()})
		return
	}
	var g grant
	var ok bool
	first, presented := r.PostFormValue("grant_type") == "authorization_code", r.PostFormValue("refresh_token")
	if first {
		g, ok = s.codes[r.PostFormValue("code")]
		delete(s.codes, r.PostFormValue("code"))
		ok = ok && g.request.Get("redirect_uri") == r.PostFormValue("redirect_uri") &&
			g.request.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier"))
	} else if r.PostFormValue("grant_type") == "refresh_token" {
		s.refreshes++
		g, ok = s.renewals[presented]
	}
	if !ok || s.users[g.subject] == nil {
		reply(w, http.StatusBadRequest, Claims{"error": "invalid_grant"})
		return
	}
	if s.flavour != Google {
		delete(s.renewals, presented) // the others rotate
	}
	if body := s.issue(g, first); s.faults.LoseReply {
		w.WriteHeader(http.StatusGatewayTimeout)
	} else {
		reply(w, http.StatusOK, patch(body, s.faults.Reply))
	}
}

func (s *Server) issue(g grant, first bool) Claims {
	id, access := s.claims(g), rand.Text()
	body := Claims{"token_type": "Bearer", "expires_in": 300, "scope": g.request.Get("scope")}
	var renewable bool
	switch s.flavour {
	case Keycloak:
		access = s.sign(g, Claims{"aud": "account", "typ": "Bearer", "realm_access": s.users[g.subject]["realm_access"]})
		if renewable, body["refresh_expires_in"] = true, 1800; g.has("offline_access") {
			body["refresh_expires_in"] = 0
		}
	case Google:
		renewable = first && g.request.Get("access_type") == "offline" && g.request.Get("prompt") == "consent"
	case Okta:
		// With an access token beside it, the ID token is a thin one.
		renewable, id = g.has("offline_access"), patch(id, Claims{"email_verified": nil, "groups": nil})
	}
	if id["aud"] = ClientID; first {
		id["nonce"] = g.request.Get("nonce")
	}
	body["id_token"], body["access_token"] = s.sign(g, id, s.faults.IDToken), access
	s.access[access], s.issued = g, append(s.issued, access)
	if renewable {
		renewal := rand.Text()
		body["refresh_token"], s.renewals[renewal], s.issued = renewal, g, append(s.issued, renewal)
	}
	return body
}

// claims returns what the grant may learn of its user.
func (s *Server) claims(g grant) Claims {
	claims := patch(s.users[g.subject], Claims{"sub": g.subject, "realm_access": nil})
	if s.flavour == Okta && !g.has("groups") {
		delete(claims, "groups")
	}
	return claims
}

func (s *Server) sign(g grant, layers ...Claims) string {
	key, now := published, s.now()
	if s.faults.WrongKey {
		key = stray
	}
	claims := Claims{"iss": s.Issuer, "sub": g.subject, "azp": ClientID, "jti": rand.Text(), "iat": now.Unix(), "exp": now.Add(5 * time.Minute).Unix()}
	for _, layer := range layers {
		claims = patch(claims, layer)
	}
	private, err := key()
	assert.NoError(s.t, err)
	text, err := json.Marshal(claims)
	assert.NoError(s.t, err)
	return oidctest.SignIDToken(private, "key", oidc.RS256, string(text))
}

func (s *Server) userInfo(w http.ResponseWriter, r *http.Request) {
	g, ok := s.access[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
	switch {
	case s.faults.UserInfoStatus != 0:
		reply(w, s.faults.UserInfoStatus, Claims{"error": r.Header.Get("Authorization")})
	case !ok || s.users[g.subject] == nil:
		reply(w, http.StatusUnauthorized, Claims{"error": "invalid_token"})
	default:
		reply(w, http.StatusOK, patch(s.claims(g), s.faults.UserInfo))
	}
}

func (s *Server) revoke(w http.ResponseWriter, r *http.Request) {
	if authenticated(w, r) {
		delete(s.renewals, r.PostFormValue("token"))
	}
}

func patch(claims, changes Claims) Claims {
	patched := maps.Clone(claims)
	maps.Copy(patched, changes)
	maps.DeleteFunc(patched, func(_ string, value any) bool { return value == nil })
	return patched
}
