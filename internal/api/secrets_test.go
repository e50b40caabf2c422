package api_test

import (
	"context"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/vault"
)

// A wholeVault has one share, which is the value. The real split vault is tested with the server,
// since no test that an embedder's import reaches may link its module.
type wholeVault struct{ vault.Vault }

func unsplit(control, _ vault.Vault) vault.Vault { return wholeVault{control} }

func (v wholeVault) Share(ctx context.Context, key vault.Key, version string) ([]byte, string, error) {
	value, err := v.Get(ctx, key, version)
	return value, version, err
}

func TestSecretRoutes(t *testing.T) {
	s := start(t)
	const secret = "/api/v1/vault/secrets/openai-api-key"
	stored := s.Do("POST", "/api/v1/vault/store", harness.APIToken, J{"name": "openai-api-key", "value": "sk-1\n", "secret_metadata": J{"service": "openai"}}).Want(201)
	assert.JSONEq(t, `{"name":"openai-api-key","message":"Secret stored successfully"}`, string(stored.Body))
	s.Do("POST", "/api/v1/vault/store", s.Admin, J{"name": "plain", "value": "v", "secret_metadata": nil}).Want(201)

	list := s.Do("GET", "/api/v1/vault/secrets", harness.APIToken, nil).Want(200)
	assert.Equal(t, "2", list.Get("count"))
	assert.Equal(t, []string{`{"service":"openai"}`, "{}"}, list.Each("secrets", "metadata"))
	assert.NotContains(t, string(list.Body), "sk-1")
	assert.Equal(t, "sk-1\n", s.Do("GET", secret+"/value", harness.APIToken, nil).Want(200).Get("value"))
	s.Do("GET", "/api/v1/vault/secrets/notion/value", harness.APIToken, nil).Want(404)

	for _, bad := range []J{
		{"name": "a/b"}, {"name": ".."}, {"value": ""}, {"value": strings.Repeat("x", 64<<10+1)}, {"secret_metadata": []int{1}},
		{"secret_metadata": J{"target_base_url": "api.example.com"}}, {"secret_metadata": J{"header": "X-Key: y"}}, {"secret_metadata": J{"header": "host"}},
	} {
		request := J{"name": "openai-api-key", "value": "sk-2"}
		for name, value := range bad {
			request[name] = value
		}
		assert.NotContains(t, string(s.Do("POST", "/api/v1/vault/store", s.Admin, request).Want(422).Body), "sk-2")
	}
	assert.Equal(t, "sk-1\n", s.Do("GET", secret+"/value", s.Admin, nil).Get("value"))
	assert.Equal(t, "2", s.Do("GET", "/api/v1/audit/events?event_type=secret_revealed", s.Admin, nil).Get("total"))

	s.Do("DELETE", secret, harness.APIToken, nil).Want(200)
	s.Do("GET", secret+"/value", harness.APIToken, nil).Want(404)
	s.Do("DELETE", secret, harness.APIToken, nil).Want(404)
}

// credentialRequest vouches for a new X25519 key.
func credentialRequest(t testing.TB, a harness.Agent) J {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	require.NoError(t, err)
	public := key.PublicKey().Bytes()
	return J{"agent_id": a.ID, "scope": "notion:read", "ephemeral_public_key": public, "signature": ed25519.Sign(a.Key, public), "ttl": 600}
}

func TestEphemeralCredentials(t *testing.T) {
	s := start(t)
	const route = "/api/v1/vault/credentials"
	a := s.NewAgent(s.Admin, "worker")
	issue := func() string {
		return route + "/" + s.Do("POST", route, harness.APIToken, credentialRequest(t, a)).Want(201).Get("credential_id")
	}
	state := func(credential string) string {
		r := s.Do("GET", credential+"/verify", "", nil).Want(200)
		return r.Get("is_valid") + " " + r.Get("status")
	}

	request := credentialRequest(t, a)
	issued := s.Do("POST", route, harness.APIToken, request).Want(201)
	assert.Equal(t, s.Engine.Clock.Now().Add(10*time.Minute).Format(time.RFC3339), issued.Get("expires_at"))
	expiring := route + "/" + issued.Get("credential_id")
	checked := s.Do("GET", expiring+"/verify", "", nil).Want(200)
	assert.Equal(t, []string{"true", "active", "notion:read", "worker"}, []string{checked.Get("is_valid"), checked.Get("status"), checked.Get("scope"), checked.Get("agent_id")})
	s.Do("POST", route, harness.APIToken, request).Want(409)
	s.Do("GET", route+"/cred-unknown/verify", "", nil).Want(404)

	forged := credentialRequest(t, a)
	forged["signature"] = request["signature"]
	s.Do("POST", route, harness.APIToken, forged).Want(400)
	forged["ephemeral_public_key"] = "AAAA"
	s.Do("POST", route, harness.APIToken, forged).Want(422)

	revoked := issue()
	for range 2 {
		assert.Equal(t, "revoked", s.Do("POST", revoked+"/revoke", harness.APIToken, nil).Want(200).Get("status"))
	}
	assert.Equal(t, "false revoked", state(revoked))

	s.Engine.Clock.Advance(10 * time.Minute)
	assert.Equal(t, "false expired", state(expiring))
	s.Do("POST", route, harness.APIToken, request).Want(409)

	orphaned := issue()
	s.Do("DELETE", "/api/v1/agents/worker", s.Admin, nil).Want(200)
	s.Do("POST", route, harness.APIToken, credentialRequest(t, a)).Want(403)
	s.Do("PATCH", "/api/v1/agents/worker", s.Admin, J{"status": "active"}).Want(200)
	assert.Equal(t, "false revoked", state(orphaned))
}
