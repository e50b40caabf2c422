package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

// TestMain lets the test binary stand in for a stdio server.
func TestMain(m *testing.M) {
	if os.Getenv("E2E_STDIO_SERVER") == "" {
		os.Exit(m.Run())
	}
	s := server.NewMCPServer("files", "1")
	s.AddTool(mcp.NewTool("write"), func(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(r.GetString("text", "")), nil
	})
	if server.ServeStdio(s) != nil {
		os.Exit(1)
	}
}

func TestEveryKindOfBackendWaitsForApproval(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	type post struct {
		Channel string `json:"channel"`
		Text    string `json:"text"`
	}
	w := start(t, deeplinq.Config{
		Tools:        []deeplinq.FuncTool{deeplinq.Func("app.post", "Post", func(_ context.Context, p post) (string, error) { return p.Text, nil })},
		Services:     &deeplinq.Services{URLs: map[string]string{"slack": serve(t, fakes.NewSlack("slack-token"))}},
		StdioServers: map[string]registry.StdioServer{"files": {Command: self, Env: map[string]string{"E2E_STDIO_SERVER": "1"}}},
	})
	w.Connect(w.alice, "slack", "slack-token", "chat:write")
	w.Do("POST", "/v1/mcp-servers/"+w.Do("GET", "/v1/mcp-servers", w.Admin, nil).Get("servers.1.id")+"/attach", w.alice, nil).Want(200)
	token := w.grant(ask("app.post"), ask("slack.send_message"), ask(note), ask("mcp/files/write"))

	for _, tool := range []string{"app.post", "slack.send_message", note, "mcp/files/write"} {
		arguments, used := post{fakes.SlackChannel, "shipped"}, []string{}
		for _, resume := range []func(id string) string{
			func(string) string { return ran(t, w.Call(token, tool, arguments)) },
			func(id string) string { return ran(t, w.Call(token, "deeplinq.resume_approval", J{"approval_id": id})) },
			func(id string) string { return w.act(token, "resume", id).Want(200).Get("content.0.text") },
			func(id string) string { return deeplinq.Text(w.Engine.Resume(t.Context(), token, id)) },
		} {
			id := held(t, w.Call(token, tool, arguments))
			require.NotContains(t, used, id, tool)
			assert.Equal(t, "approval_required", w.act(token, "resume", id).Want(403).Get("detail.reason"))
			w.act(w.alice, "approve", id).Want(200)
			assert.Contains(t, resume(id), "shipped", tool)
			assert.Equal(t, "used", w.status(id))
			used = append(used, id)
		}
		assert.ElementsMatch(t, used, events(&w.Client, "event_type=mcp_tool_call&tool="+tool).Each("events", "approval_id"))
	}
	assert.Len(t, w.received(), 4)
}

func TestAnApprovalIsForOneExactCall(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note), ask(search))
	call := func(token, tool, arguments string) Reply {
		return w.Do("POST", w.Gateway+"/mcp", token, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments))
	}
	const exact = `{"id":9007199254740993,"text":"hi"}`
	first := call(token, note, exact)
	id := held(t, first)
	assert.Contains(t, first.Get("result.content.0.text"), refusal(first, "url"))
	assert.True(t, strings.HasPrefix(refusal(first, "url"), w.API) && strings.HasSuffix(refusal(first, "url"), id))
	assert.Equal(t, id, held(t, call(token, "crm__note", `{ "text": "h\u0069", "id": 9007199254740993 }`)), "spelling is not a change")
	assert.Equal(t, exact, w.Do("GET", "/v1/approvals?status=pending", w.alice, nil).Get("approvals.0.arguments"))
	w.act(w.alice, "approve", id).Want(200)

	otherGrant, helper := w.delegate(nil, "mcp:crm:note"), w.child(token, "helper", "mcp:crm:note")
	for change, r := range map[string]Reply{
		"a number that is the same as a float": call(token, note, `{"id":9007199254740992,"text":"hi"}`),
		"an argument more":                     call(token, note, `{"id":9007199254740993,"text":"hi","cc":null}`),
		"tool":                                 call(token, search, exact),
		"grant":                                call(otherGrant, note, exact),
		"agent":                                call(helper, note, exact),
		"task":                                 call(w.task(token, "mcp:crm:note"), note, exact),
	} {
		assert.NotEqual(t, id, held(t, r), change)
	}
	w.act(otherGrant, "resume", id).Want(409)
	w.act(helper, "resume", id).Want(404)
	assert.Equal(t, []string{"helper"}, events(&w.Client, "tool=deeplinq.resume_approval").Each("events", "agent_id"))
	require.Empty(t, w.received())

	assert.Equal(t, exact, w.act(token, "resume", id).Want(200).Get("content.0.text"))
	assert.Equal(t, exact, events(&w.Client, "event_type=mcp_tool_call").Get("events.0.arguments"))
	assert.Contains(t, w.act(token, "resume", id).Want(409).Get("detail"), "already used")
	assert.Equal(t, "invalid_arguments", events(&w.Client, "limit=1").Get("events.0.reason"), "the caller's mistake, and no fault of ours")
	assert.Len(t, w.received(), 1)
}

