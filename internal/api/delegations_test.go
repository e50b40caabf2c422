package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/harness"
)

func (s site) authorize(token, tool string, arguments J) harness.Reply {
	return s.Do("POST", "/api/v1/authorize", token, J{"tool": tool, "arguments": arguments}).Want(200)
}

func TestDelegations(t *testing.T) {
	s := start(t)
	a, helper := s.NewAgent(s.Admin, "sdr"), s.NewAgent(s.Admin, "helper")
	excess := s.Do("POST", "/api/v1/auth/delegate", s.Admin, J{"agent_id": a.ID, "permissions": []string{search, "notion:pages:create"}}).Want(422)
	has(t, excess, J{"detail.error": "permission_validation_failed", "detail.invalid_permissions": []string{"notion:pages:create"}, "detail.allowed_permissions": []string{read, search}})
	for _, constraints := range []J{{"ratelimit": 1}, {"rate_limit": 0}, {"max_usage": -1}, {"expires_in_hours": 0}, {"expires_in_hours": 1, "until_revoked": true}, {"rate_limit": "5"}} {
		s.Do("POST", "/api/v1/auth/delegate", s.Admin, J{"agent_id": a.ID, "permissions": []string{search}, "constraints": constraints}).Want(422)
	}
	has(t, s.Delegate(s.Admin, a, J{"until_revoked": true}, search), J{"expires_in": nil})
	parent := s.Delegate(s.Admin, a, J{"rate_limit": 100, "expires_in_hours": 2}, "notion:*")
	has(t, parent, J{"permissions": []string{read, search}, "expires_in": 7200, "constraints.rate_limit": 100})
	token := s.Token(a, nil)

	pass := func(extra J, permissions ...string) harness.Reply {
		extra["target_agent_id"], extra["resource"], extra["permissions"] = helper.ID, "notion", permissions
		return s.Do("POST", "/api/v1/auth/agent-delegate", token, extra)
	}
	has(t, pass(J{}, "slack:channels:list").Want(422), J{"detail.error": "permission_validation_failed"})
	pass(J{"ttl_seconds": 0}, search).Want(422)
	pass(J{"ttl_seconds": 60, "constraints": J{"expires_in_hours": 1}}, search).Want(422)
	pass(J{"ttl_seconds": 60, "constraints": J{"until_revoked": true}}, search).Want(422)
	long := pass(J{"ttl_seconds": 86400}, search).Want(200)
	has(t, long, J{"expires_in": 7200})
	has(t, s.Do("DELETE", "/api/v1/delegations/"+long.Get("delegation_id"), token, nil).Want(200), J{"status": "revoked"})
	s.Do("DELETE", "/api/v1/delegations/"+parent.Get("delegation_id"), token, nil).Want(404)

	child := pass(J{"ttl_seconds": 100, "token_only": true}, search).Want(200)
	has(t, child, J{"expires_in": 100})
	s.Verify(helper, J{"delegation_id": child.Get("delegation_id")}).Want(403)
	childToken := s.Token(helper, J{"delegation_token": child.Get("delegation_token")})
	assert.Contains(t, s.search(childToken).Get("result.content.0.text"), "Quarterly Report")

	has(t, s.Do("GET", "/api/v1/delegations/?agent_id=helper", s.Admin, nil).Want(200), J{
		"total": 2, "delegations.0.delegation_id": child.Get("delegation_id"), "delegations.0.parent_id": parent.Get("delegation_id"),
		"delegations.0.delegator_agent_id": a.ID, "delegations.0.on_behalf_of": harness.AdminEmail, "delegations.0.expires_at": s.at(100 * time.Second),
	})
	has(t, s.Do("DELETE", "/api/v1/delegations/"+parent.Get("delegation_id"), s.Admin, nil).Want(200), J{"status": "revoked"})
	has(t, s.search(childToken), J{"error.code": -32001, "error.data.reason": "revoked"})
	assert.Contains(t, pass(J{}, search).Want(403).Get("detail"), "is revoked")
	assert.Equal(t, []string{"revoked", "revoked", "revoked", "active"}, s.Do("GET", "/api/v1/delegations/", s.Admin, nil).Each("delegations", "status"))

	t.Run("authorize explains and spends nothing", func(t *testing.T) {
		rule := J{search: J{"properties": J{"limit": J{"maximum": 5}}}}
		id := s.Delegate(s.Admin, a, J{"max_usage": 1, "arguments": rule}, search).Get("delegation_id")
		token, fine := s.Token(a, nil), J{"query": "Report", "limit": 5}
		for _, name := range []string{"notion.search_pages", "notion__search_pages", search} {
			has(t, s.authorize(token, name, fine), J{"allowed": true, "reason": "granted", "permission": search})
		}
		has(t, s.authorize(token, "notion.search_pages", J{"query": "x", "limit": 6}), J{"allowed": false, "reason": "argument_refused", "grant_id": id, "argument": "limit"})
		has(t, s.authorize(token, "notion.read_page", J{"page_id": "x"}), J{"allowed": false, "reason": "not_delegated"})
		has(t, s.Call(token, "notion.search_pages", fine), J{"error": ""})
		has(t, s.authorize(token, "notion.search_pages", fine), J{"allowed": false, "reason": "budget_spent"})
	})
}

