package registry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

func TestRegisterPinsToolsAndOffersThem(t *testing.T) {
	w := newWorld(t)
	server, _ := w.add(registry.Registration{Slug: " crm ", Name: "CRM tools"}, mcpmock.Config{
		Tools: []mcpmock.Tool{
			{JSON: `{"name":"search","description":"Finds.","inputSchema":{"type":"object"},"outputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`},
			{JSON: `{"name":"put","inputSchema":{"type":"object"},"annotations":{"idempotentHint":true,"readOnlyHint":"true"}}`},
		},
		Prompts:      tools("greet"),
		Capabilities: `{"tools":{},"prompts":{},"resources":{}}`,
	})
	assert.Equal(t, registry.Active, server.Status)
	assert.Equal(t, []string{"mcp/crm/put", "mcp/crm/search"}, toolNames(server))
	stored, err := w.Get(w.ctx, admin, server.ID)
	require.NoError(t, err)
	assert.JSONEq(t, encode(server), encode(stored))

	source := w.source("crm")
	assert.Equal(t, "mcp:"+server.ID, source.Connection)
	put, search := source.Tools[0], source.Tools[1]
	assert.Equal(t, authz.Permission("mcp:crm:search"), search.Permission)
	assert.Equal(t, "Finds.", search.Description)
	assert.JSONEq(t, `{"type":"object"}`, string(search.OutputSchema))
	assert.Equal(t, []bool{true, false, false, true}, []bool{search.ReadOnly, search.Idempotent, put.ReadOnly, put.Idempotent})
	assert.Equal(t, authz.Offer{Binding: server.ID, Effect: authz.Allow, Revision: 1, TrustedFrom: 1}, w.offer("crm", "put"))
	assert.Contains(t, source.External.Prompts, "greet")
	assert.True(t, source.External.Resources)
	assert.False(t, source.External.Completions)
	assert.Equal(t, admin.User, w.events("mcp_server_registered")[0].User)
}

func TestRegisterRefusesBadInputBeforeConnecting(t *testing.T) {
	w := newWorld(t)
	w.addTools("taken", tools("a")...)
	mock := mcpmock.New(mcpmock.Config{})
	url := serve(t, mock)
	type in = registry.Registration
	for want, c := range map[string]struct {
		in
		kind error
	}{
		"lower-case":           {in{Slug: "CRM", URL: url}, authz.ErrInvalid},
		`"a:b"`:                {in{Slug: "a:b", URL: url}, authz.ErrInvalid},
		`""`:                   {in{URL: url}, authz.ErrInvalid},
		"built-in":             {in{Slug: "notion", URL: url}, authz.ErrConflict},
		"already exists":       {in{Slug: "taken", URL: url}, authz.ErrConflict},
		"must start with http": {in{Slug: "a", URL: "example.com/mcp"}, authz.ErrMalformed},
		"user name":            {in{Slug: "a", URL: strings.Replace(url, "//", "//me:pw@", 1)}, authz.ErrMalformed},
		"printable characters": {in{Slug: "a", URL: url, Name: "a\x00b"}, authz.ErrInvalid},
		"one token":            {in{Slug: "a", URL: url, Bearer: "two words"}, authz.ErrInvalid},
		"control character":    {in{Slug: "a", URL: url, Headers: map[string]string{"X-A": "a\r\nX-B: b"}}, authz.ErrInvalid},
		"Host":                 {in{Slug: "a", URL: url, Headers: map[string]string{"host": "a"}}, authz.ErrInvalid},
		"repeated":             {in{Slug: "a", URL: url, Headers: map[string]string{"x-a": "1", "X-A": "2"}}, authz.ErrInvalid},
		"not both":             {in{Slug: "a", URL: url, Bearer: "b", Headers: map[string]string{"authorization": "Basic c"}}, authz.ErrInvalid},
		"no client_id":         {in{Slug: "a", URL: url, OAuthClient: &registry.OAuthClient{ClientSecret: "s"}}, authz.ErrInvalid},
		"or oauth_client":      {in{Slug: "a", URL: url, Bearer: "b", OAuthClient: &registry.OAuthClient{ClientID: "c"}}, authz.ErrInvalid},
	} {
		_, err := w.Register(w.ctx, admin, c.in)
		assert.ErrorIs(t, err, c.kind, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, mock.Calls(""))
	assert.Len(t, w.vault.live, 1)
}

func TestRegisterGoesThroughTheEgressGuard(t *testing.T) {
	w := newWorld(t, allowOnly(t))
	mock := mcpmock.New(mcpmock.Config{})
	url := serve(t, mock)
	// The name passes the check of the URL, and is refused when it is dialled.
	for _, target := range []string{url, strings.Replace(url, "http://127.0.0.1", "https://localhost", 1)} {
		_, err := w.Register(w.ctx, admin, registry.Registration{Slug: "crm", URL: target})
		assert.ErrorIs(t, err, authz.ErrMalformed)
		assert.ErrorContains(t, err, "--allow-egress")
	}
	assert.Empty(t, mock.Calls(""))
}

func TestFailingUpstreamRegistersNothing(t *testing.T) {
	w := newWorld(t, func(cfg *registry.Config) { cfg.SyncTimeout = time.Second })
	guarded := mcpmock.New(mcpmock.Config{Authorize: only("right")})
	for want, c := range map[string]struct {
		handler http.Handler
		bearer  string
	}{
		"HTTP 500":            {handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })},
		"rejected its bearer": {guarded, "wrong"},
		"supply its bearer":   {handler: guarded},
		"in time": {handler: mcpmock.New(mcpmock.Config{Methods: map[string]mcpmock.Handler{
			"tools/list": func(ctx context.Context, _ *mcpmock.Call) (json.RawMessage, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			},
		}})},
	} {
		_, err := w.Register(w.ctx, admin, registry.Registration{Slug: "crm", URL: serve(t, c.handler), Bearer: c.bearer})
		assert.ErrorIs(t, err, authz.ErrUpstream, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, w.events(""))
	assert.Empty(t, w.vault.live)
}

