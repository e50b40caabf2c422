package api_test

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestBadBodies(t *testing.T) {
	s := start(t)
	const secret, path = "xoxp-do-not-echo", "/api/v1/users/me/services/connect"
	token := func(rest string) string {
		return `{"service_id":"slack","oauth_token":{"access_token":"` + secret + `"` + rest + `}}`
	}
	before := s.Do("GET", "/api/v1/audit/summary", s.Admin, nil).Body
	for _, c := range []struct {
		body   string
		status int
		cause  string
	}{
		{"", 400, "body is required"},
		{token(","), 400, "malformed JSON"},
		{token("") + "{}", 400, "after the JSON value"},
		{"access_token=" + secret, 400, "malformed JSON"},
		{token(",\"scope\":\"\xff\""), 400, "UTF-8"},
		{token(`,"access_token":"b"`), 400, "appears twice"},
		{token(`,"scope":` + strings.Repeat("[", 70) + strings.Repeat("]", 70)), 400, "64 levels"},
		{strings.Repeat("[", 1<<20), 400, "64 levels"},
		{token(`,"scope":"` + strings.Repeat("a", 1<<20) + `"`), 413, "1 MB"},
		{"null", 422, "expected object"},
		{`["` + secret + `"]`, 422, "expected object"},
		{`{"service_id":"slack","oauth_token":"` + secret + `"}`, 422, "oauth_token: expected object"},
		{`{"oauth_token":{"access_token":"` + secret + `"}}`, 422, "service_id"},
		{token(`,"scopes":"` + secret + `"`), 422, "oauth_token.scopes"},
		{token(`,"Scope":"` + secret + `"`), 422, "case matters"},
		{token(`,"expires_at":"` + secret + `"`), 422, "expires_at"},
	} {
		r := s.Do("POST", path, s.Admin, c.body).Want(c.status)
		assert.Contains(t, r.Get("detail"), c.cause)
		assert.NotContains(t, string(r.Body), secret)
		assert.Equal(t, "application/json", r.Header.Get("Content-Type"))
	}
	r := s.Do("POST", "/api/v1/auth/delegate", s.Admin, `{"agent_id":"a","permissions":[],"constraints":{"rate_limit":1e30}}`).Want(422)
	assert.Contains(t, r.Get("detail"), `"constraints.rate_limit" must be a whole number`)

	// A body of undeclared length is cut off as it is read.
	unsized, w := httptest.NewRequest(http.MethodPost, "/api/v1/auth/login", io.MultiReader(strings.NewReader(strings.Repeat(" ", 2<<20)))), httptest.NewRecorder()
	s.Engine.API().ServeHTTP(w, unsized)
	assert.Equal(t, http.StatusRequestEntityTooLarge, w.Code)
	assert.Equal(t, before, s.Do("GET", "/api/v1/audit/summary", s.Admin, nil).Body)

	t.Run("what people really send", func(t *testing.T) {
		s.Do("POST", path, s.Admin, "\uFEFF"+token("\r\n")+"\r\n", "Content-Type", "application/x-www-form-urlencoded").Want(200)
		s.Do("GET", "/api/v1/users/me", "", nil, "Authorization", "bearer  "+s.Admin, "Accept", "text/html").Want(200)
		for _, path := range []string{"/api/v1/agents", "/api/v1/agents/", "/v1/connections", "/v1/connections/"} {
			s.Do("GET", path, s.Admin, nil).Want(200)
		}
		for _, path := range []string{"/nowhere", "/api/v1/agent", "/api/v1//agents", "/api/v1/agents/../users"} {
			has(t, s.Do("GET", path, s.Admin, nil).Want(404), J{"detail": "Not Found"})
		}
		assert.Equal(t, []string{"GET", "POST"}, s.Do("PUT", "/api/v1/agents/", s.Admin, nil).Want(405).Header.Values("Allow"))
		s.NewAgent(s.Admin, "caf\u00e9?#%")
		s.Do("GET", "/api/v1/agents/caf%C3%A9%3F%23%25/", s.Admin, nil).Want(200)
	})
}

