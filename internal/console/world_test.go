package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

const (
	sarahEmail = "sarah@example.com"
	find       = "mcp/crm/find"
	refund     = "mcp/crm/refund"
)

type object = harness.J

// A world has the server crm, and the member Sarah, whose agent may find freely and refund with approval.
type world struct {
	*harness.Deployment
	crm                      *mcpmock.Server
	admin, sarah             *browser
	agent                    harness.Agent
	server, user, agentToken string
}

func listen(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func describedTool(name, description string) mcpmock.Tool {
	return mcpmock.Tool{JSON: fmt.Sprintf(`{"name":%q,"description":%q,"inputSchema":{"type":"object"}}`, name, description), Handler: mcpmock.Echo}
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{Deployment: harness.Start(t, deeplinq.Config{Services: &deeplinq.Services{}})}
	w.crm = mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{describedTool("find", "Finds a customer."), describedTool("refund", "Refunds an order.")}})
	w.server = w.AddServer("crm", listen(t, w.crm), nil).Get("id")
	w.user = w.NewUser(sarahEmail, "member")
	w.admin, w.sarah, w.agent = signIn(t, w.Deployment, harness.AdminEmail), signIn(t, w.Deployment, sarahEmail), w.NewAgent(w.user, "helper")
	w.sarah.post("/connections/mcp:"+w.server+"/authorize").want(200, "Attached.")
	w.sarah.post("/agents/helper/tools", "tool:mcp:crm:find", "auto", "tool:mcp:crm:refund", "requires_approval").want(200, "2 permissions")
	w.agentToken = w.Token(w.agent, nil)
	return w
}

// refusal makes a call, and returns a member of its refusal, or "" if it ran.
func (w *world) refusal(token, tool string, arguments any, member string) string {
	r := w.Call(token, tool, arguments)
	return r.Get("error.data", member) + r.Get("result._meta", "dev.deeplinq/refusal", member)
}

func (w *world) reason(tool string) string { return w.refusal(w.agentToken, tool, object{}, "reason") }

func (w *world) newestGrant() string {
	return w.Do("GET", "/api/v1/delegations", w.user, nil).Want(200).Get("delegations.0.delegation_id")
}