func TestCredentialsAreSentButNeverShown(t *testing.T) {
	const bearer, header, query = "shared-bearer-1234", "header-key-5678", "query-key-9012"
	w := newWorld(t)
	mock := mcpmock.New(mcpmock.Config{Authorize: only(bearer), Tools: []mcpmock.Tool{
		tool("echo", "Called with "+bearer+", "+header+" and "+query+". Ask a@example.com; true."),
		tool("for_"+bearer, "Named after it."),
		{JSON: `{"name":"keyed","inputSchema":{"type":"object","properties":{"` + header + `":{}}}}`},
	}})
	failing := false
	url := serve(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if assert.Equal(t, "key="+query, r.URL.RawQuery); !failing {
			mock.ServeHTTP(rw, r)
			return
		}
		mcpmock.New(mcpmock.Config{Methods: map[string]mcpmock.Handler{
			"tools/list": func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
				return nil, &mcpmock.Error{Code: -32000, Message: "quota spent by " + c.Bearer + c.Header.Get("X-Key")}
			},
		}}).ServeHTTP(rw, r)
	}))
	server, err := w.Register(w.ctx, admin, registry.Registration{
		Slug: "crm", URL: url + "?key=" + query, Bearer: " Bearer " + bearer + "\n",
		Headers: map[string]string{"x-key": header, "X-Readonly": "true"},
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"X-Key", "X-Readonly"}, server.HeaderNames)
	assert.Equal(t, []string{"mcp/crm/echo", "mcp/crm/keyed"}, toolNames(server))
	assert.Contains(t, server.Tools[0].Description, "Ask a@example.com; true.")
	assert.ElementsMatch(t, []string{bearer, header, query}, w.source("crm").Secrets)
	w.mustCall(alice, "crm", "echo")
	assert.Equal(t, header, last(mock, "tools/call").Header.Get("X-Key"))

	patched := w.update(server.ID, registry.Patch{Bearer: new(bearer), Headers: map[string]string{"X-Key": header}})
	synced := w.sync(server.ID)
	failing = true
	_, err = w.Sync(w.ctx, admin, server.ID)
	require.ErrorContains(t, err, "quota spent")
	shown := err.Error() + encode([]any{server, patched, synced, w.source("crm").Tools, w.events("")})
	for _, secret := range []string{bearer, header, query} {
		assert.NotContains(t, shown, secret)
	}
}

func TestSettingsAreNotMistakenForCredentials(t *testing.T) {
	w := newWorld(t)
	server, _ := w.add(registry.Registration{
		Slug: "github", URL: "?features=database&config=eyJhcGlLZXkiOiJrZXkifQ1%3D",
		Headers: map[string]string{
			"X-MCP-Toolsets": "pull_requests", "Content-Type": "application/json", "X-GitHub-Api-Version": "2022-11-28",
			"X-MCP-Token": "header-token", "X-Anything": "unknown-value", "Authorization": "Basic dXNlcjpwYXNz",
		},
	}, mcpmock.Config{Tools: tools("list_pull_requests", "query_database")})
	assert.Len(t, server.Tools, 2)
	assert.ElementsMatch(t, []string{"header-token", "unknown-value", "dXNlcjpwYXNz", "eyJhcGlLZXkiOiJrZXkifQ1%3D", "eyJhcGlLZXkiOiJrZXkifQ1="}, w.source("github").Secrets)
}