func TestNullMeansAbsent(t *testing.T) {
	s := start(t)
	a := s.NewAgent(s.Admin, "sdr")
	has(t, s.Do("PATCH", "/api/v1/agents/sdr", s.Admin, J{"name": nil, "status": nil, "owner": nil}).Want(200), J{"name": "sdr", "status": "active", "owner": harness.AdminEmail})
	nulls := J{"expires_in_hours": nil, "until_revoked": nil, "rate_limit": nil, "max_usage": 3, "require_approval": nil, "arguments": nil, "approve_unless": nil}
	has(t, s.Delegate(s.Admin, a, nulls, search), J{"expires_in": 28800, "constraints": J{"max_usage": 3}})
	token := s.Token(a, J{"delegation_id": nil, "on_behalf_of": nil})
	rules := J{"arguments": nil, "approve_unless": nil}
	has(t, s.Do("POST", "/api/v1/tasks/", token, J{
		"name": "n", "description": nil, "deadline_minutes": nil, "auto_revoke_on_complete": nil,
		"requested_permissions": []J{{"permission_urn": search, "max_usage": nil, "constraints": rules}},
	}).Want(201), J{"deadline": s.at(time.Hour), "auto_revoke_on_complete": true, "scoped_permissions.0.constraints": J{}})
	s.Do("PUT", "/v1/agents/sdr/tools", s.Admin, J{"tools": []J{{"tool_name": search, "policy": nil, "arguments": nil, "approve_unless": nil}}}).Want(200)

	// Whoever names a permission, or a period, meant to limit something.
	for _, constraints := range []J{
		{"arguments": J{search: nil}}, {"approve_unless": J{search: nil}}, {"require_approval": []any{nil}},
		{"arguments": J{search: J{"properties": J{"limit": J{"maximum": nil}}}}}, {"rate_period_seconds": 60, "rate_limit": nil},
	} {
		s.Do("POST", "/api/v1/auth/delegate", s.Admin, J{"agent_id": a.ID, "permissions": []string{search}, "constraints": constraints}).Want(422)
	}
	s.Do("POST", "/api/v1/auth/delegate", s.Admin, J{"agent_id": a.ID, "permissions": nil}).Want(422)
	s.Do("POST", "/api/v1/tasks/", token, J{"name": "n", "requested_permissions": nil}).Want(422)
	s.Do("PUT", "/v1/agents/sdr/tools", s.Admin, J{"tools": nil}).Want(422)
}

func TestBadTokens(t *testing.T) {
	s := start(t)
	_, agentToken := s.agentWith("sdr", search)
	published, err := base64.RawURLEncoding.DecodeString(s.Do("GET", "/.well-known/jwks.json", "", nil).Get("keys.0.x"))
	require.NoError(t, err)
	_, stranger := newKey(t)
	routes := map[string]string{"/api/v1/users/me": s.Admin, "/api/v1/tasks/": agentToken}
	for path, good := range routes {
		s.Do("GET", path, good, nil).Want(200)
		original, parts, err := jwt.NewParser().ParseUnverified(good, jwt.MapClaims{})
		require.NoError(t, err)
		resign := func(method jwt.SigningMethod, key any) string {
			token := jwt.NewWithClaims(method, original.Claims)
			token.Header["kid"] = original.Header["kid"]
			signed, err := token.SignedString(key)
			require.NoError(t, err)
			return signed
		}
		bad := []string{
			resign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType), resign(jwt.SigningMethodHS256, published), resign(jwt.SigningMethodEdDSA, stranger),
			good[:len(good)-4], strings.Repeat("a", 40<<10),
		}
		original.Claims.(jwt.MapClaims)["exp"] = 1 << 32
		longer, err := json.Marshal(original.Claims)
		require.NoError(t, err)
		for _, token := range append(bad, parts[0]+"."+base64.RawURLEncoding.EncodeToString(longer)+"."+parts[2]) {
			r := s.Do("GET", path, token, nil).Want(401)
			assert.Equal(t, `Bearer error="invalid_token"`, r.Header.Get("WWW-Authenticate"))
			assert.NotContains(t, string(r.Body), token[:20])
		}
		s.Do("GET", path, "", nil, "Authorization", "Basic "+good).Want(401)
	}
	assert.Contains(t, s.me(agentToken).Want(401).Get("detail"), "wrong kind")
	s.Engine.Clock.Advance(8 * time.Hour)
	for path, expired := range routes {
		assert.Contains(t, s.Do("GET", path, expired, nil).Want(401).Get("detail"), "expired")
	}
}

func TestAnUnsetOperatorTokenMatchesNothing(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(deeplinqtest.New(t, deeplinq.Config{}).API())
	defer server.Close()
	c := harness.Client{T: t, API: server.URL}
	for _, path := range []string{"/api/v1/signing-keys/rotate", "/api/v1/audit/events", "/api/v1/users/"} {
		c.Do("POST", path, "", nil).Want(401)
		c.Do("POST", path, "", nil, "Authorization", "Bearer ", internal, "").Want(401)
	}
}
