package registry_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const (
	resourcePath = "/.well-known/oauth-protected-resource"
	issuerPath   = "/.well-known/oauth-authorization-server"
)

// A protected server takes only tokens that its authorization server issued for it.
type protected struct {
	*mcpmock.Server
	origin, url string

	mu        sync.Mutex
	as        *oauthmock.Server
	open      bool
	challenge string
	documents map[string]string // by path
}

func newProtected(t *testing.T, cfg oauthmock.Config) *protected {
	p := &protected{Server: mcpmock.New(mcpmock.Config{Tools: tools("t")})}
	srv := httptest.NewServer(p)
	t.Cleanup(srv.Close)
	p.origin, p.url = srv.URL, srv.URL+"/mcp"
	p.challenge = `Basic realm="a, scope=no", Bearer error="invalid_token", resource_metadata="` + p.origin + `/meta", scope="read write"`
	p.trust(oauthmock.New(t, cfg))
	return p
}

func (p *protected) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *protected) trust(as *oauthmock.Server) {
	p.set(func() { p.as, p.documents = as, map[string]string{"/meta": resourceDocument(p.url, as.URL)} })
}

func resourceDocument(resource, issuer string) string {
	return fmt.Sprintf(`{"resource":%q,"authorization_servers":[%q],"scopes_supported":["all"]}`, resource, issuer)
}

func (p *protected) issuerDocument(issuer string) string {
	return fmt.Sprintf(`{"issuer":%q,"authorization_endpoint":%q,"token_endpoint":%q,"code_challenge_methods_supported":["S256"],"scopes_supported":["offline_access"]}`,
		issuer, p.as.AuthURL, p.as.TokenURL)
}

