package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// departure returns the provider's page to which p sends the browser.
func (p page) departure() string {
	p.t.Helper()
	to, ok := strings.CutPrefix(p.want(200).header.Get("Refresh"), "0; url=")
	require.True(p.t, ok, p.text())
	return to
}

func TestSigningInThroughAProvider(t *testing.T) {
	t.Parallel()
	var d *harness.Deployment
	idp := oidcmock.New(t, oidcmock.Keycloak, func() time.Time { return d.Engine.Clock.Now() })
	idp.SetUser("sarah", oidcmock.Claims{"email": sarahEmail, "email_verified": true})
	d = harness.Start(t, deeplinq.Config{SSO: sso.Settings{Providers: map[string]sso.Provider{
		"keycloak": {Issuer: idp.Issuer, ClientID: oidcmock.ClientID, ClientSecret: oidcmock.ClientSecret},
	}}})
	d.NewUser(sarahEmail, "member")
	b := newBrowser(t, d.API)
	b.client.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if !strings.HasPrefix(r.URL.String(), d.API+"/") {
			return http.ErrUseLastResponse
		}
		return nil
	}
	start := links.FindAllStringSubmatch(b.get("/approvals?show=all").want(200, "Continue with keycloak").html, -1)[1][1]
	callback := func() string { return idp.SignIn(b.get(start).want(303).header.Get("Location"), "sarah").String() }

	assert.Contains(t, b.get(callback()).want(403, "Continue with keycloak").html, `value="/console/approvals?show=all"`, "the account is not linked yet")
	signIn(t, d, harness.AdminEmail).post("/users/"+sarahEmail+"/link", "provider", "keycloak").want(200)
	newBrowser(t, d.API).get(callback()).want(403)
	assert.Equal(t, d.API+"/console/approvals?show=all", b.get(callback()).want(200, sarahEmail).url.String())
	assert.Contains(t, b.post("/sign-out").departure(), idp.Issuer)
	b.get("/").want(200, "Sign in")
}

func TestConnectingAService(t *testing.T) {
	t.Parallel()
	github := oauthmock.GitHub(t, oauthmock.Config{})
	d := harness.Start(t, deeplinq.Config{Services: &deeplinq.Services{Apps: map[string]connect.App{
		"github": {ClientID: github.ClientID, ClientSecret: github.ClientSecret, AuthURL: github.AuthURL, TokenURL: github.TokenURL, KeepGrant: true},
	}}})
	d.NewUser(sarahEmail, "member")
	admin, sarah := signIn(t, d, harness.AdminEmail), signIn(t, d, sarahEmail)
	admin.get("/connections").want(200, "Nothing is connected", "Connect GitHub")

	assert.NotContains(t, admin.get("/connections/notion").want(200, "read_content").text(), "OAuth")
	pasted := admin.post("/connections/notion/token", "token", " the-pasted-token\n", "scope", "read_pages", "scope", "insert_content")
	assert.NotContains(t, pasted.want(200, "Connected.", "notion:pages:create notion:pages:read").html, "the-pasted-token")
	admin.post("/connections/notion/disconnect").want(200, "Nothing is connected")

	begun, err := url.Parse(admin.post("/connections/github/authorize").departure())
	require.NoError(t, err)
	admin.get(d.API+"/api/v1/oauth/github/callback?error=access_denied&state="+begun.Query().Get("state")).want(400, "access_denied", "Back to the console")
	admin.get(github.Consent(admin.post("/connections/github/authorize").departure()).String()).want(200, "Connected.", "Credential OAuth")

	// A flow that began outside the browser has no cookie there, so only its own user can finish it.
	callback := func() string {
		return github.Consent(d.Do("GET", "/api/v1/oauth/github/authorize", d.Admin, nil).Get("authorization_url")).String()
	}
	newBrowser(t, d.API).get(callback()).want(403)
	sarah.get(callback()).want(403)
	admin.get(callback()).want(200, `"connected":true`)
}

func TestAuthorizingAndReconnectingAServer(t *testing.T) {
	w, as, mux := newWorld(t), oauthmock.New(t, oauthmock.Config{}), http.NewServeMux()
	origin := listen(t, mux)
	mux.Handle("/mcp", mcpmock.New(mcpmock.Config{
		Challenge: `Bearer resource_metadata="` + origin + `/meta"`, Tools: []mcpmock.Tool{describedTool("read", "Reads.")},
		Authorize: func(bearer string) bool { _, live := as.Check(bearer); return live },
	}))
	mux.HandleFunc("/meta", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q]}`, origin+"/mcp", as.URL)
	})
	finish := func(b *browser, p page) page { return b.get(as.Consent(p.departure()).String()) }

	server := finish(w.admin, w.admin.post("/servers", "slug", "docs", "url", origin+"/mcp")).want(200, "docs active", "mcp/docs/read").url.Path
	connection := "/connections/mcp:" + strings.TrimPrefix(server, "/console/servers/")
	finish(w.sarah, w.sarah.post(connection+"/authorize")).want(200, "docs attached")
	w.sarah.post("/agents/helper/tools", "tool:mcp:docs:read", "auto").want(200)

	as.RevokeAll()
	link := w.refusal(w.agentToken, "mcp/docs/read", object{}, "url")
	require.Equal(t, w.API+"/console"+connection, link)
	w.sarah.get(link).want(200, "Reconnect")
	finish(w.sarah, w.sarah.post(connection+"/authorize")).want(200, "Connected.")
	assert.Empty(t, w.reason("mcp/docs/read"))
}
