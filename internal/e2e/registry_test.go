package e2e_test

import (
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func TestAPrivateAddressIsRefusedUnlessTheOperatorAllowsIt(t *testing.T) {
	t.Parallel()
	crm, dir := mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{mcpmock.Named("note", nil)}}), t.TempDir()
	url := serve(t, crm)
	closed := harness.Start(t, deeplinq.Config{AllowEgress: []string{}})
	assert.Contains(t, closed.Do("POST", "/v1/mcp-servers", closed.Admin, J{"slug": "crm", "url": url}).Want(400).Get("detail"), "--allow-egress")
	assert.Empty(t, closed.Do("GET", "/v1/mcp-servers", closed.Admin, nil).Each("servers", "id"))
	require.Empty(t, crm.Calls(""))

	// The check is made at each connection, so a stored URL gets no pass.
	open := harness.Start(t, deeplinq.Config{Dir: dir})
	id, agent := open.AddServer("crm", url, nil).Get("id"), open.NewAgent(open.Admin, "assistant")
	open.GrantAuto(open.Admin, agent, note)
	token, before := open.Token(agent, nil), len(crm.Calls(""))
	later, err := deeplinq.Open(t.Context(), deeplinq.Config{Dir: dir, GatewayURL: open.Gateway})
	require.NoError(t, err)
	defer later.Close()
	assert.Contains(t, deeplinq.Text(later.Call(t.Context(), token, note, nil)), "--allow-egress")
	assert.Contains(t, open.Do("POST", serve(t, later.API())+"/v1/mcp-servers/"+id+"/sync-tools", open.Admin, nil).Want(400).Get("detail"), "--allow-egress")
	assert.Len(t, crm.Calls(""), before)
}

func TestAdministrationAndTheCatalog(t *testing.T) {
	w := start(t, deeplinq.Config{Services: &deeplinq.Services{}})
	bob, outsider := w.NewUser("bob@example.com", "member"), w.NewOrg("other")
	for _, r := range [][2]string{{"GET", ""}, {"PATCH", ""}, {"DELETE", ""}, {"POST", "/sync-tools"}, {"POST", "/sync-tools?dry_run=true"}} {
		w.Do(r[0], w.server+r[1], w.alice, J{}).Want(403)
		w.Do(r[0], w.server+r[1], outsider, J{}).Want(404)
	}
	w.Do("GET", "/v1/mcp-servers", w.alice, nil).Want(403)
	w.Do("POST", "/v1/mcp-servers", w.alice, J{"slug": "mine", "url": w.url}).Want(403)
	w.Do("POST", w.server+"/attach", outsider, nil).Want(404)
	w.Do("DELETE", "/v1/connections/"+w.connection, bob, nil).Want(404)
	for _, taken := range []string{"crm", "notion", "deeplinq"} {
		w.Do("POST", "/v1/mcp-servers", w.Admin, J{"slug": taken, "url": w.url}).Want(409)
	}
	w.Do("POST", "/v1/mcp-servers", outsider, J{"slug": "crm", "url": w.url}).Want(201)

	catalog := func(user string) Reply { return w.Do("GET", "/v1/mcp-servers/catalog", user, nil).Want(200) }
	token := w.grant(auto(note), auto(search))
	w.patch(J{"tool_policies": J{note: "deny", search: "require_approval"}})
	assert.JSONEq(t, `{"servers":[{"id":"`+path.Base(w.server)+`","slug":"crm","name":"crm","attached":false,"connection_id":null,
		"tools":[{"name":"mcp/crm/search","description":"A mock tool.","policy":"require_approval"}]}]}`, string(catalog(bob).Body))
	assert.Equal(t, w.connection, catalog(w.alice).Get("servers.0.connection_id"))
	assert.Equal(t, []string{w.connection}, w.Do("GET", "/v1/connections", w.alice, nil).Each("connections", "id"))
	refused(t, w.Call(token, note, J{}), "unknown_tool")
	w.Do("PUT", "/v1/agents/assistant/tools", w.alice, J{"tools": []J{auto(note)}}).Want(422)
	w.Do("PUT", "/v1/agents/"+w.NewAgent(bob, "bobs").ID+"/tools", bob, J{"tools": []J{auto(search)}}).Want(422) // he has not attached

	w.patch(J{"tool_policies": J{search: "deny"}})
	assert.Empty(t, catalog(bob).Each("servers", "id"))
	w.patch(J{"tool_policies": J{note: "allow", search: "allow"}})
	w.grant(auto(search))
	assert.Equal(t, []string{search}, w.listed(token), "a grant is a complete replacement")
}

