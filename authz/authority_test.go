package authz_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
)

const (
	read     authz.Permission = "notion:pages:read"
	external authz.Permission = "mcp:crm:search"
)

type perms = []authz.Permission

func hop(t testing.TB, g authz.Grant) *authz.Hop {
	t.Helper()
	h, err := authz.Compile(g)
	require.NoError(t, err)
	return h
}

func offering(p authz.Permission, offer authz.Offer) *authz.Offers {
	return authz.NewOffers(map[authz.Permission]authz.Offer{p: offer}, nil)
}

// threeHops returns a chain of depth 3, whose agents share the given number of policies.
func threeHops(t testing.TB, policies int) *authz.Authority {
	a := &authz.Authority{Offers: offering(read, authz.Offer{Effect: authz.Allow})}
	for i, agent := range []string{"a", "b", "c"} {
		rules := []authz.Rule{{Effect: authz.Allow, Resources: []string{"notion:pages"}, Actions: []string{"read"}}}
		for n := 3 + i; n < policies; n += 3 {
			// Half crowd the resources, and half the actions of the one that is asked about.
			resource := []string{fmt.Sprint("notion:r", n), "notion:pages"}[n%2]
			rules = append(rules, authz.Rule{Effect: authz.Deny, Resources: []string{resource}, Actions: []string{fmt.Sprint("a", n)}})
		}
		compiled, err := authz.CompileRules(agent, rules)
		require.NoError(t, err)
		a.Rules = append(a.Rules, compiled)
		a.Hops = append(a.Hops, hop(t, authz.Grant{ID: "del-" + agent, Agent: agent, Permissions: perms{read}}))
	}
	a.Root, a.Hops = a.Hops[0], a.Hops[1:]
	return a
}

func BenchmarkDecide(b *testing.B) {
	for _, policies := range []int{10, 1000, 100_000} {
		b.Run(fmt.Sprint(policies, "-policies"), func(b *testing.B) {
			a, ctx := threeHops(b, policies), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				if d, _ := a.Decide(ctx, authz.Request{Permission: read}, nil); !d.Allowed {
					b.Fatal(d)
				}
			}
		})
	}
}

func TestDecidingDoesNotAllocate(t *testing.T) {
	a, ctx := threeHops(t, 1000), t.Context()
	for p, want := range map[authz.Permission]authz.Reason{read: authz.Granted, "notion:pages:write": authz.NotDelegated} {
		var d authz.Decision
		assert.Zero(t, testing.AllocsPerRun(100, func() { d, _ = a.Decide(ctx, authz.Request{Permission: p}, nil) }))
		assert.Equal(t, want, d.Reason)
	}
}

func TestAPolicyCanOnlyTighten(t *testing.T) {
	decide := func(a *authz.Authority, p authz.Permission, effect authz.Effect, err error) authz.Decision {
		d, logged := a.Decide(t.Context(), authz.Request{Permission: p}, authz.PolicyFunc(func(context.Context, authz.Request) (authz.Verdict, error) {
			return authz.Verdict{Effect: effect}, err
		}))
		assert.Equal(t, err, logged)
		return d
	}
	a := threeHops(t, 3)
	for effect, want := range map[authz.Effect]authz.Reason{
		authz.Allow: authz.Granted, authz.RequireApproval: authz.ApprovalRequired, authz.Deny: authz.PolicyDenied, "": authz.PolicyDenied, "Allow": authz.PolicyDenied,
	} {
		assert.Equal(t, want, decide(a, read, effect, nil).Reason, effect)
		assert.Equal(t, authz.NotDelegated, decide(a, external, effect, nil).Reason)
	}
	failed := decide(a, read, authz.Allow, errors.New("password=hunter2"))
	assert.Equal(t, authz.Decision{Reason: authz.PolicyFailed, Permission: read}, failed)

	a.Offers = offering(read, authz.Offer{Effect: authz.RequireAdminApproval})
	for _, effect := range []authz.Effect{authz.Allow, authz.RequireApproval} {
		d := decide(a, read, effect, nil)
		assert.True(t, d.AdminOnly && !d.Allowed, effect)
	}
}

