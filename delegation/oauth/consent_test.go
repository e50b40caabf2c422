package oauth_test

import (
	"crypto/ed25519"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func (w world) grant() string {
	return w.Do("GET", "/api/v1/delegations/", w.Admin, nil).Want(200).Get("delegations.0.delegation_id")
}

func TestTokensFollowTheConsent(t *testing.T) {
	w := start(t)
	terms := tools(read)
	terms.Lifetime = 8 * time.Hour
	in := w.signIn(terms)
	w.requireWorks(in)
	assert.Equal(t, "not_delegated", w.call(in, write).Want(200).Get("error.data.reason"))
	trail := w.Do("GET", "/api/v1/audit/events?tool="+read, w.Admin, nil).Want(200)
	assert.Equal(t, []string{w.agent(), harness.AdminEmail, w.grant()}, []string{trail.Get("events.0.agent_id"), trail.Get("events.0.on_behalf_of"), trail.Get("events.0.delegation_id")})

	clients, ends := w.Engine.Grants().Clients(), w.Engine.Clock.Now().Add(terms.Lifetime)
	w.Engine.Clock.Advance(time.Minute)
	require.NoError(t, clients.Revise(t.Context(), admin, w.agent(), delegation.Terms{Tools: tools(write).Tools, KeepExpiry: true}))
	assert.Equal(t, "done", w.call(in, write).Get("result.content.0.text"))
	w.GrantAuto(w.Admin, harness.Agent{ID: w.agent()}, read)
	w.requireWorks(in)
	standing, err := clients.Standing(t.Context(), admin, w.agent())
	require.NoError(t, err)
	assert.WithinDuration(t, ends, standing.ExpiresAt, 0, "neither change extends it")

	terms.Lifetime = time.Minute
	require.NoError(t, clients.Revise(t.Context(), admin, w.agent(), terms))
	assert.Equal(t, "60", w.refresh(in).Get("expires_in"))
	w.requireWorks(in)
	w.Engine.Clock.Advance(time.Minute - time.Second)
	in = tokens(w.redeem(w.approve(admin, delegation.Terms{Tools: terms.Tools, KeepExpiry: true})))
	w.requireWorks(in)
	w.Engine.Clock.Advance(time.Second)
	w.requireEnded(in)
	require.ErrorIs(t, clients.Revise(t.Context(), admin, w.agent(), terms), authz.ErrConflict)
	w.requireWorks(w.signIn(tools(read)))
	w.requireEnded(in)

	request, err := w.ask()
	require.NoError(t, err)
	_, err = w.Engine.OAuth().Approve(t.Context(), admin, request, tools("notes.missing"))
	require.ErrorIs(t, err, authz.ErrInvalid)
}

func TestANewConsentRevivesNothing(t *testing.T) {
	w := start(t)
	w.NewUser("ann@example.com", "member")
	ann := authz.Actor{Org: admin.Org, User: "ann@example.com", Role: authz.Member}
	for name, end := range map[string]func(){
		"revoked": func() { w.Do("DELETE", "/api/v1/delegations/"+w.grant(), w.Admin, nil).Want(200) },
		"agent deactivated": func() {
			w.Do("PATCH", "/api/v1/agents/"+w.Engine.Grants().Clients().AgentID(ann, w.client), w.Admin, J{"status": "inactive"}).Want(200)
		},
		"user disabled": func() {
			for _, status := range []string{"disabled", "active"} {
				w.Do("PATCH", "/api/v1/users/"+ann.User, w.Admin, J{"status": status}).Want(200)
			}
		},
	} {
		t.Log(name)
		old, unredeemed := tokens(w.redeem(w.approve(ann, tools(read)))), w.approve(ann, tools(read))
		w.requireWorks(old)
		end()
		w.requireEnded(old)
		w.requireWorks(tokens(w.redeem(w.approve(ann, tools(read)))))
		w.requireEnded(old)
		w.RPC(old.access, "tools/list", nil).Want(401)
		w.redeem(unredeemed).Want(400)
	}
	assert.Equal(t, "1", w.Do("GET", "/api/v1/agents/", w.Admin, nil).Get("total"))
	assert.Equal(t, "6", w.Do("GET", "/api/v1/audit/events?event_type=permission_denied&tool="+read, w.Admin, nil).Get("total"), "refused calls are on the record")
}

func TestTheAgentIsKeylessAndItsUsersAlone(t *testing.T) {
	w := start(t)
	in, id, member := w.signIn(tools(read)), w.agent(), w.NewUser("ann@example.com", "member")
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	w.Do("POST", "/api/v1/vault/agents/"+id+"/rotate-identity", w.Admin, J{"new_public_key": []byte(public)}).Want(403)
	w.Verify(harness.Agent{ID: id, Key: private}, nil).Want(401)
	w.Do("PATCH", "/api/v1/agents/"+id, w.Admin, J{"owner": "ann@example.com"}).Want(403)
	w.Do("PUT", "/v1/agents/"+id+"/tools", member, J{"tools": []J{{"tool_name": write}}}).Want(403)
	w.Do("POST", "/api/v1/auth/delegate", member, J{"agent_id": id, "permissions": []string{"notes:tools:write"}}).Want(403)
	_, err = w.Engine.Narrow(deeplinq.WithToken(t.Context(), w.Engine.Grant(deeplinq.Grant{User: "bo", Agent: "a", Permissions: []authz.Permission{write}})), deeplinq.Grant{Agent: id, Permissions: []authz.Permission{write}})
	require.ErrorIs(t, err, authz.ErrForbidden)
	standing := w.Do("GET", "/api/v1/delegations/?agent_id="+id, w.Admin, nil).Get("delegations.0.delegation_id")
	_, err = w.Engine.Grants().IssueToken(t.Context(), authz.Actor{Org: admin.Org, Role: authz.Operator}, standing)
	require.ErrorIs(t, err, authz.ErrForbidden)
	other := authz.Actor{Org: admin.Org, User: "other@example.com", Role: authz.Admin}
	require.ErrorIs(t, w.Engine.Grants().Clients().Revise(t.Context(), other, id, tools(write)), authz.ErrNotFound)
	assert.NotEqual(t, id, w.Engine.Grants().Clients().AgentID(other, w.client))
	w.requireWorks(in)
}

func TestATokenWorksOnlyAtItsResource(t *testing.T) {
	w := start(t)
	terms := tools(read, write)
	terms.Tools[1].Policy = delegation.RequiresApproval
	gateway, reader := w.signIn(terms, "resource", ""), w.signIn(tools(), "resource", w.API+"/mcp/")
	w.call(gateway, write).Want(200)
	approval := w.Do("GET", "/v1/approvals", w.Admin, nil).Get("approvals.0.id")
	require.NotEmpty(t, approval)

	list := J{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": J{"name": "list_approvals"}}
	assert.Contains(t, w.Do("POST", "/mcp", reader.access, list).Want(200).Get("result.content.0.text"), approval)
	assert.Equal(t, w.agent(), w.Do("GET", "/api/v1/audit/events?event_type=control_plane_read", w.Admin, nil).Get("events.0.agent_id"))
	w.Do("POST", "/mcp", gateway.access, list).Want(401)
	w.call(reader, read).Want(401)

	guarded := httptest.NewServer(w.Engine.Guard("notes:tools:read", http.NotFoundHandler()))
	defer guarded.Close()
	for _, in := range []installation{gateway, reader} {
		w.Do("POST", "/v1/approvals/"+approval+"/approve", in.access, nil).Want(401)
		w.Do("GET", guarded.URL, in.access, nil).Want(401)
		w.Do("GET", w.Gateway+"/proxy/x", in.access, nil, "X-Target-Base-URL", guarded.URL).Want(401)
		assert.Contains(t, w.Do("POST", "/console/approvals/"+approval+"/approve", in.access, nil, "Cookie", "deeplinq_session="+in.access).Want(303).Header.Get("Location"), "/sign-in")
		_, err := w.Engine.Call(t.Context(), in.access, read, nil)
		require.ErrorIs(t, err, authz.ErrUnauthenticated)
		_, err = w.Engine.Narrow(deeplinq.WithToken(t.Context(), in.access), deeplinq.Grant{Agent: "helper", Permissions: []authz.Permission{read}})
		require.ErrorIs(t, err, authz.ErrUnauthenticated)
	}
	assert.Equal(t, "pending", w.Do("GET", "/v1/approvals", w.Admin, nil).Get("approvals.0.status"))

	w.Do("DELETE", "/api/v1/delegations/"+w.grant(), w.Admin, nil).Want(200)
	w.Do("POST", "/mcp", reader.access, list).Want(401)
	w.refresh(reader).Want(400)
	w.requireWorks(gateway)
}

func TestAReaderSeesWhatItsUserSees(t *testing.T) {
	w := start(t)
	w.NewUser("ann@example.com", "member")
	w.signIn(tools(read))
	reader := tokens(w.redeem(w.approve(authz.Actor{Org: admin.Org, User: "ann@example.com"}, tools(), "resource", w.API+"/mcp")))
	list := func() string {
		return string(w.Do("POST", "/mcp", reader.access, J{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": J{"name": "list_delegations"}}).Want(200).Body)
	}
	assert.NotContains(t, list(), w.agent())
	w.Do("PATCH", "/api/v1/users/ann@example.com", w.Admin, J{"role": "admin"}).Want(200)
	assert.Contains(t, list(), w.agent())
}
