package api_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestAgents(t *testing.T) {
	s := start(t)
	key, private := newKey(t)
	created := s.Do("POST", "/api/v1/agents/", s.Admin, J{"agent_id": "sdr-001", "name": "SDR", "description": "Sales", "public_key": key}).Want(201)
	has(t, created, J{"agent_id": "sdr-001", "name": "SDR", "description": "Sales", "publicKey": key, "status": "active", "created_at": s.at(0), "updated_at": s.at(0), "last_seen_at": nil})
	assert.Equal(t, created.Body, s.Do("GET", "/api/v1/agents/sdr-001", s.Admin, nil).Want(200).Body)

	other, _ := newKey(t)
	s.Do("POST", "/api/v1/agents/", s.Admin, J{"name": "Same key", "public_key": key}).Want(409)
	s.Do("POST", "/api/v1/agents/", s.Admin, J{"agent_id": "sdr-001", "name": "Same id", "public_key": other}).Want(409)
	s.Do("POST", "/api/v1/agents/", s.Admin, J{"name": "Short key", "public_key": key[:20]}).Want(422)
	generated := s.Do("POST", "/api/v1/agents/", s.Admin, J{"name": "No id", "public_key": other}).Want(201).Get("agent_id")
	has(t, s.Do("GET", "/api/v1/agents/?skip=1&limit=500", s.Admin, nil).Want(200), J{"total": 2, "agents.0.agent_id": generated, "agents.1": ""})
	for _, query := range []string{"limit=501", "limit=0", "skip=-1", "limit=ten"} {
		s.Do("GET", "/api/v1/agents/?"+query, s.Admin, nil).Want(422)
	}

	a := harness.Agent{ID: "sdr-001", Key: private}
	s.Delegate(s.Admin, a, nil, search)
	token := s.Token(a, nil)
	s.Engine.Clock.Advance(time.Minute)
	has(t, s.Do("PATCH", "/api/v1/agents/sdr-001", s.Admin, J{"name": "Updated"}).Want(200), J{"name": "Updated", "description": "Sales", "updated_at": s.at(0), "last_seen_at": s.at(-time.Minute)})
	s.Do("PATCH", "/api/v1/agents/sdr-001", s.Admin, J{"status": "paused"}).Want(422)
	has(t, s.Do("DELETE", "/api/v1/agents/sdr-001", s.Admin, nil).Want(200), J{"status": "inactive", "name": "Updated"})
	s.Do("POST", "/api/v1/auth/agent/challenge", "", J{"agent_id": a.ID}).Want(403)
	s.Do("PATCH", "/api/v1/agents/sdr-001", s.Admin, J{"status": "active"}).Want(200)
	s.search(token).Want(401)

	t.Run("rotating the key", func(t *testing.T) {
		token := s.Token(a, nil)
		key, private := newKey(t)
		s.Do("POST", "/api/v1/vault/agents/sdr-001/rotate-identity", s.Admin, J{"new_public_key": key}).Want(204)
		s.search(token).Want(401)
		s.Verify(a, nil).Want(401)
		a.Key = private
		has(t, claims(t, s.Token(a, nil)), J{"delegated_permissions": []string{search}})

		key, a.Key = newKey(t)
		s.Do("POST", "/api/v1/vault/agents/sdr-001/rotate-identity", harness.APIToken, J{"new_public_key": key}).Want(204)
		has(t, claims(t, s.Token(a, nil)), J{"delegated_permissions": []string{}})
	})
}

func TestChallengeAndVerify(t *testing.T) {
	s := start(t)
	a, other := s.NewAgent(s.Admin, "sdr"), s.NewAgent(s.Admin, "other")
	first := s.Delegate(s.Admin, a, nil, search, read).Get("delegation_id")
	newest := s.Delegate(s.Admin, a, nil, search).Get("delegation_id")
	challenge := func(id string) harness.Reply {
		return s.Do("POST", "/api/v1/auth/agent/challenge", "", J{"agent_id": id})
	}
	answer := func(by harness.Agent, nonce string, encoding *base64.Encoding) harness.Reply {
		signature := encoding.EncodeToString(ed25519.Sign(by.Key, []byte(nonce)))
		return s.Do("POST", "/api/v1/auth/agent/verify", "", J{"agent_id": by.ID, "challenge": nonce, "signature": signature})
	}

	challenge("nobody").Want(404)
	r := challenge(a.ID).Want(200)
	has(t, r, J{"expires_in": 300})
	nonce := r.Get("challenge")
	assert.Len(t, nonce, base64.RawURLEncoding.EncodedLen(32))
	answer(harness.Agent{ID: a.ID, Key: other.Key}, nonce, base64.URLEncoding).Want(401)
	answer(other, nonce, base64.URLEncoding).Want(401)
	r = answer(a, nonce, base64.URLEncoding).Want(200)
	has(t, r, J{"token_type": "Bearer", "expires_in": 28800})
	has(t, claims(t, r.Get("access_token")), J{
		"iss": "deeptrail-control", "aud": []string{"deeptrail-gateway", s.Gateway + "/mcp"}, "sub": a.ID, "owner": harness.AdminEmail,
		"session_id": r.Get("session_id"), "delegation_id": newest, "delegated_permissions": []string{search}, "exp": s.Engine.Clock.Now().Unix() + 28800,
	})
	answer(a, nonce, base64.URLEncoding).Want(401)

	has(t, claims(t, s.Token(a, J{"delegation_id": first})), J{"delegation_id": first, "delegated_permissions": []string{read, search}})
	s.Verify(other, J{"delegation_id": first}).Want(404)

	nonce = challenge(a.ID).Get("challenge")
	s.Engine.Clock.Advance(300 * time.Second)
	answer(a, nonce, base64.URLEncoding).Want(401)

	t.Run("in every base64", func(t *testing.T) {
		var seed byte
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawStdEncoding, base64.URLEncoding, base64.RawURLEncoding} {
			var key ed25519.PrivateKey
			var standard string
			for !strings.Contains(standard, "+") || !strings.Contains(standard, "/") {
				seed++
				key = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
				standard = base64.StdEncoding.EncodeToString(key[ed25519.SeedSize:])
			}
			r := s.Do("POST", "/api/v1/agents/", s.Admin, J{"name": "n", "public_key": encoding.EncodeToString(key[ed25519.SeedSize:]) + "\n"}).Want(201)
			has(t, r, J{"publicKey": standard})
			answer(harness.Agent{ID: r.Get("agent_id"), Key: key}, challenge(r.Get("agent_id")).Get("challenge"), encoding).Want(200)
		}
	})
}