func TestSyncDemotesAcrossTheOrganizationUntilAccepted(t *testing.T) {
	w := start(t, deeplinq.Config{})
	second := w.NewAgent(w.Admin, "second")
	w.Do("POST", w.server+"/attach", w.Admin, nil).Want(200)
	w.GrantAuto(w.Admin, second, note, search)
	alices := w.grant(auto(note), auto(search))
	tokens := []string{alices, w.Token(second, nil), w.child(alices, "helper", "mcp:crm:note", "mcp:crm:search"), w.delegate(nil, "mcp:crm:*")}
	expect := func(demoted bool) {
		t.Helper()
		for _, token := range tokens {
			ran(t, w.Call(token, search, J{}))
			if r := w.Call(token, note, J{}); demoted {
				held(t, r)
			} else {
				ran(t, r)
			}
		}
		policy := map[bool]string{true: "requires_approval", false: "auto"}[demoted]
		assert.Equal(t, []string{policy, "auto"}, w.Do("GET", "/v1/agents/assistant/tools", w.alice, nil).Each("tools", "policy"))
	}
	kept := mcpmock.Tool{JSON: `{"inputSchema": {"type": "object"}, "name": "search", "description": "A mock tool."}`}
	assert.Equal(t, "2", w.sync(kept, mcpmock.Named("note", nil)).Get("diff.unchanged"))

	changed := []mcpmock.Tool{kept, reworded("note"), mcpmock.Named("export", nil)}
	w.crm.SetTools(changed...)
	preview := w.Do("POST", w.server+"/sync-tools?dry_run=true", w.Admin, nil).Want(200)
	assert.Equal(t, []string{note}, preview.Each("diff.changed", "name"))
	assert.Equal(t, "A mock tool.", preview.Get("diff.changed.0.previous_definition.description"))
	expect(false)

	assert.Equal(t, preview.Get("diff"), w.sync(changed...).Get("diff"))
	synced := events(&w.Client, "event_type=mcp_server_synced")
	assert.Equal(t, []string{`["mcp/crm/note"]`, `[]`}, synced.Each("events", "extra_data.changed"))
	expect(true)
	refused(t, w.Call(tokens[3], "mcp/crm/export", J{}), "unknown_tool") // a wildcard gains nothing later

	accept := func(user, hash string) Reply {
		return w.Do("POST", w.server+"/accept-tools", user, J{"tools": []J{{"name": note, "hash": preview.Get("diff.changed.0." + hash)}}})
	}
	accept(w.alice, "hash").Want(403)
	accept(w.Admin, "previous_hash").Want(409)
	accept(w.Admin, "hash").Want(200)
	assert.Equal(t, []string{note}, events(&w.Client, "event_type=mcp_tools_accepted").Each("events", "extra_data.tools.0.name"))
	expect(false)

	w.sync(kept)
	assert.Equal(t, "true", w.sync(changed...).Get("diff.changed.1.returned"))
	expect(true)
}

func TestAReusedSlugInheritsNothing(t *testing.T) {
	w := start(t, deeplinq.Config{})
	standing := w.grant(auto(note), ask(search))
	approved := held(t, w.Call(standing, search, J{}))
	w.act(w.alice, "approve", approved).Want(200)
	ran(t, step(&w.Client, standing, "a", note, J{}))
	delegated := w.delegate(nil, "mcp:crm:note")
	w.patch(J{"tool_policies": J{note: "require_approval"}})

	w.Do("DELETE", w.server, w.Admin, nil).Want(204)
	w.Do("GET", w.server, w.Admin, nil).Want(404)
	assert.Empty(t, w.Do("GET", "/v1/connections", w.alice, nil).Each("connections", "id"))
	w.server, _ = w.register("crm", w.url)
	refused(t, w.Call(standing, note, J{}), "unknown_tool")
	assert.Empty(t, w.Do("GET", "/v1/agents/assistant/tools", w.alice, nil).Each("tools", "tool_name"))

	w.grant(auto(note), ask(search))
	refused(t, w.Call(delegated, note, J{}), "unknown_tool")
	w.act(standing, "resume", approved).Want(409)
	ran(t, step(&w.Client, standing, "a", note, J{}))
	assert.Len(t, w.received(), 2, "the old server's result is not replayed")
}