func TestWhoDecides(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	id := held(t, w.Call(token, note, J{}))
	for _, verb := range []string{"approve", "deny"} {
		for _, notAPerson := range []string{"", token, w.task(token, "mcp:crm:note"), harness.APIToken, harness.InternalToken} {
			assert.Contains(t, []int{401, 403}, w.act(notAPerson, verb, id).Status)
		}
	}
	for _, stranger := range []string{w.NewUser("bob@example.com", "member"), w.NewOrg("other")} {
		w.act(stranger, "approve", id).Want(404)
		w.Do("GET", "/v1/approvals/"+id, stranger, nil).Want(404)
		assert.Empty(t, w.Do("GET", "/v1/approvals", stranger, nil).Each("approvals", "id"))
	}
	polled := w.Do("GET", "/v1/approvals/"+id, token, nil).Want(200)
	assert.Equal(t, "pending", polled.Get("status"))
	assert.Empty(t, polled.Get("arguments"))

	assert.Equal(t, harness.AdminEmail, w.act(w.Admin, "approve", id).Want(200).Get("decided_by"))
	w.act(w.alice, "approve", id).Want(409)
	decision := events(&w.Client, "event_type=approval_approved")
	assert.Equal(t, []string{harness.AdminEmail}, decision.Each("events", "on_behalf_of"))
	assert.Equal(t, id, decision.Get("events.0.approval_id"))

	// The rule tightens after the decision, so that decision no longer counts.
	w.patch(J{"tool_policies": J{note: "require_admin_approval"}})
	w.act(token, "resume", id).Want(409)
	id = held(t, w.Call(token, note, J{}))
	w.act(w.alice, "approve", id).Want(403)
	w.act(w.Admin, "approve", id).Want(200)
	ran(t, w.Call(token, note, J{}))

	own := w.NewAgent(w.Admin, "the-admins-agent")
	w.Do("POST", w.server+"/attach", w.Admin, nil).Want(200)
	w.GrantAuto(w.Admin, own, note)
	w.act(w.Admin, "approve", held(t, w.Call(w.Token(own, nil), note, J{}))).Want(403)
}

func TestWhatAsksForApproval(t *testing.T) {
	w := start(t, deeplinq.Config{})
	rule := func(r Reply) string { held(t, r); return refusal(r, "rule") }
	assert.Equal(t, "require_approval", rule(w.Call(w.grant(J{"tool_name": note}), note, J{})), "the default for an external tool")
	delegated := w.delegate(nil, "mcp:crm:note")
	assert.Equal(t, "tool_grant", rule(w.Call(delegated, note, J{})))
	assert.Contains(t, w.listed(delegated), "deeplinq.resume_approval")

	w.grant(auto(note))
	ran(t, w.Call(delegated, note, J{}))
	assert.Equal(t, []string{note}, w.listed(delegated))
	refused(t, w.Call(delegated, "deeplinq.resume_approval", J{"approval_id": "apr"}), "unknown_tool")

	strict := w.delegate(J{"require_approval": []string{"mcp:crm:note"}}, "mcp:crm:note")
	assert.Equal(t, "require_approval", rule(w.Call(w.child(strict, "helper", "mcp:crm:note"), note, J{})), "a child sheds nothing")

	small := J{"properties": J{"amount": J{"type": "number", "maximum": 100}}}
	byDelegation := w.delegate(J{"approve_unless": J{"mcp:crm:note": small}}, "mcp:crm:note")
	w.grant(auto(note), J{"tool_name": search, "policy": "auto", "approve_unless": small})
	for tool, token := range map[string]string{note: byDelegation, search: w.Token(w.agent, nil)} {
		ran(t, w.Call(token, tool, J{"amount": 100}))
		for _, arguments := range []J{{"amount": 100.01}, {"amount": "5"}, {}} {
			assert.Equal(t, "approve_unless", rule(w.Call(token, tool, arguments)))
		}
		assert.Contains(t, w.listed(token), "deeplinq.resume_approval")
	}

	w.patch(J{"tool_policies": J{note: "require_approval"}})
	assert.Equal(t, "tool_policy", rule(w.Call(delegated, note, J{})))
	assert.Len(t, w.received(), 3)
}

