package api_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestPastedTokens(t *testing.T) {
	s := start(t)
	pasted := J{"access_token": notionToken, "token_type": "bearer", "refresh_token": "optional", "scope": "read_pages search_content", "expires_at": "2099-01-01T00:00:00+00:00"}
	scopes := []string{"read_pages", "search_content"}
	r := s.Do("POST", "/api/v1/users/me/services/connect", s.Admin, J{"service_id": "notion", "oauth_token": pasted}).Want(200)
	has(t, r, J{"success": true, "connection.service_id": "notion", "connection.service_name": "Notion", "connection.scopes_granted": scopes, "connection.connected_at": s.at(0)})
	assert.Regexp(t, "^conn-", r.Get("connection.id"))
	assert.NotContains(t, string(r.Body), notionToken)
	assert.Contains(t, s.Do("POST", "/api/v1/users/me/services/connect", s.Admin, J{"service_id": "myspace", "oauth_token": pasted}).Want(400).Get("detail"), "myspace")

	s.Connect(s.Admin, "slack", "xoxp-1", "channels:read,chat:write")
	has(t, s.Do("GET", "/api/v1/users/me/available-permissions", s.Admin, nil).Want(200), J{
		"services.notion.connected": true, "services.notion.service_name": "Notion", "services.notion.scopes_granted": scopes,
		"services.notion.available_permissions": []string{read, search}, "total_services": 2, "total_permissions": 4,
		"all_permissions": []string{read, search, "slack:channels:list", "slack:messages:send"},
	})
	assert.Equal(t, []string{"notion", "slack"}, s.Do("GET", "/v1/connections", s.Admin, nil).Each("connections", "service_id"))

	_, token := s.agentWith("sdr", search)
	reveal := func(service, key string) harness.Reply {
		return s.Do("GET", "/api/v1/vault/tokens/"+service, token, nil, internal, key)
	}
	s.Do("GET", "/api/v1/vault/tokens/notion", token, nil).Want(403)
	reveal("notion", harness.APIToken).Want(403)
	reveal("slack", harness.InternalToken).Want(403)
	has(t, reveal("notion", harness.InternalToken).Want(200), J{
		"service_id": "notion", "user_id": harness.AdminEmail, "access_token": notionToken, "token_type": "bearer",
		"scopes_granted": scopes, "expires_at": "2099-01-01T00:00:00Z", "is_expired": false,
	})

	has(t, s.Do("DELETE", "/api/v1/users/me/services/notion", s.Admin, nil).Want(200), J{"success": true, "service_id": "notion", "message": "Service disconnected successfully"})
	s.Do("DELETE", "/api/v1/users/me/services/notion", s.Admin, nil).Want(404)
	reveal("notion", harness.InternalToken).Want(404)
	has(t, s.search(token), J{"error.code": -32001})
}

func TestOAuthFlow(t *testing.T) {
	s := start(t)
	doc := s.document()
	for _, browser := range [][]string{{"Sec-Fetch-Dest", "document"}, {"Accept", "text/html,*/*"}} {
		_, anothers := s.beginFlow(s.Admin, "")
		forwarded, _ := s.beginFlow(s.Admin, "")
		anothers, _, _ = strings.Cut(anothers, ";")
		s.Do("GET", forwarded, "", nil, append(browser, "Cookie", anothers)...).Want(403)
		s.Do("GET", forwarded, "", nil).Want(400)
	}
	assert.Zero(t, s.github.Counts().Exchanges)

	s.Do("GET", "/api/v1/oauth/github/authorize?post_connect_redirect=https://elsewhere.invalid/", s.Admin, nil).Want(400)
	sent := s.Do("GET", "/api/v1/oauth/github/authorize?redirect=true&scopes=repo&post_connect_redirect=/done", s.Admin, nil).Want(302)
	doc.check(t, "GET /api/v1/oauth/{service_id}/authorize", sent)
	cookie, err := http.ParseSetCookie(sent.Header.Get("Set-Cookie"))
	require.NoError(t, err)
	assert.True(t, cookie.HttpOnly && cookie.SameSite == http.SameSiteLaxMode)
	callback := s.github.Consent(sent.Header.Get("Location")).String()
	back := s.Do("GET", callback, "", nil, "Sec-Fetch-Dest", "document", "Cookie", cookie.Name+"="+cookie.Value).Want(302)
	doc.check(t, "GET /api/v1/oauth/{service_id}/callback", back)
	assert.Equal(t, s.API+"/done?scopes=repo&service_id=github&status=connected", back.Header.Get("Location"))
	assert.Contains(t, back.Header.Get("Set-Cookie"), "Max-Age=0")

	state := s.Do("GET", "/api/v1/oauth/github/authorize", s.Admin, nil).Get("state")
	assert.Contains(t, s.Do("GET", "/api/v1/oauth/github/callback?error=access_denied&state="+state, "", nil).Want(400).Get("detail"), "access_denied")
	callback, _ = s.beginFlow(s.Admin, "")
	has(t, s.Do("GET", callback, "", nil).Want(200), J{"success": true, "service_id": "github", "connected": true, "scopes_granted": []string{"public_repo"}})
	s.Do("GET", callback, "", nil).Want(400)

	assert.JSONEq(t, `{"refreshed":true,"expires_in":3600}`, string(s.Do("POST", "/api/v1/oauth/github/refresh", s.Admin, nil).Want(200).Body))
	const refresh = "/api/v1/vault/tokens/github/refresh"
	s.Do("POST", refresh, harness.InternalToken, nil).Want(422)
	kept := s.Do("POST", refresh, harness.InternalToken, J{"force": false}, "X-User-ID", "Admin@example.com").Want(200)
	has(t, kept, J{"service_id": "github", "user_id": harness.AdminEmail, "refreshed": false})
	forced := s.Do("POST", refresh, "", J{"force": true}, "X-User-ID", harness.AdminEmail, internal, harness.InternalToken).Want(200)
	has(t, forced, J{"refreshed": true})
	assert.NotEqual(t, kept.Get("access_token"), forced.Get("access_token"))
	_, live := s.github.Check(forced.Get("access_token"))
	assert.True(t, live)
}