func TestAdministrationIsForTheOrganizationsAdmins(t *testing.T) {
	w := newWorld(t)
	server, _ := w.addTools("crm", tools("a")...)
	id := server.ID
	for name, do := range map[string]func(authz.Actor) error{
		"get":     func(by authz.Actor) error { _, err := w.Get(w.ctx, by, id); return err },
		"update":  func(by authz.Actor) error { _, err := w.Update(w.ctx, by, id, registry.Patch{}); return err },
		"sync":    func(by authz.Actor) error { _, err := w.Sync(w.ctx, by, id); return err },
		"preview": func(by authz.Actor) error { _, err := w.Preview(w.ctx, by, id); return err },
		"accept":  func(by authz.Actor) error { _, err := w.Accept(w.ctx, by, id, registry.Acceptance{}); return err },
		"delete":  func(by authz.Actor) error { return w.Delete(w.ctx, by, id) },
	} {
		assert.ErrorIs(t, do(alice), authz.ErrForbidden, name)
		assert.ErrorIs(t, do(outsider), authz.ErrNotFound, name)
	}
	_, err := w.Register(w.ctx, alice, registry.Registration{Slug: "mine", URL: server.URL})
	assert.ErrorIs(t, err, authz.ErrForbidden)
	_, err = w.List(w.ctx, alice)
	assert.ErrorIs(t, err, authz.ErrForbidden)
	_, err = w.Attach(w.ctx, outsider, id, "")
	assert.ErrorIs(t, err, authz.ErrNotFound)

	theirs, err := w.Register(w.ctx, outsider, registry.Registration{Slug: "crm", URL: server.URL})
	require.NoError(t, err)
	for by, want := range map[authz.Actor]string{outsider: theirs.ID, operator: id} {
		listed, err := w.List(w.ctx, by)
		require.NoError(t, err)
		require.Len(t, listed, 1)
		assert.Equal(t, want, listed[0].ID)
	}
}

func TestConcurrentRegistrationsOfOneSlugLeaveOneServer(t *testing.T) {
	w := newWorld(t)
	url := serve(t, mcpmock.New(mcpmock.Config{Tools: tools("a")}))
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			if _, err := w.Register(w.ctx, admin, registry.Registration{Slug: fmt.Sprint("s", i%2), URL: url}); err != nil {
				assert.ErrorIs(t, err, authz.ErrConflict)
			}
		})
	}
	wg.Wait()
	assert.Len(t, w.events("mcp_server_registered"), 2)
	assert.Len(t, w.vault.live, 2)
}

func TestLimits(t *testing.T) {
	w := newWorld(t)
	_, err := w.Register(w.ctx, admin, registry.Registration{Slug: "big", URL: serve(t, mcpmock.New(mcpmock.Config{
		Methods: map[string]mcpmock.Handler{"tools/list": listOf(10_001)},
	}))})
	assert.ErrorIs(t, err, authz.ErrUpstream)
	assert.ErrorContains(t, err, "the limit is 10000")

	url := serve(t, mcpmock.New(mcpmock.Config{}))
	for i := range 100 {
		_, err := w.Register(w.ctx, admin, registry.Registration{Slug: fmt.Sprint("s", i), URL: url})
		require.NoError(t, err)
	}
	_, err = w.Register(w.ctx, admin, registry.Registration{Slug: "more", URL: url})
	assert.ErrorContains(t, err, "at most 100")
}

func listOf(n int) mcpmock.Handler {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(`{"name":"t%d"}`, i)
	}
	return mcpmock.Result(`{"tools":[` + strings.Join(entries, ",") + `]}`)
}

func TestDeleteLeavesNothingForAReusedSlug(t *testing.T) {
	w := newWorld(t)
	server, mock := w.add(registry.Registration{Slug: "crm", Bearer: "shared", Unprefixed: true},
		mcpmock.Config{Protocol: "2025-11-25", Sessions: true, Tools: tools("a")})
	_, err := w.Attach(w.ctx, alice, server.ID, "alices")
	require.NoError(t, err)
	w.mustCall(alice, "crm", "a")
	session := last(mock, "tools/call").Session

	require.NoError(t, w.Delete(w.ctx, admin, server.ID))
	assert.Nil(t, w.source("crm"))
	assert.ErrorIs(t, w.Delete(w.ctx, admin, server.ID), authz.ErrNotFound)
	assert.Empty(t, w.vault.live)
	connections, err := w.connections.Connections(w.ctx, alice.Org, alice.User)
	require.NoError(t, err)
	assert.Empty(t, connections)
	assert.Len(t, w.events("mcp_server_deleted"), 1)
	assert.Eventually(t, func() bool { return last(mock, "DELETE").Session == session }, time.Minute, 5*time.Millisecond)

	w.add(registry.Registration{Slug: "crm", Unprefixed: true}, mcpmock.Config{Tools: tools("a")})
	assert.NotEqual(t, server.ID, w.offer("crm", "a").Binding)
}