func TestApprovalsOutliveProcessesAndTokensForADay(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	var ids [4]string
	for i := range ids {
		ids[i] = held(t, w.Call(token, note, J{"n": i}))
	}
	soon, late, denied := ids[0], ids[1], ids[2]
	w.Restart()
	w.act(w.alice, "approve", soon).Want(200)
	w.act(w.alice, "approve", late).Want(200)
	w.act(w.alice, "deny", denied).Want(200)
	w.Restart()

	w.Engine.Clock.Advance(approval.Lifetime - time.Second)
	w.act(token, "resume", soon).Want(401)
	token, w.alice = w.Token(w.agent, nil), w.Login(aliceEmail)
	w.act(token, "resume", soon).Want(200)
	refused(t, w.Call(token, note, J{"n": 2}), "approval_denied")

	w.Engine.Clock.Advance(time.Second)
	assert.Contains(t, w.act(token, "resume", late).Want(409).Get("detail"), "expired")
	w.act(w.alice, "approve", ids[3]).Want(409)
	assert.ElementsMatch(t, []string{late, ids[3]}, w.Do("GET", "/v1/approvals?status=expired", w.alice, nil).Each("approvals", "id"))
	for i, id := range ids {
		assert.NotEqual(t, id, held(t, w.Call(token, note, J{"n": i})))
	}
	assert.Len(t, w.received(), 1)
}

func TestAnApprovalCanBeTakenBackAndGrantsNothing(t *testing.T) {
	w := start(t, deeplinq.Config{})
	w.grant(ask(note))
	token := w.delegate(J{"max_usage": 1}, "mcp:crm:note")
	var ids [3]string
	for i := range ids {
		ids[i] = held(t, w.Call(token, note, J{"n": i}))
		w.act(w.alice, "approve", ids[i]).Want(200)
	}
	w.act(w.alice, "deny", ids[0]).Want(200)
	w.act(w.alice, "approve", ids[0]).Want(409)
	assert.Equal(t, "approval_denied", w.act(token, "resume", ids[0]).Want(403).Get("detail.reason"))

	w.act(token, "resume", ids[1]).Want(200) // waiting spent nothing
	w.act(w.alice, "deny", ids[1]).Want(409)
	assert.Equal(t, "budget_spent", w.act(token, "resume", ids[2]).Want(403).Get("detail.reason"))
	grant := w.Do("GET", "/v1/approvals/"+ids[2], w.alice, nil).Get("grant_id")
	w.Do("DELETE", "/api/v1/delegations/"+grant, w.alice, nil).Want(200)
	assert.Equal(t, "revoked", w.act(token, "resume", ids[2]).Want(403).Get("detail.reason"))
	assert.Equal(t, "approved", w.status(ids[2]))
	assert.Len(t, w.received(), 1)
}

func TestAChangedToolVoidsItsApprovals(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note), ask(search))
	pending, approved, other := held(t, w.Call(token, note, J{"n": 1})), held(t, w.Call(token, note, J{"n": 2})), held(t, w.Call(token, search, J{}))
	w.act(w.alice, "approve", approved).Want(200)

	w.sync(reworded("note"), mcpmock.Named("search", nil))
	w.sync(mcpmock.Named("note", nil), mcpmock.Named("search", nil)) // and back, before anyone looks
	assert.Contains(t, w.act(token, "resume", approved).Want(409).Get("detail"), "void")
	w.act(w.alice, "approve", pending).Want(409)
	assert.NotEqual(t, approved, held(t, w.Call(token, note, J{"n": 2})))
	assert.ElementsMatch(t, []string{pending, approved}, w.Do("GET", "/v1/approvals?status=void", w.alice, nil).Each("approvals", "id"))
	assert.Equal(t, "pending", w.status(other))
	assert.Empty(t, w.received())
}

