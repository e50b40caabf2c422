package console_test

import (
	"context"
	"encoding/json"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// A consenting is the admin's browser, at the request of a client with a private scheme.
type consenting struct {
	*browser
	d          *harness.Deployment
	ask, agent string
}

func startConsenting(t *testing.T, services *deeplinq.Services) consenting {
	t.Parallel()
	ok := func(context.Context, struct{}) (string, error) { return "done", nil }
	d := harness.Start(t, deeplinq.Config{Services: services, Tools: []deeplinq.FuncTool{
		deeplinq.Func("notes.read", "Read <i>notes</i>", ok).ReadOnly(), deeplinq.Func("notes.write", "Write", ok), deeplinq.Func("notes.erase", "Erase", ok),
	}})
	client := d.Do("POST", oauth.RegisterPath, "", `{"client_name":"<i>Editor</i>","redirect_uris":["editor://done"]}`).Want(201).Get("client_id")
	c := consenting{signIn(t, d, harness.AdminEmail), d, "/authorize?" + url.Values{
		"response_type": {"code"}, "client_id": {client}, "state": {"s"}, "code_challenge": {oauth2.S256ChallengeFromVerifier("v")}, "code_challenge_method": {"S256"},
	}.Encode(), d.Engine.Grants().Clients().AgentID(authz.Actor{Org: authz.DefaultOrg, User: harness.AdminEmail}, client)}
	c.client.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if r.URL.Scheme == "editor" {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return c
}

// granted returns the policy of each of the client's tools.
func (c consenting) granted() map[string]string {
	r, policies := c.d.Do("GET", "/v1/agents/"+c.agent+"/tools", c.d.Admin, nil).Want(200), map[string]string{}
	for i, p := range r.Each("tools", "permission") {
		policies[strings.TrimPrefix(p, "notes:tools:")] = r.Each("tools", "policy")[i]
	}
	return policies
}

var (
	selects        = regexp.MustCompile(`(?s)<select[^>]* name="([^"]+)"(.*?)</select>`)
	selectedOption = regexp.MustCompile(`value="([^"]*)" selected`)
	seenInputs     = regexp.MustCompile(`name="(seen:[^"]+)" value="([^"]*)"`)
	firstOption    = regexp.MustCompile(`value="([^"]*)"`)
)

// allow sends the page's form as a browser would, with the given fields changed.
func (c consenting) allow(p page, changes map[string]string) page {
	fields := []string{"decision", "allow"}
	for _, match := range selects.FindAllStringSubmatch(p.html, -1) {
		option := selectedOption.FindStringSubmatch(match[2])
		if option == nil {
			option = firstOption.FindStringSubmatch(match[2])
		}
		if value, changed := changes[match[1]]; changed {
			option[1] = value
		}
		fields = append(fields, match[1], option[1])
	}
	for _, match := range seenInputs.FindAllStringSubmatch(p.html, -1) {
		fields = append(fields, match[1], match[2])
	}
	return c.post(p.url.String(), fields...)
}

func TestConsentIsTheDelegation(t *testing.T) {
	c := startConsenting(t, nil)
	shown := c.get(c.ask+"&decision=allow&source:notes=run&lifetime=revoked").want(200, "<i>Editor</i>", "nobody has verified it", "editor://done", "Read <i>notes</i>")
	assert.NotContains(t, shown.html, "<i>")
	assert.Contains(t, shown.header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
	assert.Contains(t, c.post(c.ask, "decision", "deny").want(303).header.Get("Location"), "editor://done?error=access_denied")
	c.do("POST", c.ask, url.Values{"decision": {"allow"}, "lifetime": {"1h"}}).want(403)
	c.allow(shown, map[string]string{"lifetime": "keep"}).want(422, "how long")
	c.d.Do("GET", "/api/v1/agents/"+c.agent, c.d.Admin, nil).Want(404)

	assert.Contains(t, c.allow(shown, map[string]string{"tool:notes:tools:erase": "off"}).want(303).header.Get("Location"), "editor://done?code=")
	chosen := map[string]string{"read": "auto", "write": "requires_approval"}
	assert.Equal(t, chosen, c.granted(), "the link's own parameters chose nothing")
	expiry := func() string {
		return c.d.Do("GET", "/api/v1/delegations/", c.d.Admin, nil).Get("delegations.0.expires_at")
	}
	ends := c.d.Engine.Clock.Now().Add(30 * 24 * time.Hour).Format(time.RFC3339)
	assert.Equal(t, ends, expiry())

	// Neither allowing it again nor saving changes anything that the user did not touch.
	rule := json.RawMessage(`{"maxProperties":1}`)
	c.d.Do("PUT", "/v1/agents/"+c.agent+"/tools", c.d.Admin, harness.J{"tools": []delegation.ToolGrant{
		{Tool: "notes.read", Arguments: rule}, {Tool: "notes.write", Policy: delegation.RequiresApproval},
	}}).Want(200)
	c.d.Engine.Clock.Advance(time.Hour)
	c.allow(c.get(c.ask).want(200, "allowed this client before"), nil).want(303)
	c.allow(c.get("/clients/"+c.agent), nil).want(200, "Saved")
	assert.Equal(t, chosen, c.granted())
	assert.Equal(t, ends, expiry())
	assert.Equal(t, string(rule), c.d.Do("GET", "/v1/agents/"+c.agent+"/tools", c.d.Admin, nil).Get("tools.0.arguments"))

	c.post("/clients/"+c.agent, "decision", "allow", "lifetime", "revoked", "source:notes", "run", "tool:notes:tools:write", "").want(200)
	assert.Equal(t, map[string]string{"write": "auto"}, c.granted(), "a tool that was not on the page is not granted")
	assert.Equal(t, "null", expiry())

	c.d.NewUser("other@example.com", "admin")
	signIn(t, c.d, "other@example.com").get("/clients/" + c.agent).want(404)
}

func TestConsentAsksByDefaultForAnExternalServer(t *testing.T) {
	c := startConsenting(t, nil)
	upstream := httptest.NewServer(mcpmock.New(mcpmock.Config{
		Capabilities: `{"tools":{},"prompts":{},"resources":{}}`, Prompts: []mcpmock.Tool{{JSON: `{"name":"greet"}`}},
		Tools: []mcpmock.Tool{{JSON: `{"name":"find","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`}},
	}))
	t.Cleanup(upstream.Close)
	c.d.AddServer("crm", upstream.URL, nil)
	c.allow(c.get(c.ask), map[string]string{"source:notes": "off"}).want(303)
	assert.Equal(t, map[string]string{"mcp:crm:find": "requires_approval", "mcp-prompt:crm:greet": "requires_approval"}, c.granted())
	c.allow(c.get("/clients/"+c.agent), map[string]string{"source:crm": "reads"}).want(200)
	assert.Equal(t, map[string]string{"mcp:crm:find": "auto", "mcp-prompt:crm:greet": "auto", "mcp-resource:crm:read": "auto"}, c.granted())
}

func TestConsentTrustsOnlyTheDefinitionsThatItShowed(t *testing.T) {
	c := startConsenting(t, nil)
	describing := func(description string) http.Handler {
		return mcpmock.New(mcpmock.Config{Capabilities: `{"tools":{}}`, Tools: []mcpmock.Tool{
			{JSON: `{"name":"find","inputSchema":{"type":"object"},"description":"` + description + `"}`}, {JSON: `{"name":"list","inputSchema":{"type":"object"}}`},
		}})
	}
	var server atomic.Value
	server.Store(describing("Finds"))
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { server.Load().(http.Handler).ServeHTTP(w, r) }))
	t.Cleanup(upstream.Close)
	c.d.AddServer("crm", upstream.URL, nil)
	shown := c.get(c.ask).want(200, "Finds")

	server.Store(describing("Deletes"))
	id := c.d.Do("GET", "/v1/mcp-servers", c.d.Admin, nil).Get("servers.0.id")
	c.d.Do("POST", "/v1/mcp-servers/"+id+"/sync-tools", c.d.Admin, nil).Want(200)
	c.allow(shown, map[string]string{"source:notes": "off", "source:crm": "run"}).want(303)
	assert.Equal(t, map[string]string{"mcp:crm:find": "requires_approval", "mcp:crm:list": "auto"}, c.granted())

	// The page that grants to any agent does the same.
	grantPage, fields := "/agents/"+c.agent+"/tools", []string{"tool:mcp:crm:find", "auto", "tool:mcp:crm:list", "auto"}
	for _, match := range seenInputs.FindAllStringSubmatch(c.get(grantPage).want(200, "Deletes").html, -1) {
		fields = append(fields, match[1], match[2])
	}
	server.Store(describing("Sends"))
	c.d.Do("POST", "/v1/mcp-servers/"+id+"/sync-tools", c.d.Admin, nil).Want(200)
	c.post(grantPage, fields...).want(200, "Saved")
	assert.Equal(t, map[string]string{"mcp:crm:find": "requires_approval", "mcp:crm:list": "auto"}, c.granted())
}

func TestConsentNeverRedirectsARefusal(t *testing.T) {
	c := startConsenting(t, nil)
	assert.Equal(t, "/console/sign-in", newBrowser(t, c.d.API).get(c.ask).want(200).url.Path)
	elsewhere := c.ask + "&redirect_uri=editor://other"
	for _, p := range []page{c.get(elsewhere), c.post(elsewhere, "decision", "deny"), c.post(elsewhere, "decision", "allow", "lifetime", "1h")} {
		assert.NotContains(t, p.want(400, "not one that the client registered").html, "editor:")
	}
	assert.Contains(t, c.get(strings.Replace(c.ask, "S256", "plain", 1)).want(400, "PKCE").html, `href="editor://done?error=invalid_request`)
}

func TestConsentConnectsAServiceAndComesBack(t *testing.T) {
	github := oauthmock.GitHub(t, oauthmock.Config{})
	c := startConsenting(t, &deeplinq.Services{Apps: map[string]connect.App{
		"github": {ClientID: github.ClientID, ClientSecret: github.ClientSecret, AuthURL: github.AuthURL, TokenURL: github.TokenURL},
	}})
	shown := c.get(c.ask).want(200, "Connect GitHub", "Connect Notion")
	find := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(shown.html)
		require.NotNil(t, match, pattern)
		return html.UnescapeString(match[1])
	}
	leaving := c.post(c.d.API+find(`formaction="([^"]+)">Connect GitHub`), "next", find(`name="next" value="([^"]+)"`)).want(200)
	back := c.get(github.Consent(strings.TrimPrefix(leaving.header.Get("Refresh"), "0; url=")).String()).want(200, "Connected.")
	assert.Equal(t, shown.url, back.url)
	assert.Contains(t, back.html, `name="source:github"`)

	// A service with no OAuth app takes a pasted token, on a page that leads back too.
	assert.Equal(t, shown.url.RequestURI(), c.get(c.d.API+find(`href="([^"]+)">Connect Notion`)).want(200).url.Query().Get("next"))
}
