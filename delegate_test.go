package deeplinq_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
)

func whoami(ctx context.Context, _ struct{}) (string, error) {
	p := deeplinq.Caller(ctx)
	return p.Org + "/" + p.User + "/" + p.Agent, nil
}

func crm() []deeplinq.FuncTool {
	return []deeplinq.FuncTool{deeplinq.Func("crm.read", "", whoami).ReadOnly(), deeplinq.Func("crm.write", "", whoami)}
}

func sarahTo(agent string, permissions ...deeplinq.Permission) deeplinq.Grant {
	return deeplinq.Grant{User: "sarah", Agent: agent, Permissions: permissions}
}

func to(agent string, permissions ...deeplinq.Permission) deeplinq.Grant {
	return deeplinq.Grant{Agent: agent, Permissions: permissions}
}

func TestDelegateNamesMistakes(t *testing.T) {
	dl := deeplinqtest.New(t, deeplinq.Config{Tools: crm()})
	limited := func(c deeplinq.Constraints) deeplinq.Grant {
		g := sarahTo("bot", "crm.read")
		g.Constraints = c
		return g
	}
	for cause, g := range map[string]deeplinq.Grant{
		"needs a User":        to("bot", "crm.read"),
		"permissions":         sarahTo("bot"),
		`"crm.raed"`:          sarahTo("bot", "crm.raed"),
		"agent":               sarahTo("my bot", "crm.read"),
		"not among":           limited(deeplinq.Constraints{RequireApproval: []deeplinq.Permission{"crm.write"}}),
		"cannot be evaluated": limited(deeplinq.Constraints{Arguments: deeplinq.Schemas{"crm.read": []byte(`{`)}}),
		"Two argument rules":  limited(deeplinq.Constraints{Arguments: deeplinq.Schemas{"crm.read": []byte(`{}`), "crm__read": []byte(`{}`)}}),
	} {
		token, err := dl.Delegate(t.Context(), g)
		assert.ErrorIs(t, err, authz.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
		assert.Empty(t, token)
	}
	_, err := dl.Delegate(t.Context(), sarahTo("", "crm.read"))
	require.ErrorIs(t, err, authz.ErrInvalid)
	_, err = dl.Delegate(t.Context(), deeplinq.Grant{User: "sarah", Agent: "bot", Permissions: []deeplinq.Permission{"crm.read"},
		Constraints: deeplinq.Constraints{Arguments: deeplinq.Schemas{"crm.read": nil}}})
	require.ErrorIs(t, err, authz.ErrInvalid)
}

func TestAGrantLastsAsLongAsItSays(t *testing.T) {
	dl := deeplinqtest.New(t, deeplinq.Config{Tools: crm()})
	g := sarahTo("bot", "crm.read")
	brief := dl.Grant(g)
	g.Constraints.UntilRevoked = true
	lasting := dl.Grant(g)
	dl.Clock.Advance(8*time.Hour - time.Second)
	dl.Allow(brief, "crm.read", nil)
	dl.Clock.Advance(time.Second)
	_, err := dl.Call(t.Context(), brief, "crm.read", nil)
	require.ErrorIs(t, err, deeplinq.ErrUnauthenticated)
	dl.Clock.Advance(365 * 24 * time.Hour)
	dl.Allow(lasting, "crm.read", nil)
}

func TestNarrow(t *testing.T) {
	dl := deeplinqtest.New(t, deeplinq.Config{Tools: crm()})
	planner := deeplinq.WithToken(t.Context(), dl.Grant(sarahTo("planner", "crm:*")))
	reader, err := dl.Narrow(planner, to("reader", "crm.read"))
	require.NoError(t, err)
	helper, err := dl.Narrow(reader, to("helper", "crm:*"))
	require.NoError(t, err)
	require.Equal(t, "default/sarah/helper", dl.Allow(deeplinq.Token(helper), "crm.read", nil).Text())
	require.Equal(t, 2, dl.Deny(deeplinq.Token(helper), "crm.write", nil, authz.NotDelegated).Hop)

	refused := func(ctx context.Context, g deeplinq.Grant, kind error) {
		t.Helper()
		ctx, err := dl.Narrow(ctx, g)
		require.ErrorIs(t, err, kind)
		require.Empty(t, deeplinq.Token(ctx), "a caller who ignores the error must not keep the parent's authority")
	}
	refused(reader, to("writer", "crm.write"), authz.ErrInvalid)
	refused(planner, sarahTo("writer", "crm.write"), authz.ErrInvalid)
	refused(t.Context(), to("writer", "crm.write"), authz.ErrUnauthenticated)

	require.NoError(t, dl.Revoke(t.Context(), deeplinq.Token(reader)))
	require.NoError(t, dl.Revoke(t.Context(), deeplinq.Token(reader)))
	dl.Deny(deeplinq.Token(helper), "crm.read", nil, authz.Revoked)
	dl.Allow(deeplinq.Token(planner), "crm.read", nil)
	refused(helper, to("latecomer", "crm.read"), authz.ErrForbidden)
	_, err = dl.Grants().Agent(t.Context(), deeplinq.Admin("root"), "latecomer")
	require.ErrorIs(t, err, authz.ErrNotFound)
}

func TestAToolCanNarrowItsCallersAuthority(t *testing.T) {
	var dl *deeplinqtest.Engine
	dl = deeplinqtest.New(t, deeplinq.Config{Tools: append(crm(), deeplinq.Func("crm.spawn", "", func(ctx context.Context, _ struct{}) (string, error) {
		ctx, err := dl.Narrow(ctx, to("child", "crm.read"))
		if err != nil {
			return "", err
		}
		return deeplinq.Text(dl.Call(ctx, deeplinq.Token(ctx), "crm.read", nil)), nil
	}))})
	require.Equal(t, "default/sarah/child", dl.Allow(dl.Grant(sarahTo("parent", "crm:*")), "crm.spawn", nil).Text())
}

func TestTenSubAgentsGetExactlyTheBudget(t *testing.T) {
	var ran, spent atomic.Int64
	dl := deeplinqtest.New(t, deeplinq.Config{Tools: []deeplinq.FuncTool{
		deeplinq.Func("crm.write", "", func(context.Context, struct{}) (int64, error) { return ran.Add(1), nil }),
	}})
	g := sarahTo("planner", "crm.write")
	g.Constraints.MaxUsage = 100
	planner := deeplinq.WithToken(t.Context(), dl.Grant(g))
	var tokens []string
	for i := range 10 {
		ctx, err := dl.Narrow(planner, to(fmt.Sprint("worker-", i), "crm.write"))
		require.NoError(t, err)
		tokens = append(tokens, deeplinq.Token(ctx))
	}
	callEach := func(times int, engines ...*deeplinqtest.Engine) {
		var workers sync.WaitGroup
		for i, token := range tokens {
			workers.Go(func() {
				for range times {
					if _, err := engines[i%len(engines)].Call(t.Context(), token, "crm.write", nil); err != nil && assert.ErrorIs(t, err, authz.BudgetSpent) {
						spent.Add(1)
					}
				}
			})
		}
		workers.Wait()
	}
	callEach(6, dl)
	dl.Restart()
	callEach(9, dl, dl.Replica())
	require.EqualValues(t, 100, ran.Load())
	require.EqualValues(t, 50, spent.Load())
	_, recorded, err := dl.Audit().Events(t.Context(), deeplinq.User("sarah"), audit.Query{Type: audit.ToolCall})
	require.NoError(t, err)
	require.Equal(t, 100, recorded)
}

func TestUserPermissions(t *testing.T) {
	roles, asked := map[string][]deeplinq.Permission{"sarah": {"crm:*"}, "bob": {"crm.read"}}, 0
	var outage error
	dl := deeplinqtest.New(t, deeplinq.Config{Tools: crm(), UserPermissions: func(_ context.Context, _, user string) ([]deeplinq.Permission, error) {
		asked++
		return roles[user], outage
	}})
	for user, allowed := range map[string]int{"bob": 1, "stranger": 0} {
		_, err := dl.Delegate(t.Context(), deeplinq.Grant{User: user, Agent: "bot", Permissions: []deeplinq.Permission{"crm.write"}})
		excess, ok := errors.AsType[*authz.ExcessError](err)
		require.True(t, ok, err)
		require.Len(t, excess.Allowed, allowed)
	}
	token := dl.Grant(sarahTo("bot", "crm:*"))
	roles["sarah"], asked = roles["bob"], 0
	dl.Allow(token, "crm.write", nil)
	require.Zero(t, asked)

	require.NoError(t, dl.InvalidateUser(t.Context(), "", "sarah"))
	dl.Deny(token, "crm.write", nil, authz.NotAvailable)
	tools, err := dl.Tools(t.Context(), token)
	require.NoError(t, err)
	require.Len(t, tools, 1)

	outage = errors.New("ldap://secret is down")
	require.NoError(t, dl.InvalidateUser(t.Context(), "default", ""))
	require.NotContains(t, dl.Deny(token, "crm.read", nil, authz.Unavailable).Error(), "ldap")
	outage = nil
	dl.Allow(token, "crm.read", nil)
}

func TestOrganizations(t *testing.T) {
	dl := deeplinqtest.New(t, deeplinq.Config{
		Tools: append(crm(), deeplinq.Func("ops.read", "", whoami)), Organizations: map[string][]string{"crm": {"acme"}},
	})
	acme := dl.Grant(deeplinq.Grant{Org: "acme", User: "sarah", Agent: "acme-bot", Permissions: []deeplinq.Permission{"*:*"}})
	require.Equal(t, "acme/sarah/acme-bot", dl.Allow(acme, "crm.read", nil).Text())
	dl.Deny(acme, "ops.read", nil, authz.UnknownTool)
	dl.Deny(dl.Grant(sarahTo("bot", "*:*")), "crm.read", nil, authz.UnknownTool)

	_, err := dl.Delegate(t.Context(), sarahTo("acme-bot", "ops.read"))
	require.ErrorIs(t, err, authz.ErrConflict)
	_, seen, err := dl.Audit().Events(t.Context(), deeplinq.Admin("root"), audit.Query{Agent: "acme-bot"})
	require.NoError(t, err)
	require.Zero(t, seen)
}