func (p *protected) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	grant, live := p.as.Check(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	switch document := p.documents[r.URL.Path]; {
	case document != "":
		_, _ = io.WriteString(w, document)
	case r.URL.Path != "/mcp":
		_, _ = io.WriteString(w, "<!doctype html>")
	case p.open || live && grant.Resource == p.url:
		p.Server.ServeHTTP(w, r)
	default:
		w.Header().Set("WWW-Authenticate", p.challenge)
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// account names whose token made the last request of a kind.
func (p *protected) account(method string) string {
	grant, _ := p.as.Check(last(p.Server, method).Bearer)
	return grant.Account
}

func (w *world) consent(p *protected, by authz.Actor, flow registry.Authorization) *connect.Connection {
	w.Helper()
	p.as.SignIn(by.User)
	query := p.as.Consent(flow.AuthorizationURL).Query()
	finished, err := w.connections.Finish(w.ctx, connect.Callback{
		Service: "mcp", Code: query.Get("code"), State: query.Get("state"), Issuer: query.Get("iss"), Navigation: true, Cookie: flow.Cookie,
	})
	require.NoError(w, err)
	return finished.Connection
}

func (w *world) attach(by authz.Actor, id string) *registry.Attachment {
	w.Helper()
	attachment, err := w.Attach(w.ctx, by, id, "")
	require.NoError(w, err)
	return attachment
}

func (w *world) registerProtected(p *protected, client *registry.OAuthClient) *registry.Server {
	w.Helper()
	server, err := w.Register(w.ctx, admin, registry.Registration{Slug: "crm", URL: p.url, OAuthClient: client})
	require.NoError(w, err)
	return server
}

func parameter(t *testing.T, flow registry.Authorization, name string) string {
	u, err := url.Parse(flow.AuthorizationURL)
	require.NoError(t, err)
	return u.Query().Get(name)
}

func TestEachUserAuthorizesForThemselves(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{})
	server := w.registerProtected(p, nil)
	assert.Equal(t, registry.Pending, server.Status)
	assert.Equal(t, p.as.URL, server.OAuthIssuer)
	assert.Equal(t, "read write", parameter(t, server.Authorization, "scope"))
	assert.NotContains(t, encode(server), server.Cookie)
	assert.Nil(t, w.source("crm"))
	_, err := w.Attach(w.ctx, alice, server.ID, "")
	assert.ErrorIs(t, err, authz.ErrConflict)
	_, err = w.Update(w.ctx, admin, server.ID, registry.Patch{Status: registry.Active})
	assert.ErrorIs(t, err, authz.ErrConflict)
	_, err = w.Sync(w.ctx, admin, server.ID)
	assert.ErrorContains(t, err, "attach it to authorize it")
	assert.Len(t, w.events(""), 1)

	w.consent(p, admin, server.Authorization)
	require.Len(t, w.source("crm").Tools, 1)
	_, err = w.call(alice, "crm", "t", "{}")
	assert.ErrorContains(t, err, "asks for a credential", "the admin's is not lent")

	attachment := w.attach(alice, server.ID)
	assert.Empty(t, attachment.ConnectionID)
	connection := w.consent(p, alice, attachment.Authorization)
	assert.Equal(t, &registry.Attachment{ServerID: server.ID, ID: connection.ID, ConnectionID: connection.ID}, w.attach(alice, server.ID))
	for _, by := range []authz.Actor{alice, admin} {
		w.mustCall(by, "crm", "t")
		assert.Equal(t, by.User, p.account("tools/call"))
	}
	assert.Equal(t, 1, p.as.Counts().Registrations)

	// Whoever syncs, the authorizing admin's credential lists, refreshed if need be.
	p.as.DropAccessTokens()
	_, err = w.Sync(w.ctx, operator, server.ID)
	require.NoError(t, err)
	assert.Equal(t, admin.User, p.account("tools/list"))

	p.as.RevokeAll()
	_, err = w.Sync(w.ctx, admin, server.ID)
	assert.ErrorIs(t, err, authz.ErrUpstream)
	assert.NotEmpty(t, w.attach(admin, server.ID).AuthorizationURL)
	second := authz.Actor{Org: admin.Org, User: "second@example.com", Role: authz.Admin}
	w.consent(p, second, w.attach(second, server.ID).Authorization)
	_, err = w.Sync(w.ctx, second, server.ID)
	require.NoError(t, err)
	w.sync(server.ID)
	assert.Equal(t, second.User, p.account("tools/list"))
}

func TestAPreRegisteredClientGoesOnlyToItsIssuer(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{NoRegistration: true, AuthMethods: []string{"client_secret_post"}})
	_, err := w.Register(w.ctx, admin, registry.Registration{Slug: "crm", URL: p.url})
	assert.ErrorIs(t, err, authz.ErrInvalid)
	assert.ErrorContains(t, err, w.connections.CallbackURL("mcp:any"))

	client := &registry.OAuthClient{ClientID: p.as.ClientID, ClientSecret: p.as.ClientSecret, Scopes: []string{"repo"}}
	server := w.registerProtected(p, client)
	assert.Equal(t, []string{"repo"}, w.consent(p, admin, server.Authorization).Scopes)
	assert.NotContains(t, encode([]any{server, w.sync(server.ID), w.events("")}), client.ClientSecret)

	first := p.as
	p.trust(oauthmock.New(t, oauthmock.Config{}))
	_, err = w.Sync(w.ctx, admin, server.ID)
	assert.ErrorContains(t, err, "its OAuth client belongs to")
	assert.Contains(t, w.attach(alice, server.ID).AuthorizationURL, first.AuthURL)
	assert.Zero(t, p.as.Counts())
}

func TestSyncFollowsAServerToOAuthAndToANewIssuer(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{})
	p.set(func() { p.open = true })
	server := w.registerProtected(p, nil)
	assert.NotEmpty(t, w.attach(alice, server.ID).ConnectionID)
	p.set(func() { p.open = false })
	for _, by := range []authz.Actor{alice, bob} {
		_, err := w.Sync(w.ctx, admin, server.ID)
		assert.ErrorIs(t, err, authz.ErrUpstream)
		w.consent(p, by, w.attach(by, server.ID).Authorization)
		w.mustCall(by, "crm", "t")
		assert.Equal(t, 1, p.as.Counts().Registrations)
		p.trust(oauthmock.New(t, oauthmock.Config{}))
	}
	assert.Len(t, w.events("mcp_server_oauth_configured"), 2)
}

func TestAnOAuthClientAppliesToAServerThatListsOpenly(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{})
	p.set(func() { p.open, p.documents[resourcePath+"/mcp"] = true, p.documents["/meta"] })
	server := w.registerProtected(p, &registry.OAuthClient{})
	assert.Equal(t, registry.Active, server.Status)
	assert.Equal(t, "all", parameter(t, w.attach(alice, server.ID).Authorization, "scope"))
}

