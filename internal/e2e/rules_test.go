package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func TestAStoredPolicyCanAskForAnAdmin(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(auto(note), auto(search))
	helper := w.child(token, "helper", "mcp:crm:note")
	w.Do("POST", "/api/v1/policies/", w.Admin, J{
		"name": "four eyes", "agent_id": w.agent.ID, "effect": "require_admin_approval", "resources": []string{"mcp:crm"}, "actions": []string{"note"},
	}).Want(200)
	ran(t, w.Call(token, search, J{}))
	id := held(t, w.Call(helper, note, J{}))
	w.act(w.alice, "approve", id).Want(403)
	w.act(w.alice, "deny", id).Want(200)
}

func TestPromptsAndResourcesAreHeldLikeTools(t *testing.T) {
	w := start(t, deeplinq.Config{})
	wiki := mcpmock.New(mcpmock.Config{
		Prompts: []mcpmock.Tool{{JSON: `{"name":"greet"}`, Handler: mcpmock.Result(`{"messages":[]}`)}},
		Methods: map[string]mcpmock.Handler{"resources/read": mcpmock.Result(`{"contents":[]}`)},
	})
	w.register("wiki", serve(t, wiki))
	permissions := []string{"mcp-prompt:wiki:greet", "mcp-resource:wiki:read"}
	token := w.delegate(J{"require_approval": permissions}, permissions...)
	prompt := w.RPC(token, "prompts/list", J{}).Get("result.prompts.0.name")
	for method, params := range map[string]J{"prompts/get": {"name": prompt}, "resources/read": {"uri": "wiki://home"}} {
		id := refusal(refused(t, w.RPC(token, method, params), "approval_required"), "approval_id")
		w.act(w.alice, "approve", id).Want(200)
		assert.NotEmpty(t, w.RPC(token, method, params).Get("result"))
		refused(t, w.RPC(token, method, params), "approval_required")
		assert.Len(t, wiki.Calls(method), 1)
	}
}