func TestExternalToolsRunUnattendedOnlyUnderAStandingGrant(t *testing.T) {
	onServer := func(binding string, auto int64) *authz.Hop {
		return hop(t, authz.Grant{Permissions: perms{external}, Bindings: map[authz.Permission]string{external: binding}, Auto: map[authz.Permission]int64{external: auto}})
	}
	revoked := onServer("s1", 2)
	revoked.Ended = authz.Revoked
	for name, c := range map[string]struct {
		authority authz.Authority
		want      authz.Reason
	}{
		"a delegation alone":        {authz.Authority{Root: onServer("s1", 0)}, authz.ApprovalRequired},
		"beside auto":               {authz.Authority{Root: onServer("s1", 0), Standing: onServer("s1", 2)}, authz.Granted},
		"auto on an old definition": {authz.Authority{Root: onServer("s1", 0), Standing: onServer("s1", 1)}, authz.ApprovalRequired},
		"auto on an old server":     {authz.Authority{Root: onServer("s1", 0), Standing: onServer("s0", 2)}, authz.ApprovalRequired},
		"auto that was revoked":     {authz.Authority{Root: onServer("s1", 0), Standing: revoked}, authz.ApprovalRequired},
		"a reused slug":             {authz.Authority{Root: onServer("s0", 0)}, authz.NotAvailable},
		"a child of the old server": {authz.Authority{Standing: onServer("s1", 2), UsesStanding: true, Hops: []*authz.Hop{onServer("s0", 0)}}, authz.NotAvailable},
	} {
		c.authority.Offers = offering(external, authz.Offer{Binding: "s1", Effect: authz.Allow, Revision: 3, TrustedFrom: 2})
		assert.Equal(t, c.want, c.authority.Permits(t.Context(), external).Reason, name)
	}
}

func TestAToolNamedStarDoesNotLiftAConstraint(t *testing.T) {
	g := authz.Grant{Permissions: perms{"mcp:crm:*", external}, Constraints: authz.Constraints{RequireApproval: perms{"mcp:crm:*"}}}
	for kind, want := range map[authz.Kind]authz.Reason{authz.KindDelegation: authz.ApprovalRequired, authz.KindStanding: authz.Granted} {
		g.Kind = kind
		a := authz.Authority{Root: hop(t, g), Offers: offering(external, authz.Offer{Effect: authz.Allow})}
		assert.Equal(t, want, a.Permits(t.Context(), external).Reason, kind)
	}
}

func TestBadConstraintsAreRefused(t *testing.T) {
	rule := func(p authz.Permission, schema string) map[authz.Permission]json.RawMessage {
		return map[authz.Permission]json.RawMessage{p: json.RawMessage(schema)}
	}
	heavy := authz.Constraints{Arguments: map[authz.Permission]json.RawMessage{}}
	granted := perms{read}
	for i := range 9 {
		granted = append(granted, authz.Permission(fmt.Sprint("x:y:", i)))
		heavy.Arguments[granted[i]] = json.RawMessage(`{"pattern":"(aaaaaaaaaaaa){1000}"}`)
	}
	for _, c := range []authz.Constraints{
		{ExpiresInHours: -1}, {ExpiresInHours: 1e300}, {ExpiresInHours: 1, UntilRevoked: true}, {RateLimit: -1}, {MaxUsage: -1},
		{RatePeriodSeconds: 60}, {RateLimit: 1, RatePeriodSeconds: 1 << 62}, {RequireApproval: perms{"notion:page:read"}},
		{Arguments: rule("slack:*", `{}`)}, {Arguments: rule(read, `null`)}, {ApproveUnless: rule(read, `{"max":1}`)}, heavy,
	} {
		_, err := authz.Compile(authz.Grant{Permissions: granted, Constraints: c})
		assert.ErrorIs(t, err, authz.ErrInvalid, "%+v", c)
	}
}

func TestARefusalSurvivesItsWireForm(t *testing.T) {
	refusal := &authz.Refusal{ApprovalID: "ap", URL: "https://example.com", Decision: authz.Decision{
		Reason: authz.RateLimited, Permission: read, Hop: 2, Grant: "g", Agent: "a", Rule: "r", Argument: "x", Detail: "d", RetryAfter: time.Minute, AdminOnly: true,
	}}
	assert.Equal(t, refusal, refusal.Explain().Refusal())
	assert.ErrorIs(t, refusal, authz.ErrRefused)
	assert.ErrorIs(t, refusal, authz.RateLimited)
}