func TestTasks(t *testing.T) {
	s := start(t)
	_, token := s.agentWith("sdr", search, read)
	create := func(permission string, minutes int) harness.Reply {
		return s.Do("POST", "/api/v1/tasks/", token, J{
			"name": "Research", "description": "Look", "deadline_minutes": minutes, "auto_revoke_on_complete": true,
			"requested_permissions": []J{{"permission_urn": permission, "max_usage": 10, "constraints": J{}}},
		})
	}
	create(search, 0).Want(422)
	create(search, 1441).Want(422)
	has(t, create("notion:pages:create", 60).Want(422), J{"detail.invalid_permissions": []string{"notion:pages:create"}})
	s.Do("POST", "/api/v1/tasks/", token, J{"name": "Empty", "requested_permissions": []J{}}).Want(422)

	made := create(search, 30).Want(201)
	id, deadline := made.Get("task_id"), s.at(30*time.Minute)
	has(t, made, J{"name": "Research", "status": "pending", "agent_id": "sdr", "deadline": deadline, "auto_revoke_on_complete": true, "created_at": s.at(0)})
	assert.JSONEq(t, `[{"permission_urn":"notion:pages:search","max_usage":10,"constraints":{}}]`, made.Get("scoped_permissions"))
	task := "/api/v1/tasks/" + id
	assert.Equal(t, made.Body, s.Do("GET", task, token, nil).Want(200).Body)
	_, stranger := s.agentWith("stranger", search)
	s.Do("GET", task, stranger, nil).Want(404)

	s.Do("POST", task+"/token", token, nil).Want(409)
	has(t, s.Do("POST", task+"/activate", token, nil).Want(200), J{"task_id": id, "status": "active", "started_at": s.at(0)})
	s.Do("POST", task+"/activate", token, nil).Want(409)
	issued := s.Do("POST", task+"/token", token, nil).Want(200)
	has(t, issued, J{"task_id": id, "expires_at": deadline, "scoped_permissions": []string{search}})
	narrow := issued.Get("task_token")
	has(t, claims(t, narrow), J{
		"token_type": "task_token", "task_id": id, "agent_id": "sdr", "owner": harness.AdminEmail, "deadline": deadline,
		"scoped_permissions": `[{"urn":"notion:pages:search","constraints":{}}]`, "auto_revoke_on_complete": true,
	})
	s.Initialize(narrow)
	assert.Equal(t, []string{"notion.search_pages"}, s.RPC(narrow, "tools/list", J{}).Each("result.tools", "name"))
	has(t, s.Do("POST", task+"/complete", token, nil).Want(200), J{"task_id": id, "status": "completed", "completed_at": s.at(0)})
	has(t, s.search(narrow), J{"error.data.reason": "revoked"})

	has(t, s.Do("POST", s.task(token)+"/revoke", token, nil).Want(200), J{"status": "revoked"})
	s.task(token)
	has(t, s.Do("GET", "/api/v1/tasks/", token, nil).Want(200), J{"total": 3, "limit": 50, "offset": 0})
	has(t, s.Do("GET", "/api/v1/tasks/?limit=1&offset=2", token, nil), J{"total": 3, "limit": 1, "offset": 2, "tasks.0.task_id": id})
	s.Engine.Clock.Advance(time.Hour)
	has(t, s.Do("GET", "/api/v1/tasks/?status=pending", token, nil), J{"total": 0, "tasks": []J{}})
	has(t, s.Do("GET", "/api/v1/tasks/?status=expired", token, nil), J{"total": 1})
	s.Do("GET", "/api/v1/tasks/?status=done", token, nil).Want(422)
	s.Do("GET", "/api/v1/tasks/?limit=101", token, nil).Want(422)
}

func TestPolicies(t *testing.T) {
	s := start(t)
	_, token := s.agentWith("sdr", search, read)
	allowed := func(want bool) {
		t.Helper()
		has(t, s.authorize(token, "notion.search_pages", J{"query": "x"}), J{"allowed": want})
	}
	fields := J{"name": "notion-read", "description": "Reading", "agent_id": "sdr", "actions": []string{"read"}, "resources": []string{"notion:pages"}, "effect": "allow"}
	made := s.Do("POST", "/api/v1/policies/", s.Admin, fields).Want(200)
	has(t, made, fields)
	assert.Regexp(t, `^[0-9a-f-]{36}$`, made.Get("id"))
	policy := "/api/v1/policies/" + made.Get("id")
	assert.Equal(t, made.Body, s.Do("GET", policy, s.Admin, nil).Want(200).Body)
	assert.Equal(t, []string{made.Get("id")}, s.Do("GET", "/api/v1/policies/", s.Admin, nil).Each("", "id"))
	assert.JSONEq(t, "[]", string(s.Do("GET", "/api/v1/policies/?skip=1", s.Admin, nil).Body))
	allowed(false)

	has(t, s.Do("PUT", policy, s.Admin, J{"actions": []string{"read", "search"}}).Want(200), J{"name": "notion-read", "effect": "allow"})
	allowed(true)
	s.Do("PUT", policy, s.Admin, J{"effect": "deny"}).Want(200)
	for _, bad := range []J{{"effect": "maybe"}, {"actions": []string{}}, {"resources": []any{nil}}} {
		s.Do("PUT", policy, s.Admin, bad).Want(422)
	}
	has(t, s.Do("PUT", policy, s.Admin, J{"effect": nil, "actions": nil}).Want(200), J{"effect": "deny"})
	allowed(false)
	s.Do("POST", "/api/v1/policies/", s.Admin, J{"name": "incomplete"}).Want(422)
	s.Do("DELETE", policy, s.Admin, nil).Want(200)
	s.Do("GET", policy, s.Admin, nil).Want(404)
	allowed(true)
}
