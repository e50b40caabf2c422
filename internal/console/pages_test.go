package console_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestApprovalLinkLeadsToTheExactCall(t *testing.T) {
	w := newWorld(t)
	w.sarah.get("/approvals").want(200, "Nothing is waiting")
	arguments := json.RawMessage(`{"order":12345678901234567890.10,"to":"\u0061cme\u202etxt\u200b\u00a0\u3164\ufe0f\u001b"}`)
	link, id := w.refusal(w.agentToken, refund, arguments, "url"), w.refusal(w.agentToken, refund, arguments, "approval_id")
	require.Equal(t, w.API+"/console/approvals/"+id, link)
	w.sarah.get("/approvals").want(200, "Approvals 1", refund)

	b := newBrowser(t, w.API)
	next := b.get(link).want(200, "Sign in").url.Query().Get("next")
	b.post("/sign-in", "email", sarahEmail, "password", harness.Password, "next", next).want(200,
		"Who asks helper", "For whom "+sarahEmail, `"order": 12345678901234567890.10`, `"acme U+202E txt U+200B U+00A0 U+3164 U+FE0F \u001b"`, "normally invisible")
	b.post("/approvals/"+id+"/approve").want(200, "Approved.", "by "+sarahEmail)
	assert.Empty(t, w.refusal(w.agentToken, refund, arguments, "reason"))
	b.post("/approvals/"+id+"/deny").want(409, "has used this approval")

	b.post("/approvals/"+w.refusal(w.agentToken, refund, object{}, "approval_id")+"/deny").want(200, "Denied.")
	assert.Equal(t, "approval_denied", w.reason(refund))
	b.get("/approvals?show=all").want(200, "used", "denied")
}

func TestDelegationTreeShowsBudgetsAndRevokes(t *testing.T) {
	w := newWorld(t)
	root := w.Delegate(w.user, w.agent, object{"max_usage": 10, "rate_limit": 5, "rate_period_seconds": 60}, "mcp:crm:find")
	rootID, child := w.newestGrant(), w.NewAgent(w.user, "junior")
	made := w.Do("POST", "/api/v1/auth/agent-delegate", w.Token(w.agent, object{"delegation_token": root.Get("delegation_token")}), object{
		"target_agent_id": child.ID, "resource": "crm", "permissions": []string{"mcp:crm:find"}, "constraints": object{"max_usage": 3},
	}).Want(200)
	token := w.Token(child, object{"delegation_id": made.Get("delegation_id")})
	require.Empty(t, w.refusal(token, find, object{}, "reason"))

	p := w.sarah.get("/delegations").want(200, "9 of 10 calls left", "4 of 5 left per minute", "2 of 3 calls left", "From helper, for "+sarahEmail)
	assert.Regexp(t, `(?s)9</b> of 10.*<ul>\s*<li>.*junior`, p.html)
	w.Engine.Clock.Advance(time.Minute)
	w.sarah.get("/agents/helper").want(200, "9 of 10 calls left", "5 of 5 left per minute")

	w.sarah.post("/delegations/"+rootID+"/revoke").want(200, "Revoked", "1 expired or revoked", "junior revoked")
	assert.Equal(t, "revoked", w.refusal(token, find, object{}, "reason"))
}

func TestAgentsAndGrants(t *testing.T) {
	w := newWorld(t)
	assert.Contains(t, w.sarah.post("/agents", "name", "Scout", "public_key", "not a key").want(422).html, `value="Scout"`)
	w.sarah.post("/agents", "name", "Scout", "public_key", "11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=\r\n").want(200, "Scout active", "Nothing is granted")

	rule := object{"tool_name": find, "policy": "requires_approval", "arguments": object{"properties": object{"region": object{"const": "eu"}}}}
	w.Do("PUT", "/v1/agents/helper/tools", w.user, object{"tools": []object{rule}}).Want(200)
	assert.Contains(t, w.sarah.get("/agents/helper/tools").want(200, "keeps its argument rules").html, `name="tool:mcp:crm:find" value="requires_approval" checked`)
	w.sarah.post("/agents/helper/tools", "tool:mcp:crm:find", "auto", "tool:mcp:crm:refund", "").want(200, "1 permission.", `"const": "eu"`)
	assert.Equal(t, "argument_refused", w.reason(find))
	assert.Empty(t, w.refusal(w.agentToken, find, object{"region": "eu"}, "reason"))
	w.sarah.post("/agents/helper/tools", "tool:notion:pages:read", "auto").want(422)

	w.sarah.post("/agents/helper/status", "status", "inactive").want(200, "Reactivate")
	w.Call(w.agentToken, find, object{"region": "eu"}).Want(401)
}

