package oauthmock

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// Google starts a fake of Google: scopes are URLs, a refresh token comes only with offline
// access and a consent screen and is never repeated, and revoking one token ends all the grants
// of its account.
func Google(t testing.TB, cfg Config) *Server {
	s := start(t, cfg)
	s.AuthURL = s.handle(http.MethodGet, "https://accounts.google.com/o/oauth2/v2/auth", func(w http.ResponseWriter, r *http.Request) {
		q := r.URL.Query()
		scopes := strings.Fields(q.Get("scope"))
		unknown := func(scope string) bool {
			return !strings.HasPrefix(scope, "https://") && !slices.Contains([]string{"openid", "email", "profile"}, scope)
		}
		s.consent(w, q, scopes, "https://accounts.google.com", cmp.Or(
			unless(q.Get("response_type") == "code", "response_type must be code"),
			unless(len(scopes) > 0 && !slices.ContainsFunc(scopes, unknown), "invalid_scope"),
		))
	})
	s.TokenURL = s.handle(http.MethodPost, "https://oauth2.googleapis.com/token", func(w http.ResponseWriter, r *http.Request) {
		p := form(r)
		if !s.hasFields(p) {
			answer(w, http.StatusUnauthorized, failure{"invalid_client"})
			return
		}
		g, refreshing := s.redeem(s.ClientID, p, false)
		if g == nil {
			answer(w, http.StatusBadRequest, failure{"invalid_grant"})
			return
		}
		reply := s.issue(g, "ya29.", cmp.Or(cfg.Lifetime, time.Hour), g.offline && !refreshing)
		reply.Scope = new(strings.Join(g.Scopes, " "))
		answer(w, http.StatusOK, reply)
	})
	s.RevokeURL = s.handle(http.MethodPost, "https://oauth2.googleapis.com/revoke", func(w http.ResponseWriter, r *http.Request) {
		value := form(r).Get("token")
		t := cmp.Or(s.refresh[value], s.live(value))
		if t == nil {
			answer(w, http.StatusBadRequest, failure{"invalid_token"})
			return
		}
		s.counts.Revocations++
		s.revokeAccount(t)
	})
	return s
}
