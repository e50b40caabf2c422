package api_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"slices"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func (s site) login(email, password string) harness.Reply {
	return s.Do("POST", "/api/v1/auth/login", "", J{"email": email, "password": password})
}

func (s site) me(token string) harness.Reply { return s.Do("GET", "/api/v1/users/me", token, nil) }

func TestHealth(t *testing.T) {
	s := start(t)
	has(t, s.Do("GET", "/health", "", nil).Want(200), J{"service": "Deeplinq Control Plane", "version": deeplinq.Version, "status": "ok", "dependencies": J{"database": "connected"}})
	has(t, s.Do("GET", s.Gateway+"/health/", "", nil).Want(200), J{"service": "Deeplinq Gateway", "status": "ok", "dependencies": J{"control_plane": "connected"}})
	has(t, s.Do("GET", s.Gateway+"/ready", "", nil).Want(200), J{"status": "ready"})
	s.Do("GET", s.Gateway+"/api/v1/agents/", s.Admin, nil).Want(404)

	doc := s.document()
	require.NoError(t, s.Engine.Close())
	require.Eventually(t, func() bool { return s.Do("GET", "/ready", "", nil).Status == 503 }, time.Minute, 10*time.Millisecond)
	doc.check(t, "GET /ready", s.Do("GET", "/ready", "", nil))
	has(t, s.Do("GET", s.Gateway+"/ready", "", nil).Want(503), J{"status": "not_ready"})
	has(t, s.Do("GET", "/health", "", nil).Want(200), J{"status": "degraded", "dependencies.database": "disconnected"})
}

func TestLoginAndItsThrottle(t *testing.T) {
	s := start(t)
	r := s.login(" Admin@Example.COM ", harness.Password).Want(200)
	has(t, r, J{"user.email": harness.AdminEmail, "user.id": harness.AdminEmail, "user.organization_id": "default", "expires_in": 28800})
	assert.Equal(t, "no-store", r.Header.Get("Cache-Control"))
	c, now := claims(t, r.Get("token")), s.Engine.Clock.Now().Unix()
	has(t, c, J{"sub": harness.AdminEmail, "organization_id": "default", "idp": "password", "iat": now, "exp": now + 28800})
	assert.Regexp(t, "^usess-", c.Get("session_id"))

	unknown := s.login("nobody@example.com", "wrong password").Want(401)
	for range 10 {
		assert.Equal(t, unknown.Body, s.login(harness.AdminEmail, "wrong password").Want(401).Body)
	}
	assert.Equal(t, "900", s.login(harness.AdminEmail, harness.Password).Want(429).Header.Get("Retry-After"))
	failures := s.Do("GET", "/api/v1/audit/events?event_type=user_login_failed", s.Admin, nil)
	has(t, failures, J{"total": 10, "events.0.success": false})
	assert.NotContains(t, string(failures.Body), "wrong password")

	s.Restart()
	s.login(harness.AdminEmail, harness.Password).Want(429)
	s.Engine.Clock.Advance(15 * time.Minute)
	s.login(harness.AdminEmail, harness.Password).Want(200)
}

func TestOrganizations(t *testing.T) {
	s := start(t)
	create := func(id, email string) harness.Reply {
		return s.Do("POST", "/api/v1/organizations/", harness.APIToken, J{"id": id, "name": "Acme", "admin": J{"email": email, "password": harness.Password}})
	}
	has(t, create("acme-org", sarah).Want(201), J{"id": "acme-org", "name": "Acme"})
	has(t, s.me(s.Login(sarah)), J{"organization_id": "acme-org", "role": "admin"})
	create("acme-org", "other@example.com").Want(409)
	create("Acme Org", "other@example.com").Want(422)
	create("half-made", sarah).Want(409)
	s.Do("GET", "/api/v1/users/", harness.APIToken, nil, "X-Organization-ID", "half-made").Want(404)
	assert.Equal(t, []string{sarah}, s.Do("GET", "/api/v1/users/", harness.APIToken, nil, "X-Organization-ID", "acme-org").Each("users", "email"))
}

