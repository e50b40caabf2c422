package oauthmock

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// GitHub starts a fake of GitHub: a form reply unless JSON is asked for, errors with status 200,
// scopes requested with spaces and reported with commas, and a refresh that ends the old access
// token.
func GitHub(t testing.TB, cfg Config) *Server {
	s := start(t, cfg)
	const issuer = "https://github.com/login/oauth"
	s.AuthURL = s.handle(http.MethodGet, issuer+"/authorize", func(w http.ResponseWriter, r *http.Request) {
		q := r.URL.Query()
		s.consent(w, q, strings.Fields(q.Get("scope")), issuer, "")
	})
	s.TokenURL = s.handle(http.MethodPost, issuer+"/access_token", func(w http.ResponseWriter, r *http.Request) {
		reply, problem := s.githubToken(form(r))
		switch {
		case r.Header.Get("Accept") != "application/json":
			w.Header().Set("Content-Type", "application/x-www-form-urlencoded")
			_, _ = io.WriteString(w, url.Values{"access_token": {reply.AccessToken}, "error": {problem}}.Encode())
		case problem != "":
			answer(w, http.StatusOK, failure{problem})
		default:
			answer(w, http.StatusOK, reply)
		}
	})
	s.RevokeURL = s.handle(http.MethodDelete, "https://api.github.com/applications/"+s.ClientID+"/token", func(w http.ResponseWriter, r *http.Request) {
		t := s.live(object(r).Get("access_token"))
		if t == nil || !s.hasBasic(r) {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		s.counts.Revocations++
		t.grant.revoked = true
		w.WriteHeader(http.StatusNoContent)
	})
	return s
}

func (s *Server) githubToken(p url.Values) (reply tokens, problem string) {
	if !s.hasFields(p) {
		return reply, "incorrect_client_credentials"
	}
	g, refreshing := s.redeem(s.ClientID, p, true)
	switch {
	case g == nil && refreshing:
		return reply, "bad_refresh_token"
	case g == nil:
		return reply, "bad_verification_code"
	}
	maps.DeleteFunc(s.access, func(_ string, t *token) bool { return t.grant == g })
	prefix, scope := "gho_", strings.Join(g.Scopes, ",")
	if s.cfg.App {
		prefix, scope = "ghu_", ""
	}
	reply = s.issue(g, prefix, s.cfg.Lifetime, s.cfg.Lifetime > 0)
	reply.TokenType, reply.Scope = "bearer", &scope
	return reply, ""
}
