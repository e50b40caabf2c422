package registry_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/store"
)

type policies = map[string]authz.Effect

func TestToolPoliciesMergeAndOutlastTheTool(t *testing.T) {
	w := newWorld(t)
	server, mock := w.addTools("crm", tools("a", "b", "c")...)
	w.update(server.ID, registry.Patch{ToolPolicies: policies{"mcp/crm/a": authz.Deny, "b": authz.Deny}})
	updated := w.update(server.ID, registry.Patch{ToolPolicies: policies{"b": authz.Allow, "mcp:crm:c": authz.RequireApproval}})
	assert.Equal(t, policies{"a": authz.Deny, "c": authz.RequireApproval}, updated.ToolPolicies)
	assert.Equal(t, authz.RequireApproval, w.offer("crm", "c").Effect)
	assert.Contains(t, string(w.events("mcp_server_updated")[0].Extra), "require_approval")

	for _, list := range [][]mcpmock.Tool{nil, tools("a")} {
		mock.SetTools(list...)
		w.sync(server.ID)
	}
	assert.Equal(t, authz.Deny, w.offer("crm", "a").Effect)
	assert.Equal(t, policies{"a": authz.Deny}, w.update(server.ID, registry.Patch{ToolPolicies: policies{"c": authz.Allow}}).ToolPolicies)
}

func TestPatchIsAllOrNothing(t *testing.T) {
	w := newWorld(t)
	w.add(registry.Registration{Slug: "plain", Unprefixed: true}, mcpmock.Config{})
	server, _ := w.addTools("crm", tools("a")...)
	for want, p := range map[string]registry.Patch{
		"no tool":            {ToolPolicies: policies{"typo": authz.Deny}},
		"Unknown effect":     {ToolPolicies: policies{"a": "auto"}},
		"named twice":        {ToolPolicies: policies{"a": authz.Deny, "mcp/crm/a": authz.Allow}},
		"Unknown status":     {Status: registry.Pending},
		"injection mode":     {Scan: &mcpgw.ScanPolicy{Tools: map[string]mcpgw.ScanSettings{"a": {Injection: "warn"}}}},
		"exempt_pii":         {Scan: &mcpgw.ScanPolicy{ScanSettings: mcpgw.ScanSettings{ExemptPII: []string{"name"}}}},
		"Content-Length":     {Headers: map[string]string{"Content-Length": "1"}},
		"already unprefixed": {Unprefixed: new(true)},
	} {
		p.Name, p.Bearer = new("Renamed"), new("another")
		_, err := w.Update(w.ctx, admin, server.ID, p)
		assert.ErrorAs(t, err, new(*authz.Error))
		assert.ErrorContains(t, err, want)
	}
	after, err := w.Get(w.ctx, admin, server.ID)
	require.NoError(t, err)
	assert.JSONEq(t, encode(server), encode(after))
	assert.Len(t, w.vault.live, 2)
	assert.Empty(t, w.events("mcp_server_updated"))
}

func TestSettingsReachTheSource(t *testing.T) {
	w := newWorld(t)
	server, _ := w.addTools("crm", tools("a")...)
	w.update(server.ID, registry.Patch{Unprefixed: new(true), Scan: &mcpgw.ScanPolicy{
		ScanSettings: mcpgw.ScanSettings{Injection: mcpgw.InjectionFlag},
		Tools:        map[string]mcpgw.ScanSettings{"mcp/crm/a": {ExemptPII: []string{" Email ", "cc"}}},
	}})
	source := w.source("crm")
	assert.True(t, source.External.Unprefixed)
	assert.Equal(t, mcpgw.InjectionFlag, source.Scan.Injection)
	assert.Equal(t, []string{"email", "card"}, source.Scan.Tools["a"].ExemptPII)

	w.update(server.ID, registry.Patch{Status: registry.Disabled})
	assert.Equal(t, registry.Disabled, w.sync(server.ID).Status)
	assert.Nil(t, w.source("crm"))
	_, err := w.Attach(w.ctx, alice, server.ID, "")
	assert.ErrorIs(t, err, authz.ErrConflict)
	w.update(server.ID, registry.Patch{Status: registry.Active})
	assert.Equal(t, source.External.Pins, w.source("crm").External.Pins)
}

