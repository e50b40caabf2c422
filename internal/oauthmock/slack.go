package oauthmock

import (
	"cmp"
	"net/http"
	"strings"
	"testing"
)

type slackReply struct {
	tokens
	OK         bool       `json:"ok"`
	Error      string     `json:"error,omitempty"`
	AuthedUser *slackUser `json:"authed_user,omitempty"`
}

type slackUser struct {
	tokens
	ID string `json:"id"`
}

// Slack starts a fake of Slack: user_scope with commas, errors with status 200, and the user's
// token under authed_user for a code but at the top level for a refresh.
func Slack(t testing.TB, cfg Config) *Server {
	s := start(t, cfg)
	s.AuthURL = s.handle(http.MethodGet, "https://slack.com/oauth/v2/authorize", func(w http.ResponseWriter, r *http.Request) {
		q := r.URL.Query()
		s.consent(w, q, strings.Split(q.Get("user_scope"), ","), "", cmp.Or(
			unless(q.Get("user_scope") != "" && !strings.Contains(q.Get("user_scope"), " "), "user_scope must list scopes with commas"),
			unless(q.Get("scope") == "", "the app has no bot"),
			unless(!q.Has("code_challenge"), "pkce_not_allowed"),
		))
	})
	s.TokenURL = s.handle(http.MethodPost, "https://slack.com/api/oauth.v2.access", func(w http.ResponseWriter, r *http.Request) {
		answer(w, http.StatusOK, s.slackToken(r))
	})
	s.RevokeURL = s.handle(http.MethodPost, "https://slack.com/api/auth.revoke", func(w http.ResponseWriter, r *http.Request) {
		reply := slackReply{Error: "invalid_auth"}
		if t := s.live(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); t != nil {
			s.counts.Revocations++
			s.revokeAccount(t)
			reply = slackReply{OK: true}
		}
		answer(w, http.StatusOK, reply)
	})
	return s
}

func (s *Server) slackToken(r *http.Request) slackReply {
	p := form(r)
	if !s.hasBasic(r) && !s.hasFields(p) {
		return slackReply{Error: "bad_client_secret"}
	}
	g, refreshing := s.redeem(s.ClientID, p, true)
	switch {
	case g == nil && refreshing:
		return slackReply{Error: "invalid_refresh_token"}
	case g == nil:
		return slackReply{Error: "invalid_code"}
	}
	issued := s.issue(g, "xoxp-", s.cfg.Lifetime, s.cfg.Lifetime > 0)
	issued.TokenType, issued.Scope = "user", new(strings.Join(g.Scopes, ","))
	if refreshing {
		return slackReply{OK: true, tokens: issued}
	}
	return slackReply{OK: true, AuthedUser: &slackUser{issued, g.Account}}
}