func TestUsers(t *testing.T) {
	s := start(t)
	has(t, s.Do("POST", "/api/v1/users/", s.Admin, J{"email": "Sarah@Example.com", "password": harness.Password}).Want(201), J{"email": sarah, "role": "member", "status": "active"})
	s.Do("POST", "/api/v1/users/", s.Admin, J{"email": sarah, "password": harness.Password}).Want(409)
	for _, bad := range []J{{"email": "Sam <sam@example.com>", "password": harness.Password}, {"email": "sam@example.com", "password": "short"}, {"email": "sam@example.com", "password": harness.Password, "role": "operator"}} {
		s.Do("POST", "/api/v1/users/", s.Admin, bad).Want(422)
	}
	has(t, s.Do("GET", "/api/v1/users/?skip=1&limit=1", s.Admin, nil), J{"total": 2, "users.0.id": sarah, "users.1": ""})

	token := s.Login(sarah)
	patch := func(change J) { s.Do("PATCH", "/api/v1/users/"+sarah, s.Admin, change).Want(200) }
	patch(J{"role": "admin"})
	s.Do("GET", "/api/v1/users/", token, nil).Want(200)
	s.Do("PATCH", "/api/v1/users/"+sarah, token, J{"password": "set by a stolen token"}).Want(403)
	patch(J{"role": "member"})
	s.Do("GET", "/api/v1/users/", token, nil).Want(403)

	s.Connect(token, "notion", notionToken, "read_pages")
	a := s.NewAgent(token, "hers")
	s.Delegate(token, a, nil, search)
	agentToken := s.Token(a, nil)
	patch(J{"status": "disabled"})
	s.login(sarah, harness.Password).Want(401)
	patch(J{"status": "active"})
	s.me(token).Want(401)
	s.search(agentToken).Want(401)

	token = s.Login(sarah)
	s.Do("POST", "/api/v1/users/me/password", token, J{"current_password": "not this one", "new_password": "a new password"}).Want(403)
	s.Do("POST", "/api/v1/users/me/password", token, J{"current_password": harness.Password, "new_password": "caf\u00e9 au lait"}).Want(204)
	s.me(token).Want(401)
	s.login(sarah, harness.Password).Want(401)
	s.login(sarah, "cafe\u0301 au lait").Want(200)
}

func TestPublishedKeysVerifyTokensAndRotate(t *testing.T) {
	s := start(t)
	verify := func(token, audience string) error {
		set := s.Do("GET", "/.well-known/jwks.json", "", nil).Want(200)
		has(t, set, J{"keys.0.kty": "OKP", "keys.0.crv": "Ed25519", "keys.0.d": ""})
		_, err := jwt.Parse(token, func(token *jwt.Token) (any, error) {
			i := slices.Index(set.Each("keys", "kid"), token.Header["kid"].(string))
			if i < 0 {
				return nil, jwt.ErrInvalidKey
			}
			key, err := base64.RawURLEncoding.DecodeString(set.Each("keys", "x")[i])
			return ed25519.PublicKey(key), err
		}, jwt.WithValidMethods([]string{"EdDSA"}), jwt.WithIssuer("deeptrail-control"), jwt.WithAudience(audience), jwt.WithTimeFunc(s.Engine.Clock.Now))
		return err
	}
	a, token := s.agentWith("sdr", search)
	require.NoError(t, verify(s.Admin, "deeptrail-control"))
	require.NoError(t, verify(token, "deeptrail-gateway"))
	require.NoError(t, verify(token, s.Gateway+"/mcp"))

	s.Do("POST", "/api/v1/signing-keys/rotate", harness.APIToken, J{"grace_seconds": 60}).Want(200)
	newer := s.Token(a, nil)
	require.NoError(t, verify(token, "deeptrail-gateway"))
	s.me(s.Admin).Want(200)
	s.Engine.Clock.Advance(time.Minute)
	require.ErrorIs(t, verify(token, "deeptrail-gateway"), jwt.ErrInvalidKey)
	s.me(s.Admin).Want(401)
	s.search(token).Want(401)
	s.search(newer).Want(200)

	kid := s.Do("POST", "/api/v1/signing-keys/rotate", harness.APIToken, nil).Want(200).Get("kid")
	assert.Equal(t, []string{kid}, s.Do("GET", "/.well-known/jwks.json", "", nil).Each("keys", "kid"))
	s.search(newer).Want(401)
}
