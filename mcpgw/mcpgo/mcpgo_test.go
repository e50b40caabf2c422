package mcpgo_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/mcpgo"
)

type fixture struct {
	*deeplinqtest.Engine
	server *server.MCPServer
	// token holds every tool but delete.
	token               string
	deleted, middleware atomic.Int64
}

func guarded(t *testing.T) *fixture {
	f := &fixture{server: server.NewMCPServer("crm", "1", server.WithTaskCapabilities(true, true, true))}
	f.server.Use(func(next server.ToolHandlerFunc) server.ToolHandlerFunc {
		return func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			f.middleware.Add(1)
			return next(ctx, r)
		}
	})
	f.server.AddTool(mcp.NewTool("find", mcp.WithReadOnlyHintAnnotation(true), mcp.WithNumber("id", mcp.Required()), mcp.WithString("in", mcp.DefaultString("all"))),
		func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return mcp.NewToolResultText(fmt.Sprintf("%s%s %s %s ada@example.com", r.Header.Get("Authorization"), deeplinq.Caller(ctx).User, r.GetString("in", ""), jsonx.Get(r.Params.RawArguments, "id"))), nil
		})
	f.server.AddTool(mcp.NewTool("delete"), f.delete)
	f.server.AddTool(mcp.NewTool("fail"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, errors.New("no mailbox for ada@example.com")
	})
	f.server.AddTool(mcp.NewTool("relay", mcp.WithString("to")), func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if r.GetString("to", "") == "" {
			return mcp.NewToolResultText("arrived"), nil
		}
		return mcp.NewToolResultText(f.send(ctx, "tools/call", `{"name":"`+r.GetString("to", "")+`"}`)), nil
	})
	backend := mcpgo.New("crm", f.server)
	f.Engine = deeplinqtest.New(t, deeplinq.Config{Backends: []mcpgw.ToolBackend{backend}})
	backend.Guard(f.Gateway())
	f.token = f.Grant(deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"crm.find", "crm.fail", "crm.relay"}})
	return f
}

func (f *fixture) delete(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return mcp.NewToolResultText(fmt.Sprint("deletion ", f.deleted.Add(1))), nil
}

// send makes a request of the server in process, and returns its reply as JSON.
func (f *fixture) send(ctx context.Context, method, params string) string {
	reply, _ := json.Marshal(f.server.HandleMessage(ctx, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)))
	return string(reply)
}

func (f *fixture) events(t *testing.T, q audit.Query) int {
	_, total, err := f.Audit().Events(t.Context(), deeplinq.User("sarah"), q)
	require.NoError(t, err)
	return total
}

func TestBothWaysInRunThePipelineOnce(t *testing.T) {
	f := guarded(t)
	ctx := deeplinq.WithToken(t.Context(), f.token)
	const arguments, want = `{"id":1.000000000000000000001}`, "sarah all 1.000000000000000000001 [EMAIL REDACTED]"
	require.Equal(t, want, f.Allow(f.token, "crm.find", arguments).Text())
	require.Contains(t, f.send(ctx, "tools/call", `{"name":"find","arguments":`+arguments+`}`), want)
	require.EqualValues(t, 2, f.middleware.Load())
	require.Equal(t, 2, f.events(t, audit.Query{Tool: "crm.find"}))

	const failure = "no mailbox for [EMAIL REDACTED]"
	require.Equal(t, "Error: "+failure, deeplinq.Text(f.Call(ctx, f.token, "crm.fail", nil)))
	require.Contains(t, f.send(ctx, "tools/call", `{"name":"fail"}`), failure)
}

func TestRefusalsAreExplainedAndRecorded(t *testing.T) {
	f := guarded(t)
	f.server.AddTool(mcp.NewTool("late"), f.delete)
	ctx := deeplinq.WithToken(t.Context(), f.token)
	for params, reason := range map[string]authz.Reason{
		`{"name":"delete"}`: authz.NotDelegated,
		`{"name":"late"}`:   authz.UnknownTool,
		`{"name":"find"}`:   authz.InvalidArguments,
		`{"name":"find","arguments":{"id":1,"id":2}}`: authz.InvalidArguments,
	} {
		before := f.events(t, audit.Query{})
		reply := []byte(f.send(ctx, "tools/call", params))
		require.Equal(t, `"`+string(reason)+`"`, string(jsonx.Get(reply, "result", "_meta", mcpgw.MetaRefusal, "reason")), "%s", reply)
		require.Equal(t, before+1, f.events(t, audit.Query{}))
	}
	require.Contains(t, f.send(t.Context(), "tools/call", `{"name":"delete"}`), `"isError":true`)
	require.Contains(t, f.send(t.Context(), "tools/list", `{}`), `"tools":[]`)
	require.Zero(t, f.deleted.Load())
}

