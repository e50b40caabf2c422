package console_test

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/harness"
)

var (
	links   = regexp.MustCompile(`<a [^>]*href="/console(/[^"]*)"`)
	actions = regexp.MustCompile(`(?:method="post" action|formaction)="/console(/[^"]*)"`)
)

// crawl returns, by path, every page that links lead to.
func (b *browser) crawl() map[string]page {
	pages := map[string]page{}
	for queue := []string{"/"}; len(queue) > 0; queue = queue[1:] {
		if _, seen := pages[queue[0]]; !seen {
			pages[queue[0]] = b.get(queue[0]).want(200)
			for _, link := range links.FindAllStringSubmatch(pages[queue[0]].html, -1) {
				queue = append(queue, html.UnescapeString(link[1]))
			}
		}
	}
	return pages
}

func TestMarkupShowsAsTextOnEveryPage(t *testing.T) {
	const markup = `"'><blink x=1>`
	w := newWorld(t)
	w.Do("PATCH", "/api/v1/agents/helper", w.user, object{"name": "name" + markup, "description": "about" + markup}).Want(200)
	w.Do("PATCH", "/v1/mcp-servers/"+w.server, w.Admin, object{"name": "server" + markup}).Want(200)
	w.crm.SetTools(describedTool("find", "tool"+markup), describedTool("refund", "Refunds an order."), describedTool("<blink>", "Odd."))
	assert.NotContains(t, w.admin.post("/servers/"+w.server+"/sync").want(200).html, "<blink")
	w.admin.post("/policies", "name", "policy"+markup, "agent", "helper", "effect", "deny", "resources", "notion", "actions", "*").want(200)
	w.Connect(w.Admin, "notion", "token", "<blink>")
	approval := w.refusal(w.agentToken, refund, object{"<blink>": "argument" + markup}, "approval_id")
	w.reason("unknown" + markup)

	pages := w.admin.crawl()
	pages["filtered"] = w.admin.get("/audit?" + url.Values{"user": {markup}, "agent": {markup}, "delegation": {markup}}.Encode()).want(200)
	pages["refused"] = w.admin.post("/servers", "slug", markup, "url", markup, "name", markup).want(422)
	for path, p := range pages {
		assert.NotContains(t, p.html, "<blink", path)
		assert.NotRegexp(t, `<script|<style| style=|ZgotmplZ|<no value>`, p.html, path)
		assert.Equal(t, "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'", p.header.Get("Content-Security-Policy"), path)
		assert.Equal(t, []string{"no-store", "DENY"}, []string{p.header.Get("Cache-Control"), p.header.Get("X-Frame-Options")}, path)
	}
	for _, path := range []string{"/", "/agents", "/agents/helper", "/agents/helper/tools", "/delegations", "/approvals", "/approvals/" + approval, "/audit", "/policies"} {
		pages[path].want(200, "name"+markup)
	}
	for _, path := range []string{"/connections/mcp:" + w.server, "/servers/" + w.server} {
		pages[path].want(200, "server"+markup, "tool"+markup)
	}
	pages["/agents/helper/tools"].want(200, "tool"+markup)
	pages["/approvals/"+approval].want(200, `"<blink>": "argument\"'><blink x=1>"`)
}

func TestEveryFormNeedsTheSessionsTokenAndOrigin(t *testing.T) {
	w := newWorld(t)
	w.reason(refund)
	w.admin.post("/policies", "name", "p", "agent", "helper", "effect", "deny", "resources", "notion", "actions", "*").want(200)
	forms := map[string]bool{}
	for path, p := range w.admin.crawl() {
		assert.Equal(t, strings.Count(p.html, `method="post"`), strings.Count(p.html, `name="csrf"`), path)
		for _, action := range actions.FindAllStringSubmatch(p.html, -1) {
			forms[html.UnescapeString(action[1])] = true
		}
	}
	require.Greater(t, len(forms), 20)
	events := func() string {
		return w.Do("GET", "/api/v1/audit/events?limit=1", w.Admin, nil).Want(200).Get("events")
	}
	before, own, stranger := events(), url.Values{"csrf": {w.admin.csrf}}, newBrowser(t, w.API)
	for action := range forms {
		w.admin.do("POST", action, nil).want(403)
		w.admin.do("POST", action+"?"+own.Encode(), nil).want(403)
		w.admin.do("POST", action, url.Values{"csrf": {w.sarah.csrf}}).want(403)
		w.admin.do("POST", action, own, "Sec-Fetch-Site", "same-site").want(403)
		w.admin.do("POST", action, own, "Origin", "https://elsewhere.example").want(403)
		assert.Equal(t, "/console/sign-in", stranger.do("POST", action, own).url.Path)
	}
	stranger.do("POST", "/sign-in", url.Values{"email": {sarahEmail}, "password": {harness.Password}}, "Sec-Fetch-Site", "cross-site").want(403)
	assert.Equal(t, before, events())
	w.admin.post("/agents", "name", strings.Repeat("x", 1<<20)).want(400, "1 MiB")
}

