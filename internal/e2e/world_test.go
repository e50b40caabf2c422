package e2e_test

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
)

type (
	J     = harness.J
	Reply = harness.Reply
)

const (
	aliceEmail = "alice@example.com"
	stepMeta   = "dev.deeplinq/idempotency-key"

	note   = "mcp/crm/note"
	search = "mcp/crm/search"
)

// A world is a deployment with one member, Alice, who owns an agent and has attached the server crm.
type world struct {
	*harness.Deployment
	alice string
	agent harness.Agent
	crm   *mcpmock.Server
	// url is where crm listens, server its route in the API, and connection Alice's attachment.
	url, server, connection string
}

// start makes the test parallel. By default crm has the tools note and search.
func start(t *testing.T, cfg deeplinq.Config, tools ...mcpmock.Tool) *world {
	t.Helper()
	t.Parallel()
	if tools == nil {
		tools = []mcpmock.Tool{mcpmock.Named("note", nil), mcpmock.Named("search", nil)}
	}
	w := &world{crm: mcpmock.New(mcpmock.Config{Tools: tools})}
	w.url = serve(t, w.crm)
	w.Deployment = harness.Start(t, cfg)
	w.alice = w.NewUser(aliceEmail, "member")
	w.agent = w.NewAgent(w.alice, "assistant")
	w.server, w.connection = w.register("crm", w.url)
	return w
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// register adds a server, and attaches it for Alice.
func (w *world) register(slug, url string) (route, connection string) {
	w.T.Helper()
	route = "/v1/mcp-servers/" + w.Do("POST", "/v1/mcp-servers", w.Admin, J{"slug": slug, "name": slug, "url": url}).Want(201).Get("id")
	return route, w.Do("POST", route+"/attach", w.alice, nil).Want(200).Get("connection_id")
}

// grant replaces Alice's standing grant, and returns a token that carries it.
func (w *world) grant(entries ...J) string {
	w.T.Helper()
	w.Do("PUT", "/v1/agents/"+w.agent.ID+"/tools", w.alice, J{"tools": entries}).Want(200)
	return w.Token(w.agent, nil)
}

func auto(tool string) J { return J{"tool_name": tool, "policy": "auto"} }
func ask(tool string) J  { return J{"tool_name": tool, "policy": "requires_approval"} }

// delegate returns a token that carries one new delegation from Alice.
func (w *world) delegate(constraints J, permissions ...string) string {
	w.T.Helper()
	return w.Token(w.agent, J{"delegation_id": w.Delegate(w.alice, w.agent, constraints, permissions...).Get("delegation_id")})
}

// child returns the token of a new agent to which a token's holder has delegated.
func (w *world) child(token, name string, permissions ...string) string {
	w.T.Helper()
	agent := w.NewAgent(w.alice, name)
	made := w.Do("POST", "/api/v1/auth/agent-delegate", token, J{"target_agent_id": name, "permissions": permissions}).Want(200)
	return w.Token(agent, J{"delegation_id": made.Get("delegation_id")})
}

// task returns the token of a new, active task.
func (w *world) task(token, permission string) string {
	w.T.Helper()
	made := w.Do("POST", "/api/v1/tasks/", token, J{"name": "job", "requested_permissions": []J{{"permission_urn": permission}}}).Want(201)
	route := "/api/v1/tasks/" + made.Get("task_id")
	w.Do("POST", route+"/activate", token, nil).Want(200)
	token = w.Do("POST", route+"/token", token, nil).Want(200).Get("task_token")
	w.Initialize(token)
	return token
}

func (w *world) sync(tools ...mcpmock.Tool) Reply {
	w.T.Helper()
	w.crm.SetTools(tools...)
	return w.Do("POST", w.server+"/sync-tools", w.Admin, nil).Want(200)
}

func (w *world) patch(body J) { w.T.Helper(); w.Do("PATCH", w.server, w.Admin, body).Want(200) }

// act posts approve, deny or resume.
func (w *world) act(token, verb, id string) Reply {
	w.T.Helper()
	return w.Do("POST", "/v1/approvals/"+id+"/"+verb, token, nil)
}

func (w *world) status(id string) string {
	w.T.Helper()
	return w.Do("GET", "/v1/approvals/"+id, w.Admin, nil).Want(200).Get("status")
}

func (w *world) listed(token string) []string {
	w.T.Helper()
	return w.RPC(token, "tools/list", J{}).Each("result.tools", "name")
}

func (w *world) received() []*mcpmock.Call { return w.crm.Calls("tools/call") }

func events(c *harness.Client, query string) Reply {
	c.T.Helper()
	return c.Do("GET", "/api/v1/audit/events?"+query, c.Admin, nil).Want(200)
}

func step(c *harness.Client, token, name, tool string, arguments any) Reply {
	c.T.Helper()
	return c.RPC(token, "tools/call", J{"name": tool, "arguments": arguments, "_meta": J{stepMeta: name}})
}

func reworded(name string) mcpmock.Tool {
	return mcpmock.Tool{JSON: `{"name":"` + name + `","description":"Now it does more.","inputSchema":{"type":"object"}}`}
}

// refusal returns a member of the explanation in an error or an isError result.
func refusal(r Reply, member string) string {
	return cmp.Or(r.Get("error.data", member), r.Get("result._meta", mcpgw.MetaRefusal, member))
}

func refused(t *testing.T, r Reply, reason string) Reply {
	t.Helper()
	require.Equal(t, reason, refusal(r, "reason"), "%s", r.Body)
	return r
}

// held returns the id of the approval that a call waits for.
func held(t *testing.T, r Reply) string {
	t.Helper()
	require.Equal(t, "true", refused(t, r, "approval_required").Get("result.isError"))
	return refusal(r, "approval_id")
}

func succeeded(r Reply) bool {
	return r.Get("result.content") != "" && r.Get("result.isError") != "true"
}

// ran returns the text of a successful call.
func ran(t *testing.T, r Reply) string {
	t.Helper()
	require.True(t, succeeded(r), "%s", r.Body)
	return r.Get("result.content.0.text")
}

// together sends twenty requests at once.
func together(send func(i int) Reply) []Reply {
	replies := make([]Reply, 20)
	var all sync.WaitGroup
	for i := range replies {
		all.Go(func() { replies[i] = send(i) })
	}
	all.Wait()
	return replies
}

func successes(replies []Reply) int {
	return len(slices.DeleteFunc(slices.Clone(replies), func(r Reply) bool { return !succeeded(r) }))
}
