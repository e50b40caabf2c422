package api_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"net/http/httptest"
	"net/url"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/issuermock"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

// publicRoutes are the only routes that may answer without a token.
var publicRoutes = []string{
	"POST /api/v1/auth/bootstrap/kubernetes", "POST /api/v1/auth/bootstrap/aws", "POST /api/v1/auth/bootstrap/azure",
	"POST /api/v1/auth/bootstrap/gcp", "POST /api/v1/auth/bootstrap/github", "POST /api/v1/auth/bootstrap/oidc",
	"POST /api/v1/auth/bootstrap/docker", "POST /api/v1/bootstrap/attest",
	"GET /health", "GET /ready", "GET /.well-known/jwks.json", "GET /openapi.json", "POST /api/v1/auth/login",
	"POST /api/v1/auth/agent/challenge", "POST /api/v1/auth/agent/verify", "GET /api/v1/oauth/{service_id}/callback",
	"GET /api/v1/auth/sso/{idp}/authorize", "GET /api/v1/auth/sso/{idp}/callback",
	"GET /api/v1/vault/credentials/{credential_id}/verify",
}

// unauditedWrites are the only routes, other than GETs, that may succeed with no audit event.
var unauditedWrites = []string{"POST /api/v1/authorize", "POST /api/v1/auth/agent/challenge"}

// The kinds of token, as the OpenAPI document names them.
const (
	user     = "userToken"
	agent    = "agentToken"
	operator = "apiToken"
	service  = "internalToken"
	people   = user + " " + operator
)

// A fixture is a request that succeeds on one route. In it, $name stands for an object of the
// first organization, and %name for a value that belongs to nobody.
type fixture struct {
	route string
	// takes lists the kinds of token that the route accepts.
	takes string
	// params fills in the route's {parameter}, and may go on with a query.
	params, body string
	headers      []string
	// status is 200 if it is zero. event is the audit event that success writes.
	status int
	event  string
	// member is what a member who owns none of the objects gets. Zero means that they succeed.
	member int
	// foreign is what another organization gets for the objects, if not 404.
	foreign int
	// session marks a route about the caller's own session, which succeeds on a new one from single sign-on.
	session bool
}

