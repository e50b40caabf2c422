package attest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/issuermock"
)

func TestSelectors(t *testing.T) {
	t.Parallel()
	clock := deeplinqtest.NewClock()
	var trusted []attest.Issuer
	for platform := range issuermock.Selectors {
		trusted = append(trusted, issuermock.Start(t, platform, clock.Now).Trusted)
	}
	w := open(t, clock, trusted...)
	for platform, selector := range issuermock.Selectors {
		w.policy(platform, selector)
	}
	const same = "has this issuer and selector"
	for _, c := range [][3]string{
		{"kubernetes", " service_account = billing, namespace=prod\n", same},
		{"Kubernetes", "system:serviceaccount:prod:billing", same},
		{"aws", issuermock.Role, same},
		{"azure", "7D1F4A20-3C5B-4E69-B8A2-1F0E9D8C7B6A", same},
		{"gcp", "100200300400500600700", same},
		{"kubernetes", "", "one line"},
		{"kubernetes", "namespace=prod,service_account=a\nuid=1", "one line"},
		{"kubernetes", "namespace=prod", "valid service_account"},
		{"kubernetes", "namespace=prod,service_account=*", "no wildcards"},
		{"kubernetes", "namespace=prod,service_account=a,pod=b", `cannot match "pod"`},
		{"kubernetes", "namespace=prod,namespace=dev,service_account=a", "each name once"},
		{"kubernetes", "namespace=prod,service_account=a,uid=", "name=value"},
		{"aws", "111122223333", "name=value"},
		{"gcp", "email=billing@p.iam.gserviceaccount.com", "valid sub"},
		{"github", "repository_id=456,repository_owner_id=123", "one of ref"},
		{"github", "repository=acme/app,ref=refs/heads/main", `cannot match "repository"`},
		{"oidc", `sub="a`, "stray quote"},
		{"docker", "billing", "no trusted issuer"},
	} {
		fields := attest.PolicyFields{Platform: attest.Platform(c[0]), Selector: c[1], AgentName: "x"}
		assert.ErrorContains(t, errOf(w.Attestation().CreatePolicy(t.Context(), admin, fields)), c[2], c[1])
	}
	_, agents, err := w.Grants().Agents(t.Context(), admin, delegation.Page{})
	require.NoError(t, err)
	assert.Equal(t, len(issuermock.Selectors), agents, "a refused policy leaves no agent")
}

func TestAPolicyReachesOnlyItsOwnAgent(t *testing.T) {
	t.Parallel()
	w, issuer, p := start(t, attest.OIDC)
	require.NoError(t, w.Grants().EnsureAgent(t.Context(), admin.Org, "payroll"))
	update := func(f attest.PolicyFields) *attest.Policy {
		updated, err := w.Attestation().UpdatePolicy(t.Context(), admin, p.ID, f)
		require.NoError(t, err)
		return updated
	}
	w.grant(p.Agent)
	token := w.token(w.bootstrap(attest.OIDC, issuer.Token(nil))).Value

	assert.Equal(t, p.Agent, update(attest.PolicyFields{AgentName: "payroll", Selector: "billing", KeyLifetime: 60}).Agent)
	named := attest.Request{Platform: attest.OIDC, Token: issuer.Token(nil), Agent: "payroll"}
	assert.ErrorIs(t, errOf(w.Attestation().Bootstrap(t.Context(), named)), authz.ErrForbidden)
	assert.ErrorIs(t, errOf(w.Attestation().UpdatePolicy(t.Context(), admin, p.ID, attest.PolicyFields{KeyLifetime: 86401})), authz.ErrInvalid)
	w.Allow(token, "crm.read", nil)

	moved := update(attest.PolicyFields{Selector: "reports"})
	require.NotEqual(t, p.Agent, moved.Agent)
	_ = w.Deny(token, "crm.read", nil, authz.TokenEnded)
	assert.ErrorIs(t, w.try(attest.OIDC, issuer.Token(nil)), authz.ErrForbidden)
	key := w.bootstrap(attest.OIDC, issuer.Token(claims{"sub": "reports"}))
	assert.Empty(t, w.token(key).Permissions, "grants stay with the workload that they were made to")

	require.NoError(t, errOf(w.Attestation().DeletePolicy(t.Context(), admin, p.ID)))
	assert.ErrorIs(t, errOf(w.prove(key)), authz.ErrForbidden)
	assert.ErrorIs(t, w.try(attest.OIDC, issuer.Token(claims{"sub": "reports"})), authz.ErrForbidden)
}

func TestPoliciesAreForTheirOrganizationsAdmins(t *testing.T) {
	t.Parallel()
	clock, ctx := deeplinqtest.NewClock(), t.Context()
	issuer := issuermock.Start(t, attest.OIDC, clock.Now)
	theirs := issuer.Trusted
	theirs.Org, theirs.Audience = "other", issuermock.Audience+"/other"
	w := open(t, clock, issuer.Trusted, theirs, attest.Issuer{Platform: attest.Docker})
	s, p, outsider := w.Attestation(), w.policy(attest.Docker, "billing"), authz.Actor{Org: "other", Role: authz.Admin}

	for by, kind := range map[authz.Actor]error{deeplinq.User("ann@example.com"): authz.ErrForbidden, outsider: authz.ErrNotFound} {
		assert.ErrorIs(t, errOf(s.Policy(ctx, by, p.ID)), kind)
		assert.ErrorIs(t, errOf(s.UpdatePolicy(ctx, by, p.ID, attest.PolicyFields{})), kind)
		assert.ErrorIs(t, errOf(s.DeletePolicy(ctx, by, p.ID)), kind)
		assert.ErrorIs(t, errOf(s.IssueJoinToken(ctx, by, p.ID, 0)), kind)
		assert.Error(t, errOf(s.CreatePolicy(ctx, by, attest.PolicyFields{Platform: attest.Docker, Selector: "x", AgentName: "x"})))
		policies, _ := s.Policies(ctx, by, delegation.Page{})
		assert.Empty(t, policies)
	}

	claimed, err := s.CreatePolicy(ctx, outsider, attest.PolicyFields{Platform: attest.OIDC, Selector: "billing", AgentName: "x"})
	require.NoError(t, err)
	assert.ErrorIs(t, w.try(attest.OIDC, issuer.Token(nil)), authz.ErrForbidden)
	assert.Equal(t, claimed.Agent, w.bootstrap(attest.OIDC, issuer.Token(claims{"aud": theirs.Audience})).Agent)
	assert.ErrorIs(t, errOf(s.IssueJoinToken(ctx, outsider, claimed.ID, 0)), authz.ErrInvalid)
}