func TestWhatWasShownAsVoidStaysVoid(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	for way, look := range map[string]func(id string) string{
		"get":  w.status,
		"list": func(string) string { return w.Do("GET", "/v1/approvals", w.alice, nil).Get("approvals.0.status") },
		"deny": func(id string) string { return w.act(w.alice, "deny", id).Want(409).Get("detail") },
	} {
		id := held(t, w.Call(token, note, J{"way": way}))
		w.act(w.alice, "approve", id).Want(200)
		w.patch(J{"status": "disabled"})
		assert.Contains(t, look(id), "void", way)
		w.patch(J{"status": "active"})
		assert.Equal(t, 409, w.act(token, "resume", id).Status, way)
	}
}

func TestAReplicaThatLagsVoidsNothing(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token, replica := w.grant(ask(note)), w.Replica()
	for i := range 6 {
		w.sync([]mcpmock.Tool{reworded("note"), mcpmock.Named("note", nil)}[i%2])
		id := held(t, w.Call(token, note, J{}))
		assert.Equal(t, []string{id}, replica.Do("GET", "/v1/approvals?status=pending", w.alice, nil).Each("approvals", "id"))
	}
}

func TestTwentyRepeatsOfAnApprovedCallRunItOnce(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	replicas := []*harness.Deployment{w.Deployment, w.Replica()}
	repeat := func(i int) Reply { return replicas[i%2].Call(token, note, J{}) }

	asked := together(repeat)
	id := held(t, asked[0])
	for _, r := range asked {
		assert.Equal(t, id, held(t, r))
	}
	w.act(w.alice, "approve", id).Want(200)
	assert.Equal(t, 1, successes(together(repeat)))
	assert.Len(t, w.received(), 1)

	again := w.Do("GET", "/v1/approvals?status=pending", w.alice, nil).Each("approvals", "id")
	require.Len(t, again, 1, "the other nineteen ask once between them")
	w.act(w.alice, "approve", again[0]).Want(200)
	assert.Equal(t, 1, successes(together(func(i int) Reply {
		return replicas[i%2].Call(token, "deeplinq.resume_approval", J{"approval_id": again[0]})
	})))
	assert.Len(t, w.received(), 2)
}

func TestHeldArgumentsAndResultsAreSealedAtRest(t *testing.T) {
	dir := t.TempDir()
	const plainResult = "a result that only the agent reads"
	w := start(t, deeplinq.Config{Dir: dir}, mcpmock.Named("note", mcpmock.Result(string(mcpmock.Text(plainResult)))))
	token := w.grant(J{"tool_name": note, "policy": "auto", "approve_unless": J{"properties": J{"to": J{"pattern": "@acme.example$"}}}})
	id := held(t, step(&w.Client, token, "send", note, J{"to": fakes.Email}))
	assert.Equal(t, fakes.Email, w.act(w.alice, "approve", id).Want(200).Get("arguments.to"), "the person sees it unmasked")
	w.act(token, "resume", id).Want(200)

	files, err := filepath.Glob(filepath.Join(dir, "*.db*"))
	require.NoError(t, err)
	var stored strings.Builder
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		stored.Write(data)
	}
	for text, want := range map[string]bool{id: true, fakes.Email: false, plainResult: false} {
		assert.Equal(t, want, strings.Contains(stored.String(), text), text)
	}
}

func TestAnAgentCannotFloodItsUser(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	for batch := range 5 {
		together(func(i int) Reply { return w.Call(token, note, J{"n": batch*20 + i}) })
	}
	refused(t, w.Call(token, note, J{"n": 100}), "too_many_approvals")
	w.act(w.alice, "deny", held(t, w.Call(token, note, J{"n": 0}))).Want(200)
	assert.Zero(t, successes(together(func(i int) Reply { return w.Call(token, note, J{"n": 100 + i}) })))
	assert.Equal(t, "100", w.Do("GET", "/v1/approvals?status=pending&limit=1", w.alice, nil).Get("total"), "the one free place is taken once")

	w.Engine.Clock.Advance(approval.Lifetime)
	held(t, w.Call(w.Token(w.agent, nil), note, J{"n": 200}))
}