// fixtures has one entry for each route. They succeed in this order, so removals come last.
var fixtures = []fixture{
	{route: "GET /health"},
	{route: "GET /ready"},
	{route: "GET /.well-known/jwks.json"},
	{route: "GET /openapi.json"},
	{route: "POST /api/v1/auth/login", body: `{"email":"admin@example.com","password":"test_password"}`, event: "user_login"},
	{route: "GET /api/v1/auth/sso/{idp}/authorize", params: "keycloak"},
	{route: "GET /api/v1/auth/sso/{idp}/callback", params: "keycloak?%signin", event: "user_login"},
	{route: "POST /api/v1/auth/sso/refresh", takes: user, event: "user_session_refreshed", session: true},
	{route: "POST /api/v1/auth/sso/logout", takes: user, event: "user_logout", session: true},
	{route: "PUT /api/v1/users/{email}/sso-link", takes: people, params: "$user", body: `{"idp":"keycloak"}`, event: "sso_link_allowed", member: 403},
	{route: "DELETE /api/v1/users/{email}/sso-link", takes: people, params: "$user", status: 204, event: "sso_link_withdrawn", member: 403},
	{route: "POST /api/v1/auth/agent/challenge", body: `{"agent_id":"$agent"}`},
	{route: "POST /api/v1/auth/agent/verify", body: `{"agent_id":"$agent","challenge":"%challenge","signature":"%signature"}`, event: "agent_token_issued"},

	{route: "POST /api/v1/organizations/", takes: operator, body: `{"id":"third","admin":{"email":"admin@third.example","password":"test_password"}}`, status: 201, event: "organization_created"},
	{route: "POST /api/v1/users/", takes: people, body: `{"email":"%fresh@example.com","password":"test_password"}`, status: 201, event: "user_created", member: 403},
	{route: "GET /api/v1/users/", takes: people, member: 403},
	{route: "GET /api/v1/users/me", takes: user},
	{route: "PATCH /api/v1/users/{email}", takes: people, params: "$user", body: `{"role":"admin"}`, event: "user_updated", member: 403},

	{route: "POST /api/v1/agents/", takes: people, body: `{"name":"New","public_key":"%key"}`, status: 201, event: "agent_created"},
	{route: "GET /api/v1/agents/", takes: people},
	{route: "GET /api/v1/agents/{agent_id}", takes: people, params: "$agent"},
	{route: "PATCH /api/v1/agents/{agent_id}", takes: people, params: "$agent", body: `{"name":"Renamed"}`, event: "agent_updated", member: 403},
	{route: "GET /v1/agents/{agent_id}/tools", takes: user, params: "$agent"},

	{route: "POST /api/v1/auth/delegate", takes: user, body: `{"agent_id":"$agent","permissions":["notion:pages:search"]}`, event: "delegation_created", member: 422},
	{route: "POST /api/v1/auth/agent-delegate", takes: agent, body: `{"target_agent_id":"$helper","permissions":["notion:pages:search"]}`, event: "delegation_created"},
	{route: "GET /api/v1/delegations/", takes: people},
	{route: "POST /api/v1/authorize", takes: agent, body: `{"tool":"notion.search_pages","arguments":{"query":"x"}}`},

	{route: "POST /api/v1/tasks/", takes: agent, body: `{"name":"Task","requested_permissions":[{"permission_urn":"notion:pages:search"}]}`, status: 201, event: "task_created"},
	{route: "GET /api/v1/tasks/", takes: agent},
	{route: "GET /api/v1/tasks/{task_id}", takes: agent, params: "$pending"},
	{route: "POST /api/v1/tasks/{task_id}/activate", takes: agent, params: "$pending", event: "task_activated"},
	{route: "POST /api/v1/tasks/{task_id}/token", takes: agent, params: "$running", event: "task_token_issued"},
	{route: "POST /api/v1/tasks/{task_id}/complete", takes: agent, params: "$running", event: "task_completed"},
	{route: "POST /api/v1/tasks/{task_id}/revoke", takes: agent, params: "$pending", event: "task_revoked"},

	{route: "POST /api/v1/policies/", takes: people, body: `{"name":"No","agent_id":"$helper","resources":["notion:pages"],"actions":["read"],"effect":"deny"}`, event: "policy_created", member: 403},
	{route: "GET /api/v1/policies/", takes: people, member: 403},
	{route: "GET /api/v1/policies/{policy_id}", takes: people, params: "$policy", member: 403},
	{route: "PUT /api/v1/policies/{policy_id}", takes: people, params: "$policy", body: `{"name":"Renamed"}`, event: "policy_updated", member: 403},
	{route: "DELETE /api/v1/policies/{policy_id}", takes: people, params: "$policy", event: "policy_deleted", member: 403},

	{route: "POST /api/v1/auth/bootstrap/kubernetes", body: `{"sat":"%kubernetes"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/auth/bootstrap/aws", body: `{"token":"%aws"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/auth/bootstrap/azure", body: `{"token":"%azure"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/auth/bootstrap/gcp", body: `{"token":"%gcp"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/auth/bootstrap/github", body: `{"token":"%github"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/auth/bootstrap/oidc", body: `{"token":"%oidc"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/auth/bootstrap/docker", body: `{"runtime_token":"%docker"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/bootstrap/attest", body: `{"platform":"gcp","token":"%gcp"}`, event: "agent_bootstrapped"},
	{route: "POST /api/v1/policies/attestation/", takes: people, body: `{"platform":"docker","selector":"%fresh","agent_name_to_bootstrap":"New"}`, event: "attestation_policy_created", member: 403},
	{route: "GET /api/v1/policies/attestation/", takes: people, member: 403},
	{route: "GET /api/v1/policies/attestation/{policy_id}", takes: people, params: "$attestation", member: 403},
	{route: "PUT /api/v1/policies/attestation/{policy_id}", takes: people, params: "$attestation", body: `{"description":"Changed"}`, event: "attestation_policy_updated", member: 403},
	{route: "POST /api/v1/policies/attestation/{policy_id}/join-tokens", takes: people, params: "$attestation", status: 201, event: "join_token_issued", member: 403},
	{route: "DELETE /api/v1/policies/attestation/{policy_id}", takes: people, params: "$attestation", event: "attestation_policy_deleted", member: 403},

	{route: "POST /api/v1/users/me/services/connect", takes: user, body: `{"service_id":"slack","oauth_token":{"access_token":"xoxp-1"}}`, event: "service_connected"},
	{route: "GET /api/v1/users/me/available-permissions", takes: user},
	{route: "GET /v1/connections", takes: user},
	{route: "GET /api/v1/oauth/{service_id}/authorize", takes: user, params: "github"},
	{route: "GET /api/v1/oauth/{service_id}/callback", params: "github?%callback", event: "service_connected"},
	{route: "POST /api/v1/oauth/{service_id}/refresh", takes: user, params: "$service", event: "token_refreshed", member: 404},
	{route: "GET /api/v1/vault/tokens/{service_id}", takes: agent, params: "$service", headers: []string{internal, harness.InternalToken}, event: "token_revealed", foreign: 403},
	{route: "POST /api/v1/vault/tokens/{service_id}/refresh", takes: service, params: "$service", headers: []string{"X-User-ID", harness.AdminEmail}, event: "token_revealed"},

	{route: "POST /api/v1/vault/store", takes: people, body: `{"name":"%fresh","value":"v"}`, status: 201, event: "secret_stored", member: 403},
	{route: "GET /api/v1/vault/secrets", takes: people, member: 403},
	{route: "GET /api/v1/vault/secrets/{name}/value", takes: people, params: "$secret", event: "secret_revealed", member: 403},
	{route: "GET /api/v1/internal/secrets/{name}/share", takes: service, params: "$secret", event: "share_revealed"},
	{route: "DELETE /api/v1/vault/secrets/{name}", takes: people, params: "$secret", event: "secret_deleted", member: 403},
	{route: "POST /api/v1/vault/credentials", takes: people, body: `{"agent_id":"$agent","ephemeral_public_key":"%ephemeral","signature":"%vouched"}`, status: 201, event: "credential_issued", member: 403},
	{route: "GET /api/v1/vault/credentials/{credential_id}/verify", params: "$credential"},
	{route: "POST /api/v1/vault/credentials/{credential_id}/revoke", takes: people, params: "$credential", event: "credential_revoked", member: 403},

	{route: "GET /v1/approvals", takes: people},
	{route: "GET /v1/approvals/{id}", takes: people + " " + agent, params: "$approval", member: 404},
	{route: "POST /v1/approvals/{id}/approve", takes: user, params: "$approval", event: "approval_approved", member: 404},
	{route: "POST /v1/approvals/{id}/resume", takes: agent, params: "$approval", event: "mcp_tool_call"},
	{route: "POST /v1/approvals/{id}/deny", takes: user, params: "$unwanted", event: "approval_denied", member: 404},

	{route: "POST /v1/mcp-servers", takes: people, body: `{"slug":"%fresh","url":"%upstream"}`, status: 201, event: "mcp_server_registered", member: 403},
	{route: "GET /v1/mcp-servers", takes: people, member: 403},
	{route: "GET /v1/mcp-servers/catalog", takes: user},
	{route: "GET /v1/mcp-servers/{server_id}", takes: people, params: "$server", member: 403},
	{route: "PATCH /v1/mcp-servers/{server_id}", takes: people, params: "$server", body: `{"name":"Renamed"}`, event: "mcp_server_updated", member: 403},
	{route: "POST /v1/mcp-servers/{server_id}/sync-tools", takes: people, params: "$server", event: "mcp_server_synced", member: 403},
	{route: "POST /v1/mcp-servers/{server_id}/accept-tools", takes: people, params: "$server", body: `{"tools":[{"name":"note","hash":"%hash"}]}`, event: "mcp_tools_accepted", member: 403},
	{route: "POST /v1/mcp-servers/{server_id}/attach", takes: user, params: "$server", body: `{"bearer":"the-users-own"}`, event: "service_connected"},
	{route: "PUT /v1/agents/{agent_id}/tools", takes: user, params: "$agent", body: `{"tools":[{"tool_name":"notion.search_pages"}]}`, event: "delegation_replaced", member: 422},

	{route: "POST /api/v1/audit/events", takes: service, body: `{"event_type":"reported"}`, event: "reported"},
	{route: "GET /api/v1/audit/events", takes: people},
	{route: "GET /api/v1/audit/events/{id}", takes: people, params: "$event", member: 404},
	{route: "GET /api/v1/audit/summary", takes: people},

	{route: "DELETE /api/v1/delegations/{id}", takes: people + " " + agent, params: "$child", event: "delegation_revoked", member: 404},
	{route: "DELETE /v1/connections/{id}", takes: people, params: "$connection", status: 204, event: "service_disconnected", member: 404},
	{route: "DELETE /api/v1/users/me/services/{service_id}", takes: user, params: "$service", event: "service_disconnected", member: 404},
	{route: "DELETE /v1/mcp-servers/{server_id}", takes: people, params: "$server", status: 204, event: "mcp_server_deleted", member: 403},
	{route: "POST /api/v1/vault/agents/{agent_id}/rotate-identity", takes: people, params: "$agent", body: `{"new_public_key":"%key"}`, status: 204, event: "agent_key_rotated", member: 403},
	{route: "DELETE /api/v1/agents/{agent_id}", takes: people, params: "$agent", event: "agent_updated", member: 403},
	{route: "POST /api/v1/users/me/password", takes: user, body: `{"current_password":"test_password","new_password":"test_password"}`, status: 204, event: "user_updated"},
	{route: "POST /api/v1/signing-keys/rotate", takes: operator, event: "signing_key_rotated"},
}

// missing holds, for each $name, a well-formed id that nothing has.
var missing = map[string]string{
	"agent": "no-agent", "helper": "no-helper", "service": "gmail",
	"user":        "nobody@example.com",
	"attestation": noUUID,
	"pending":     "task-" + noUUID, "running": "task-" + noUUID, "child": "del-" + noUUID, "policy": noUUID, "connection": "conn-" + noUUID,
	"server": "mcp-" + noUUID, "approval": "apr-" + noUUID, "unwanted": "apr-" + noUUID, "event": "evt-0006000000000000aaaaaaaaaaaaaaaa",
	"secret": "no-secret", "credential": "cred-" + noUUID,
}

const noUUID = "00000000-0000-4000-8000-000000000000"

// populate makes what the fixtures name, and returns the tokens of the agent and of its task.
func (s site) populate() (objects, values map[string]string, agentToken, taskToken string) {
	mock := mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{mcpmock.Named("note", mcpmock.Echo)}})
	upstream := httptest.NewServer(mock)
	s.T.Cleanup(upstream.Close)
	server := s.AddServer("first-crm", upstream.URL, nil).Get("id")
	mock.SetTools(mcpmock.Tool{JSON: `{"name":"note","description":"Changed","inputSchema":{"type":"object"}}`})
	s.Do("POST", "/v1/mcp-servers/"+server+"/sync-tools", s.Admin, nil).Want(200)

	callback, _ := s.beginFlow(s.Admin, "")
	s.Do("GET", callback, "", nil).Want(200)
	callback, _ = s.beginFlow(s.Admin, "")
	unfinished, err := url.Parse(callback)
	require.NoError(s.T, err)

	signIn, _ := s.beginSignIn("")
	a, agentToken := s.agentWith("first-agent", search, "github:repos:list")
	helper := s.NewAgent(s.Admin, "first-helper")
	s.Do("PUT", "/v1/agents/"+a.ID+"/tools", s.Admin, J{"tools": []J{{"tool_name": "mcp/first-crm/note"}}}).Want(200)
	s.Call(agentToken, "mcp/first-crm/note", J{"n": 1})
	s.Call(agentToken, "mcp/first-crm/note", J{"n": 2})
	approvals := s.Do("GET", "/v1/approvals", s.Admin, nil).Each("approvals", "id")
	require.Len(s.T, approvals, 2)
	s.Do("POST", "/api/v1/users/", s.Admin, J{"email": sarah, "password": harness.Password}).Want(201)
	pending, running := s.task(agentToken), s.task(agentToken)
	taskToken = s.taskToken(agentToken, running)
	challenge := s.Do("POST", "/api/v1/auth/agent/challenge", "", J{"agent_id": a.ID}).Get("challenge")

	s.Do("POST", "/api/v1/vault/store", s.Admin, J{"name": "first-secret", "value": "v"}).Want(201)
	ephemeral := credentialRequest(s.T, a)

	objects = map[string]string{
		"secret": "first-secret", "credential": s.Do("POST", "/api/v1/vault/credentials", s.Admin, credentialRequest(s.T, a)).Want(201).Get("credential_id"),
		"agent": a.ID, "helper": helper.ID, "user": sarah, "service": "github", "server": server, "approval": approvals[0], "unwanted": approvals[1],
		"pending": pending[len("/api/v1/tasks/"):], "running": running[len("/api/v1/tasks/"):],
		"child":      s.Do("POST", "/api/v1/auth/agent-delegate", agentToken, J{"target_agent_id": helper.ID, "permissions": []string{search}}).Want(200).Get("delegation_id"),
		"policy":     s.Do("POST", "/api/v1/policies/", s.Admin, J{"name": "p", "agent_id": helper.ID, "resources": []string{"notion:pages"}, "actions": []string{"*"}}).Want(200).Get("id"),
		"connection": s.Do("GET", "/v1/connections", s.Admin, nil).Get("connections.0.id"),
		"event":      s.Do("GET", "/api/v1/audit/events", s.Admin, nil).Get("events.0.id"),
	}
	return objects, map[string]string{
		"ephemeral": base64.StdEncoding.EncodeToString(ephemeral["ephemeral_public_key"].([]byte)), "vouched": base64.StdEncoding.EncodeToString(ephemeral["signature"].([]byte)),
		"upstream": upstream.URL, "callback": unfinished.RawQuery, "signin": signIn.RawQuery, "hash": s.Do("GET", "/v1/mcp-servers/"+server, s.Admin, nil).Get("tools.0.hash"),
		"challenge": challenge, "signature": base64.URLEncoding.EncodeToString(ed25519.Sign(a.Key, []byte(challenge))),
	}, agentToken, taskToken
}

// populateWorkloads adds a Docker policy to the walk's objects, and each platform's token to its values.
func (s site) populateWorkloads(objects, values map[string]string) {
	create := func(platform attest.Platform, selector string) string {
		return s.Do("POST", attestationPolicies, s.Admin, J{"platform": platform, "selector": selector, "agent_name_to_bootstrap": "first-workload"}).Want(200).Get("id")
	}
	for _, issuer := range s.issuers {
		platform := issuer.Trusted.Platform
		create(platform, issuermock.Selectors[platform])
		values[string(platform)] = issuer.Token(nil)
	}
	objects["attestation"] = create(attest.Docker, "first-container")
	values["docker"] = s.Do("POST", attestationPolicies+objects["attestation"]+"/join-tokens", s.Admin, nil).Want(201).Get("runtime_token")
}