func TestCatalogShowsAMemberOnlyWhatIsTheirs(t *testing.T) {
	w := newWorld(t)
	crm, _ := w.add(registry.Registration{Slug: "crm", Name: "CRM", Bearer: "shared"}, mcpmock.Config{Tools: tools("denied", "held", "open")})
	w.update(crm.ID, registry.Patch{ToolPolicies: policies{"denied": authz.Deny, "held": authz.RequireApproval}})
	off, _ := w.addTools("off", tools("a")...)
	w.update(off.ID, registry.Patch{Status: registry.Disabled})
	shut, _ := w.addTools("shut", tools("a")...)
	w.update(shut.ID, registry.Patch{ToolPolicies: policies{"a": authz.Deny}})
	expect := func(by authz.Actor, attachment string) {
		t.Helper()
		catalog, err := w.Catalog(w.ctx, by)
		require.NoError(t, err)
		assert.JSONEq(t, `[{"id":"`+crm.ID+`","slug":"crm","name":"CRM",`+attachment+`,"tools":[
			{"name":"mcp/crm/held","description":"Does held.","policy":"require_approval"},
			{"name":"mcp/crm/open","description":"Does open.","policy":"allow"}]}]`, encode(catalog))
	}
	const unattached = `"attached":false,"connection_id":null`

	first, err := w.Attach(w.ctx, alice, crm.ID, "")
	require.NoError(t, err)
	again, err := w.Attach(w.ctx, alice, crm.ID, "")
	require.NoError(t, err)
	assert.Equal(t, first, again)
	expect(alice, `"attached":true,"connection_id":"`+first.ConnectionID+`"`)
	expect(bob, unattached)
	expect(operator, unattached)
	require.NoError(t, w.connections.Revoke(w.ctx, alice, first.ConnectionID))
	expect(alice, unattached)

	_, err = w.Attach(w.ctx, operator, crm.ID, "")
	assert.ErrorIs(t, err, authz.ErrForbidden)
	catalog, err := w.Catalog(w.ctx, outsider)
	require.NoError(t, err)
	assert.Equal(t, "[]", encode(catalog))
}

// cached returns the number of sources as a cache over Sources sees it.
func (w *world) cached() func() int {
	cache := store.NewCache(1, func(ctx context.Context, org string) ([]mcpgw.Source, error) { return w.Sources(ctx, org) })
	return func() int {
		sources, err := cache.Get(w.ctx, admin.Org)
		assert.NoError(w, err)
		return len(sources)
	}
}

func TestAChangeReloadsOnlyItsOwnServer(t *testing.T) {
	w := newWorld(t)
	offered := w.cached()
	assert.Equal(t, 0, offered())
	w.addTools("a", tools("t")...)
	b, _ := w.addTools("b", tools("t")...)
	assert.Equal(t, 2, offered())
	before := w.source("a").External
	w.update(b.ID, registry.Patch{Status: registry.Disabled})
	assert.Equal(t, 1, offered())
	assert.Same(t, before, w.source("a").External)
}

func TestAServerThatCannotBeLoadedFailsAloneAndComesBack(t *testing.T) {
	w := newWorld(t)
	w.addTools("a", tools("t")...)
	b, _ := w.addTools("b", tools("t")...)
	w.vault.breakReads(b.ID)
	offered := w.cached()
	assert.Equal(t, 1, offered())
	w.vault.breakReads("")
	assert.Eventually(t, func() bool { return offered() == 2 }, time.Minute, 10*time.Millisecond)
}

func TestAnotherReplicaFollowsADelete(t *testing.T) {
	a := newWorld(t)
	b := openWorld(t, a.path)
	server, mock := a.add(registry.Registration{Slug: "crm", Bearer: "shared"},
		mcpmock.Config{Protocol: "2025-11-25", Sessions: true, Authorize: only("shared"), Tools: tools("t")})
	b.mustCall(alice, "crm", "t")
	offered := b.cached()
	assert.Equal(t, 1, offered())
	require.NoError(t, a.Delete(a.ctx, admin, server.ID))
	assert.Eventually(t, func() bool {
		return offered() == 0 && last(mock, "DELETE").Session == last(mock, "tools/call").Session
	}, time.Minute, 10*time.Millisecond)
}