func TestMembersAndStrangersReachOnlyTheirOwn(t *testing.T) {
	w := newWorld(t)
	approval, grant := "/approvals/"+w.refusal(w.agentToken, refund, object{}, "approval_id"), w.newestGrant()
	event := regexp.MustCompile(`/audit/[^"]+`).FindString(w.sarah.get("/audit").html)
	policy := regexp.MustCompile(`/policies/[^"]+`).FindString(
		w.admin.post("/policies", "name", "p", "agent", "helper", "effect", "deny", "resources", "notion", "actions", "*").html)
	w.NewUser("bob@example.com", "member")
	w.NewOrg("other")
	bob, outsider, server := signIn(t, w.Deployment, "bob@example.com"), signIn(t, w.Deployment, "admin@other.example"), "/servers/"+w.server

	for _, path := range []string{"/users", "/policies", "/servers", server} {
		bob.get(path).want(403)
	}
	for _, path := range []string{"/users", "/users/" + sarahEmail, "/policies", policy, "/servers", server, server + "/sync", server + "/accept", server + "/delete"} {
		assert.Contains(t, []int{403, 404}, bob.post(path, "role", "admin").status, path)
	}
	bob.post("/users/bob@example.com", "role", "admin").want(403)
	bob.post("/agents/helper/status", "status", "inactive").want(403)
	bob.post("/agents/helper/tools").want(403)
	for _, b := range []*browser{bob, outsider} {
		for _, path := range []string{approval, event, "/users/" + sarahEmail} {
			b.get(path).want(404)
		}
		for _, path := range []string{approval + "/approve", approval + "/deny", "/delegations/" + grant + "/revoke"} {
			b.post(path).want(404)
		}
		b.get("/audit?user="+sarahEmail).want(200, "No events match")
		for path, p := range b.crawl() {
			assert.NotContains(t, p.html, grant, path)
			assert.NotContains(t, p.html, approval, path)
		}
	}
	for _, path := range []string{"/agents/helper", "/agents/helper/tools", server, "/connections/mcp:" + w.server} {
		outsider.get(path).want(404)
	}
	assert.Empty(t, w.reason(find))
	w.sarah.get(approval).want(200, "pending")
}

func TestSignInReturnsOnlyToTheConsole(t *testing.T) {
	t.Parallel()
	b := signIn(t, harness.Start(t, deeplinq.Config{}), harness.AdminEmail)
	b.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	after := func(next string) string {
		return b.get("/sign-in?next=" + url.QueryEscape(next)).want(303).header.Get("Location")
	}
	assert.Equal(t, "/console/audit?tool=a%2Fb", after("/console/audit?tool=a%2Fb"))
	for _, next := range []string{"", "https://elsewhere.example/console/x", "//elsewhere.example/console/x", `/console/..\x`, "/console/%2e%2e/x", "/api/v1/users", "/consoles"} {
		assert.Equal(t, "/console/", after(next), next)
	}
}

func TestBehindAnHTTPSProxyWithAPrefix(t *testing.T) {
	t.Parallel()
	e := deeplinqtest.New(t, deeplinq.Config{PublicURL: "https://example.com/deeplinq"})
	first := account.NewOrganization{ID: authz.DefaultOrg, Admin: account.Credentials{Email: sarahEmail, Password: harness.Password}}
	_, err := e.Accounts().CreateOrganization(t.Context(), authz.Actor{Role: authz.Operator}, first)
	require.NoError(t, err)

	form := url.Values{"email": {sarahEmail}, "password": {harness.Password}, "next": {"/deeplinq/console/agents"}}
	r, w := httptest.NewRequestWithContext(t.Context(), "POST", "http://backend/console/sign-in", strings.NewReader(form.Encode())), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Origin", "https://example.com")
	e.API().ServeHTTP(w, r)
	assert.Equal(t, "/deeplinq/console/agents", w.Header().Get("Location"))
	assert.Regexp(t, `^__Host-deeplinq_session=[\w-]+; Path=/; Max-Age=28800; HttpOnly; Secure; SameSite=Lax$`, w.Header().Get("Set-Cookie"))
}