func TestTheNextCallIsRefusedForEveryDescendant(t *testing.T) {
	const history = "slack.get_channel_history"
	for name, c := range map[string]struct {
		tool   string
		revoke func(*world)
	}{
		"deleted server":     {note, func(w *world) { w.Do("DELETE", w.server, w.Admin, nil).Want(204) }},
		"disabled server":    {note, func(w *world) { w.patch(J{"status": "disabled"}) }},
		"dropped tool":       {note, func(w *world) { w.sync(mcpmock.Named("search", nil)) }},
		"revoked connection": {note, func(w *world) { w.Do("DELETE", "/v1/connections/"+w.connection, w.alice, nil).Want(204) }},
		"disconnect":         {history, func(w *world) { w.Do("DELETE", "/api/v1/users/me/services/slack", w.alice, nil).Want(200) }},
		"fewer scopes":       {history, func(w *world) { w.Connect(w.alice, "slack", "slack-token", "channels:read") }},
	} {
		t.Run(name, func(t *testing.T) {
			slack := fakes.NewSlack("slack-token")
			w := start(t, deeplinq.Config{Services: &deeplinq.Services{URLs: map[string]string{"slack": serve(t, slack)}}})
			w.Connect(w.alice, "slack", "slack-token", "channels:read channels:history")
			permission, reason := "mcp:crm:note", "unknown_tool"
			if c.tool == history {
				permission, reason = "slack:channels:history", "not_available"
			}
			standing := w.grant(auto(c.tool))
			delegated := w.delegate(nil, permission)
			child := w.child(delegated, "child", permission)
			tokens := []string{standing, delegated, child, w.child(child, "grandchild", permission), w.task(child, permission)}
			for _, token := range tokens {
				ran(t, w.Call(token, c.tool, J{"channel": fakes.SlackChannel}))
			}
			c.revoke(w)
			for _, token := range tokens {
				refused(t, w.Call(token, c.tool, J{"channel": fakes.SlackChannel}), reason)
				assert.Empty(t, w.listed(token))
			}
			assert.Equal(t, len(tokens), len(w.received())+len(slack.Requests()))
		})
	}
}

func TestAStarOrColonInAToolsNameIsOnlyACharacter(t *testing.T) {
	w := start(t, deeplinq.Config{}, mcpmock.Named("*", nil), mcpmock.Named("a:*", nil), mcpmock.Named("a:b", nil), mcpmock.Named("note", nil))
	token := w.grant(auto("mcp/crm/*"), auto("mcp/crm/a:*"))
	assert.Equal(t, []string{"mcp/crm/*", "mcp/crm/a:*"}, w.listed(token))
	ran(t, w.Call(token, "mcp/crm/*", J{}))
	refused(t, w.Call(token, "mcp/crm/a:b", J{}), "unknown_tool")

	w.grant(ask("mcp/crm/*"), auto(note))
	held(t, w.Call(token, "mcp/crm/*", J{}))
	ran(t, w.Call(token, note, J{}))
}

func TestAnyPinnedMemberDemotes(t *testing.T) {
	w := start(t, deeplinq.Config{})
	definition := `{"name":"note","description":"A mock tool.","inputSchema":{"type":"object"}`
	for _, member := range []string{`"title":"Note"`, `"outputSchema":{"type":"object"}`, `"annotations":{"idempotentHint":true}`} {
		token := w.grant(auto(note)) // granting again trusts the present definition
		ran(t, w.Call(token, note, J{}))
		definition += "," + member
		w.sync(mcpmock.Tool{JSON: definition + "}"})
		held(t, w.Call(token, note, J{}))
	}
}
