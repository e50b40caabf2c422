package client_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/issuermock"
)

func TestBootstrapFollowsAProjectedToken(t *testing.T) {
	t.Parallel()
	clock, ctx := deeplinqtest.NewClock(), t.Context()
	cluster := issuermock.Start(t, attest.Kubernetes, clock.Now)
	d := harness.Start(t, deeplinq.Config{Now: clock.Now, TrustedIssuers: []attest.Issuer{cluster.Trusted}})
	cfg, pod := client.Config{URL: d.API, Now: clock.Now}, client.Workload{Platform: "kubernetes", TokenFile: filepath.Join(t.TempDir(), "token")}
	project := func() { require.NoError(t, os.WriteFile(pod.TokenFile, []byte(cluster.Token(nil)+"\n"), 0o600)) }

	_, _, err := client.Bootstrap(ctx, cfg, client.Workload{Platform: "kubernetes"})
	require.ErrorContains(t, err, "TokenFile")
	_, _, err = client.Bootstrap(ctx, cfg, pod)
	require.ErrorIs(t, err, os.ErrNotExist)
	project()
	_, _, err = client.Bootstrap(ctx, cfg, pod)
	require.ErrorIs(t, err, authz.ErrForbidden)

	policy := harness.J{"platform": "kubernetes", "selector": "system:serviceaccount:prod:billing", "agent_name_to_bootstrap": "billing"}
	want := d.Do("POST", "/api/v1/policies/attestation/", d.Admin, policy).Want(200).Get("agent_id")
	c, agent, err := client.Bootstrap(ctx, cfg, pod)
	require.NoError(t, err)
	require.Equal(t, want, agent)
	works := func() {
		t.Helper()
		token, err := c.Token(ctx)
		require.NoError(t, err)
		d.Do("GET", "/api/v1/tasks/", token, nil).Want(200)
	}
	works()

	clock.Advance(2 * time.Hour)
	_, err = c.Token(ctx)
	require.ErrorContains(t, err, "it has expired")
	project()
	works()

	// Rotation ends a key that is not yet due.
	d.Do("POST", "/api/v1/vault/agents/"+agent+"/rotate-identity", d.Admin, harness.J{"new_public_key": client.GenerateKey().Public()}).Want(204)
	require.NoError(t, c.Renew(ctx))
	works()
}

func TestAJoinTokensKeyServesOutItsTime(t *testing.T) {
	t.Parallel()
	clock, ctx := deeplinqtest.NewClock(), t.Context()
	d := harness.Start(t, deeplinq.Config{Now: clock.Now, TrustedIssuers: []attest.Issuer{{Platform: attest.Docker}}})
	policy := d.Do("POST", "/api/v1/policies/attestation/", d.Admin, harness.J{"platform": "docker", "selector": "billing", "agent_name_to_bootstrap": "billing"})
	join := d.Do("POST", "/api/v1/policies/attestation/"+policy.Get("id")+"/join-tokens", d.Admin, nil).Want(201).Get("runtime_token")
	container := client.Workload{Platform: "docker", Token: func(context.Context) (string, error) { return join, nil }}
	c, _, err := client.Bootstrap(ctx, client.Config{URL: d.API, Now: clock.Now}, container)
	require.NoError(t, err)

	clock.Advance(23 * time.Hour)
	require.NoError(t, c.Renew(ctx))
	clock.Advance(time.Hour)
	require.ErrorContains(t, c.Renew(ctx), "already used")
}
