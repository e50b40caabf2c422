package oauthmock

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// Notion starts a fake of Notion: JSON bodies, Basic authentication, a version header, no PKCE,
// no scope or expiry in the token reply, and rotating refresh tokens.
func Notion(t testing.TB, cfg Config) *Server {
	if cfg.Grantable == nil {
		cfg.Grantable = []string{"read_content"}
	}
	s := start(t, cfg)
	const base = "https://api.notion.com/v1/oauth/"
	s.AuthURL = s.handle(http.MethodGet, base+"authorize", func(w http.ResponseWriter, r *http.Request) {
		q := r.URL.Query()
		s.consent(w, q, cfg.Grantable, "", cmp.Or(
			unless(q.Get("response_type") == "code" && q.Get("owner") == "user", "response_type=code and owner=user are required"),
			unless(!q.Has("scope") && !q.Has("code_challenge"), "there are no scopes and no PKCE"),
		))
	})
	s.TokenURL = s.notionEndpoint(base+"token", func(p url.Values) (int, any) {
		g, _ := s.redeem(s.ClientID, p, true)
		if g == nil {
			return http.StatusBadRequest, failure{"invalid_grant"}
		}
		issued := s.issue(g, "ntn_", 0, true)
		return http.StatusOK, map[string]string{
			"access_token": issued.AccessToken, "refresh_token": issued.RefreshToken, "token_type": "bearer", "bot_id": "bot-" + g.Account,
		}
	})
	s.IntrospectURL = s.notionEndpoint(base+"introspect", func(p url.Values) (int, any) {
		var reply struct {
			Active bool   `json:"active"`
			Scope  string `json:"scope,omitempty"`
		}
		if t := s.live(p.Get("token")); t != nil {
			reply.Active, reply.Scope = true, strings.Join(t.grant.Scopes, " ")
		}
		return http.StatusOK, reply
	})
	s.RevokeURL = s.notionEndpoint(base+"revoke", func(p url.Values) (int, any) {
		s.counts.Revocations++
		if t := s.live(p.Get("token")); t != nil {
			s.revokeAccount(t)
		}
		return http.StatusOK, struct{}{}
	})
	return s
}

func (s *Server) notionEndpoint(address string, reply func(url.Values) (status int, body any)) string {
	return s.handle(http.MethodPost, address, func(w http.ResponseWriter, r *http.Request) {
		switch p := object(r); {
		case !s.hasBasic(r):
			answer(w, http.StatusUnauthorized, failure{"invalid_client"})
		case p == nil || r.Header.Get("Notion-Version") == "":
			answer(w, http.StatusBadRequest, failure{"invalid_request"})
		default:
			status, body := reply(p)
			answer(w, status, body)
		}
	})
}