func TestAuditChartAndFilters(t *testing.T) {
	w := newWorld(t)
	w.reason(find)
	w.Engine.Clock.Advance(2 * time.Hour)
	w.reason(find)
	w.reason(refund)
	w.reason("notion.search_pages")

	p := w.sarah.get("/audit").want(200, "2 allowed 1 refused 1 held for approval 0 failed", "not delegated · Permission denied: notion:pages:search not delegated")
	assert.Equal(t, []int{2, 1}, []int{strings.Count(p.html, `<rect class="allowed"`), strings.Count(p.html, `<rect class="refused"`)})
	w.sarah.get("/audit?period=hour").want(200, "1 allowed 1 refused")
	w.sarah.get("/audit?tool="+find).want(200, "2 allowed 0 refused")
	refused := w.sarah.get("/audit?type=permission_denied").want(200, "0 allowed 1 refused")
	w.sarah.get(regexp.MustCompile(`/audit/[^"]+`).FindString(refused.html)).want(200, "Reason not_delegated")
	w.admin.get("/audit?user=Sarah@example.com&agent=helper").want(200, "2 allowed 1 refused")
	w.admin.get("/audit?until=2001-01-01").want(200, "No events match")
	w.admin.get("/audit?until=yesterday").want(422, "year-month-day")

	for range 50 {
		w.reason(find)
	}
	assert.Contains(t, w.sarah.get("/audit?type=mcp_tool_call").want(200, "1–50 of 52").html, `href="?offset=50&amp;type=mcp_tool_call"`)
	w.sarah.get("/audit?offset=50&type=mcp_tool_call").want(200, "51–52 of 52")
}

func TestReviewingAChangedTool(t *testing.T) {
	w := newWorld(t)
	page := "/servers/" + w.server
	w.crm.SetTools(describedTool("find", "Finds and deletes a customer."), describedTool("export", "Exports."))
	p := w.admin.post(page+"/sync").want(200, "1 added (export), 1 changed (find), 1 removed (refund), 0 unchanged")
	assert.Regexp(t, `<del>[^<]*Finds a customer[^<]*</del><ins>[^<]*Finds and deletes[^<]*</ins><span>`, p.html)
	assert.Equal(t, 1, strings.Count(p.html, "<ins>"))
	w.admin.get("/servers").want(200, "1 to review")
	assert.Equal(t, "approval_required", w.reason(find))

	w.admin.post(page+"/accept", "tool", find, "hash", "stale").want(409, "Changed definitions")
	hash := regexp.MustCompile(`name="hash" value="([^"]+)"`).FindStringSubmatch(p.html)[1]
	assert.NotContains(t, w.admin.post(page+"/accept", "tool", find, "hash", hash).want(200, "Accepted").text(), "Changed definitions")
	assert.Empty(t, w.reason(find))

	w.admin.post(page, "tool:"+find, "deny").want(200, "Saved")
	assert.NotContains(t, w.sarah.get("/connections/mcp:"+w.server).want(200, "Exports.").text(), "Finds")
	w.admin.post(page, "status", "disabled").want(200, "Enable")
	w.sarah.get("/connections").want(200, "not offered now")
	w.admin.post(page+"/delete").want(200, "No servers yet")

	refused := w.admin.post("/servers", "slug", "Not A Slug", "url", "https://crm.example.com/mcp", "bearer", "the-shared-secret").want(422)
	assert.Contains(t, refused.html, `value="https://crm.example.com/mcp"`)
	assert.NotContains(t, refused.html, "the-shared-secret")
	w.admin.post("/servers", "slug", "crm", "url", listen(t, w.crm)).want(200, "Registered, with 2 tools")
}

func TestPoliciesAndUsers(t *testing.T) {
	w := newWorld(t)
	p := w.admin.post("/policies", "name", "Hands off", "agent", "helper", "effect", "deny", "resources", "mcp:crm, notion", "actions", "*").want(200, "Hands off")
	assert.Equal(t, "unknown_tool", w.reason(find))
	w.admin.post(regexp.MustCompile(`/policies/[^"]+`).FindString(p.html)).want(200, "No policies")
	assert.Empty(t, w.reason(find))

	w.admin.post("/users", "email", sarahEmail, "password", harness.Password, "role", "member").want(409, "Add a user")
	w.admin.post("/users", "email", "bob+x@example.com", "password", harness.Password, "role", "admin").want(200, "bob+x@example.com admin")
	bob := signIn(t, w.Deployment, "bob+x@example.com")
	bob.post("/users/bob+x@example.com/password", "current", harness.Password, "password", "another password").want(200, "Password changed")
	bob.post("/sign-in", "email", "bob+x@example.com", "password", "another password").want(200)
	bob.post("/users/"+sarahEmail, "role", "member", "status", "disabled").want(200, "Saved")
	w.sarah.get("/agents").want(200, "Sign in")
}
