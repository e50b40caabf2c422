package ephemeral_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestAWorkloadVouchesWhileItsKeyLasts(t *testing.T) {
	type J = harness.J
	d := harness.Start(t, deeplinq.Config{TrustedIssuers: []attest.Issuer{{Platform: attest.Docker}}})
	const policies, credentials = "/api/v1/policies/attestation/", "/api/v1/vault/credentials/"
	policy := d.Do("POST", policies, d.Admin, J{"platform": "docker", "selector": "billing", "agent_name_to_bootstrap": "Billing", "key_lifetime_seconds": 600}).Want(200)
	bootstrap := func() ed25519.PrivateKey {
		token := d.Do("POST", policies+policy.Get("id")+"/join-tokens", d.Admin, nil).Want(201).Get("runtime_token")
		seed, err := base64.StdEncoding.DecodeString(d.Do("POST", "/api/v1/auth/bootstrap/docker", "", J{"runtime_token": token}).Want(200).Get("private_key_b64"))
		require.NoError(t, err)
		return ed25519.NewKeyFromSeed(seed)
	}
	vouch := func(key ed25519.PrivateKey, ttl int) harness.Reply {
		public := make([]byte, 32)
		rand.Read(public)
		return d.Do("POST", credentials, d.Admin, J{"agent_id": policy.Get("agent_id"), "ephemeral_public_key": public, "signature": ed25519.Sign(key, public), "ttl": ttl})
	}
	status := func(issued harness.Reply) string {
		return d.Do("GET", credentials+issued.Get("credential_id")+"/verify", "", nil).Want(200).Get("status")
	}

	key := bootstrap()
	short, long := vouch(key, 60).Want(201), vouch(key, 3600).Want(201)
	vouch(ed25519.NewKeyFromSeed(make([]byte, 32)), 60).Want(400)
	d.Engine.Clock.Advance(time.Minute)
	assert.Equal(t, []string{"expired", "active"}, []string{status(short), status(long)})
	d.Engine.Clock.Advance(9 * time.Minute)
	assert.Equal(t, "expired", status(long), "it ends with the key that signed")
	vouch(key, 60).Want(400)

	key = bootstrap()
	last := vouch(key, 60).Want(201)
	d.Do("DELETE", policies+policy.Get("id"), d.Admin, nil).Want(200)
	assert.Equal(t, "revoked", status(last))
	vouch(key, 60).Want(400)
}