func TestAnAdminsOwnBearerCompletesARegistration(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{})
	server := w.registerProtected(p, nil)
	_, err := w.Attach(w.ctx, admin, server.ID, "wrong")
	assert.ErrorIs(t, err, authz.ErrUpstream)
	p.set(func() { p.open = true })
	_, err = w.Attach(w.ctx, admin, server.ID, "personal")
	require.NoError(t, err)
	assert.Equal(t, "personal", last(p.Server, "tools/list").Bearer)
	assert.Empty(t, w.source("crm").Secrets)
}

func TestAnExpiringClientIsRegisteredAgain(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{})
	expiry := make(chan time.Duration, 2)
	expiry <- time.Minute
	expiry <- time.Hour
	p.as.Intercept(func(rw http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPost {
			life := <-expiry
			fmt.Fprintf(rw, `{"client_id":%q,"client_secret":"s","client_secret_expires_at":%d}`, life, time.Now().Add(life).Unix())
		}
		return r.Method == http.MethodPost
	})
	server := w.registerProtected(p, nil)
	assert.Equal(t, "1h0m0s", parameter(t, w.attach(admin, server.ID).Authorization, "client_id"))
}

func TestDiscovery(t *testing.T) {
	w, p := newWorld(t), newProtected(t, oauthmock.Config{})
	named, tenant := p.challenge, p.origin+"/tenant"
	resource, issuer := resourceDocument(p.url, tenant), p.issuerDocument(tenant)
	type documents = map[string]string
	withIssuer := func(from, to string) documents {
		return documents{"/meta": resource, issuerPath + "/tenant": strings.Replace(issuer, from, to, 1)}
	}
	withResource := func(claimed string) documents {
		return documents{"/meta": resourceDocument(claimed, tenant), issuerPath + "/tenant": issuer}
	}
	for i, c := range []struct {
		challenge string
		documents documents
		refusal   string
	}{
		{"Bearer", documents{resourcePath + "/mcp": resource, "/.well-known/openid-configuration/tenant": issuer}, ""},
		{"", documents{resourcePath: resourceDocument(p.origin+"/", tenant), "/tenant/.well-known/openid-configuration": issuer}, ""},
		{"bearer resource_metadata=" + p.origin + "/meta", withResource(p.url + "/"), ""},
		{named, withResource(p.origin + "/other"), "another resource"},
		{named, withResource(p.origin), "another resource"},
		{named, withResource(p.as.URL + "/mcp"), "another resource"},
		{named, documents{"/meta": `{"resource":"` + p.url + `"}`}, "names no authorization server"},
		{named, documents{"/meta": `{"resource":"` + strings.Repeat("a", 300<<10) + `"}`}, "larger than"},
		{named, documents{"/meta": resource}, "publishes no metadata"},
		{named, withIssuer("/tenant", "/tenant/"), "another issuer"},
		{named, withResource(p.url + "?key=header-key"), "echoes"},
		{named, withIssuer("S256", "plain"), "S256"},
		{named, withIssuer(p.as.AuthURL, "javascript:alert(1)"), "authorization_endpoint"},
	} {
		p.set(func() { p.challenge, p.documents = c.challenge, c.documents })
		server, err := w.Register(w.ctx, admin, registry.Registration{
			Slug: fmt.Sprint("s", i), URL: p.url, Headers: map[string]string{"X-Key": "header-key"}, OAuthClient: &registry.OAuthClient{ClientID: "c"},
		})
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal, i)
		} else if assert.NoError(t, err, i) {
			assert.Equal(t, tenant, server.OAuthIssuer)
			assert.Equal(t, "all offline_access", parameter(t, server.Authorization, "scope"))
		}
	}
}

func TestDiscoveryGoesThroughTheEgressGuard(t *testing.T) {
	p := newProtected(t, oauthmock.Config{})
	p.as.Intercept(func(http.ResponseWriter, *http.Request) bool {
		t.Error("the authorization server was reached")
		return false
	})
	w := newWorld(t, allowOnly(t, strings.TrimPrefix(p.origin, "http://")))
	_, err := w.Register(w.ctx, admin, registry.Registration{Slug: "crm", URL: p.url})
	assert.ErrorIs(t, err, authz.ErrMalformed)
	assert.ErrorContains(t, err, "--allow-egress")
}