func TestTaskToolsCannotSkipTheGuard(t *testing.T) {
	f := guarded(t)
	f.server.AddTaskTool(mcp.NewTool("export", mcp.WithTaskSupport(mcp.TaskSupportRequired)), func(context.Context, mcp.CallToolRequest) (*mcp.CreateTaskResult, error) {
		return new(mcp.CreateTaskResult), nil
	})
	require.Contains(t, f.send(deeplinq.WithToken(t.Context(), f.token), "tools/call", `{"name":"export","task":{}}`), "not found")
}

func TestAHandlersOwnCallsAreChecked(t *testing.T) {
	f := guarded(t)
	ctx := deeplinq.WithToken(t.Context(), f.token)
	require.Contains(t, f.Allow(f.token, "crm.relay", `{"to":"delete"}`).Text(), "not delegated")
	require.Contains(t, f.Allow(f.token, "crm.relay", `{"to":"relay"}`).Text(), "arrived")
	require.Contains(t, f.send(ctx, "tools/call", `{"name":"relay","arguments":{"to":"relay"}}`), "arrived")
	require.Equal(t, 5, f.events(t, audit.Query{Tool: "crm.relay"}))
}

func TestNamedStepsReplay(t *testing.T) {
	f := guarded(t)
	ctx := deeplinq.WithToken(t.Context(), f.Grant(deeplinq.Grant{User: "sarah", Agent: "cleaner", Permissions: []deeplinq.Permission{"crm.delete"}}))
	for range 2 {
		require.Contains(t, f.send(ctx, "tools/call", `{"name":"delete","_meta":{"dev.deeplinq/idempotency-key":"one"}}`), "deletion 1")
	}
	require.Contains(t, f.send(ctx, "tools/call", `{"name":"delete","_meta":{"dev.deeplinq/idempotency-key":1}}`), "must be a string")
}

func TestOverHTTP(t *testing.T) {
	f := guarded(t)
	site := httptest.NewServer(mcpgo.Authenticate(f.Gateway(), server.NewStreamableHTTPServer(f.server)))
	defer site.Close()

	resp, err := http.Post(site.URL, "application/json", nil)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, http.StatusUnauthorized, resp.StatusCode)

	c, err := client.NewStreamableHttpClient(site.URL, transport.WithHTTPHeaders(map[string]string{"Authorization": "Bearer " + f.token}))
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Initialize(t.Context(), mcp.InitializeRequest{})
	require.NoError(t, err)
	list, err := c.ListTools(t.Context(), mcp.ListToolsRequest{})
	require.NoError(t, err)
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	require.Equal(t, []string{"fail", "find", "relay"}, names)

	find := func() string {
		result, err := c.CallTool(t.Context(), mcp.CallToolRequest{Params: mcp.CallToolParams{Name: "find", Arguments: map[string]int{"id": 7}}})
		require.NoError(t, err)
		return mcp.GetTextFromContent(result.Content[0])
	}
	require.Equal(t, "sarah all 7 [EMAIL REDACTED]", find())
	require.NoError(t, f.Revoke(t.Context(), f.token))
	require.Contains(t, find(), "is revoked")
}

func TestFromTools(t *testing.T) {
	var f fixture
	tool := server.ServerTool{Tool: mcp.NewTool("delete", mcp.WithDescription("Delete all"), mcp.WithReadOnlyHintAnnotation(true)), Handler: f.delete}
	dl := deeplinqtest.New(t, deeplinq.Config{Backends: []mcpgw.ToolBackend{mcpgo.FromTools("crm", tool)}})
	token := dl.Grant(deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"crm:*"}})
	require.Equal(t, "deletion 1", dl.Allow(token, "crm__delete", nil).Text())
	tools, err := dl.Tools(t.Context(), token)
	require.NoError(t, err)
	require.Equal(t, "Delete all", tools[0].Description)
	require.True(t, tools[0].ReadOnly)

	for cause, backend := range map[string]*mcpgo.Backend{"same name": mcpgo.FromTools("crm", tool, tool), "is nil": mcpgo.New("crm", nil)} {
		_, err = deeplinq.Open(t.Context(), deeplinq.Config{Dir: t.TempDir(), Backends: []mcpgw.ToolBackend{backend}})
		require.ErrorContains(t, err, cause)
	}
}
