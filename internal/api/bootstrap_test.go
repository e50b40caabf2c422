package api_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/issuermock"
)

const attestationPolicies = "/api/v1/policies/attestation/"

func bootstrappedAgent(t *testing.T, reply harness.Reply, member string) harness.Agent {
	t.Helper()
	seed, err := base64.StdEncoding.DecodeString(reply.Want(200).Get(member))
	require.NoError(t, err)
	return harness.Agent{ID: reply.Get("agent_id"), Key: ed25519.NewKeyFromSeed(seed)}
}

func TestBootstrapRoutes(t *testing.T) {
	t.Parallel()
	cfg := deeplinq.Config{Now: time.Now}
	issuers := map[attest.Platform]*issuermock.Issuer{}
	for platform := range issuermock.Selectors {
		issuers[platform] = issuermock.Start(t, platform, time.Now)
		cfg.TrustedIssuers = append(cfg.TrustedIssuers, issuers[platform].Trusted)
	}
	d := harness.Start(t, cfg)
	d.Do("POST", "/api/v1/auth/bootstrap/docker", "", harness.J{"container_id": "abc123def456", "runtime_token": "x"}).Want(403)

	for platform, issuer := range issuers {
		path, member := "/api/v1/auth/bootstrap/"+string(platform), "token"
		if platform == attest.Kubernetes {
			member = "sat"
		}
		d.Do("POST", path, "", harness.J{member: issuer.Token(nil)}).Want(403)
		policy := harness.J{"platform": platform, "selector": issuermock.Selectors[platform], "agent_name_to_bootstrap": "billing"}
		id := d.Do("POST", attestationPolicies, d.Admin, policy).Want(200).Get("agent_id")
		d.Do("POST", path, "", harness.J{member: issuer.Token(harness.J{"aud": "another"})}).Want(401)
		d.Do("POST", path, "", harness.J{}).Want(422)

		reply := d.Do("POST", path, "", harness.J{member: issuer.Token(nil)})
		agent := bootstrappedAgent(t, reply, "private_key_b64")
		require.Equal(t, id, agent.ID)
		require.Equal(t, base64.StdEncoding.EncodeToString(agent.Key[ed25519.SeedSize:]), reply.Get("public_key_b64"))
		d.Token(agent, nil)

		agent = bootstrappedAgent(t, d.Do("POST", "/api/v1/bootstrap/attest", "", harness.J{"platform": platform, "token": issuer.Token(nil)}), "private_key")
		require.Equal(t, id, agent.ID)
		d.Token(agent, nil)

		public, private, err := ed25519.GenerateKey(nil)
		require.NoError(t, err)
		reply = d.Do("POST", path, "", harness.J{member: issuer.Token(nil), "public_key": []byte(public), "agent_id": id}).Want(200)
		require.NotContains(t, string(reply.Body), "private")
		d.Token(harness.Agent{ID: id, Key: private}, nil)
	}
	d.Do("POST", "/api/v1/bootstrap/attest", "", harness.J{"platform": "mainframe", "token": "x"}).Want(422)
}

func TestAttestationPolicyRoutes(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, deeplinq.Config{TrustedIssuers: []attest.Issuer{{Platform: attest.Docker}}})
	fields := harness.J{"platform": "docker", "selector": "billing", "agent_name_to_bootstrap": "Billing"}
	created := d.Do("POST", attestationPolicies, d.Admin, fields).Want(200)
	path := attestationPolicies + created.Get("id")
	d.Do("POST", attestationPolicies, d.Admin, fields).Want(409)
	require.JSONEq(t, string(created.Body), string(d.Do("GET", path, d.Admin, nil).Want(200).Body))
	require.Equal(t, []string{"billing"}, d.Do("GET", attestationPolicies, d.Admin, nil).Want(200).Each("", "selector"))
	d.Do("PUT", path, d.Admin, harness.J{"agent_name_to_bootstrap": "Invoices"}).Want(200)
	require.Equal(t, "Invoices", d.Do("GET", "/api/v1/agents/"+created.Get("agent_id"), d.Admin, nil).Want(200).Get("name"))

	d.Do("POST", path+"/join-tokens", d.Admin, harness.J{"expires_in": 3601}).Want(422)
	join := harness.J{"container_id": "abc123def456", "runtime_token": d.Do("POST", path+"/join-tokens", d.Admin, nil).Want(201).Get("runtime_token")}
	agent := bootstrappedAgent(t, d.Do("POST", "/api/v1/auth/bootstrap/docker", "", join), "private_key_b64")
	d.Do("POST", "/api/v1/auth/bootstrap/docker", "", join).Want(401)
	token := d.Token(agent, nil)

	d.Do("DELETE", path, d.Admin, nil).Want(200)
	d.Do("GET", path, d.Admin, nil).Want(404)
	d.Do("GET", "/api/v1/tasks/", token, nil).Want(401)
}

// workloadIssuers returns what the route walk trusts: every platform, and Docker in its second
// organization too.
func workloadIssuers(t *testing.T, now func() time.Time) (mocks []*issuermock.Issuer, trusted []attest.Issuer) {
	trusted = []attest.Issuer{{Platform: attest.Docker}, {Platform: attest.Docker, Org: "second"}}
	for platform := range issuermock.Selectors {
		mock := issuermock.Start(t, platform, now)
		mocks, trusted = append(mocks, mock), append(trusted, mock.Trusted)
	}
	return mocks, trusted
}
