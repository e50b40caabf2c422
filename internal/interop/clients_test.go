package interop_test

import (
	"encoding/json"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

// runTypeScript has each TypeScript client go through one of client.mjs's scenarios.
func runTypeScript(t *testing.T, d *harness.Deployment, token, scenario string) {
	for _, kind := range []string{"1.x", "2.x-legacy", "2.x-modern"} {
		t.Run(kind, func(t *testing.T) {
			output(t, nodetest.Command(t, "client.mjs", kind, d.Gateway+"/mcp", token, scenario))
		})
	}
}

func TestTypeScriptClientsUseAnHTTPServer(t *testing.T) {
	t.Parallel()
	url := startEverything(t)
	d := harness.Start(t, deeplinq.Config{})
	runTypeScript(t, d, grantAll(d, d.AddServer("all", url, nil)), "everything")
}

func TestTypeScriptClientsUseAStdioServer(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, deeplinq.Config{StdioServers: map[string]registry.StdioServer{
		"all": {Command: "node", Args: []string{npmScript(t, "server-everything"), "stdio"}},
	}})
	path := "/v1/mcp-servers/" + d.Do("GET", "/v1/mcp-servers", d.Admin, nil).Want(200).Get("servers.0.id")
	d.Do("POST", path+"/attach", d.Admin, nil).Want(200)
	runTypeScript(t, d, grantAll(d, d.Do("GET", path, d.Admin, nil).Want(200)), "everything")
}

func TestResourcesLeadBackToTheirOwnServer(t *testing.T) {
	t.Parallel()
	url := startEverything(t)
	d := harness.Start(t, deeplinq.Config{})
	runTypeScript(t, d, grantAll(d, d.AddServer("all", url, nil), d.AddServer("the_twin", url, nil)), "twins")
}

func TestTypeScriptClientsMeetARequestForInput(t *testing.T) {
	t.Parallel()
	nodetest.Modules(t)
	d := harness.Start(t, deeplinq.Config{})
	runTypeScript(t, d, grantAll(d, d.AddServer("fixture", startFixture(t), nil)), "question")
}

func TestGoClients(t *testing.T) {
	t.Parallel()
	for _, upstream := range []struct {
		name                  string
		start                 func(*testing.T) string
		tool, arguments, want string
	}{
		{"server-everything", startEverything, "up__echo", `{"message":"ada@example.com"}`, "Echo: [EMAIL REDACTED]"},
		// This tool's argument must be mirrored in a header, on both legs.
		{"go-sdk fixture", startFixture, "up__test_x_mcp_header", `{"region":"north"}`, "north"},
	} {
		t.Run(upstream.name, func(t *testing.T) {
			url := upstream.start(t)
			d := harness.Start(t, deeplinq.Config{})
			server := d.AddServer("up", url, nil)
			endpoint, token, count := d.Gateway+"/mcp", grantAll(d, server), len(server.Each("tools", "name"))
			check := func(t *testing.T, got report, version string) {
				assert.Equal(t, version, got.Version)
				assert.Len(t, got.Tools, count)
				assert.Contains(t, got.Tools, upstream.tool)
				require.Len(t, got.Result.Content, 1)
				assert.False(t, got.Result.IsError)
				assert.Contains(t, mcp.GetTextFromContent(got.Result.Content[0]), upstream.want)
			}
			t.Run("go-sdk", func(t *testing.T) {
				var got report
				printed := output(t, goPeer(t, "sdk-client", endpoint, token, upstream.tool, upstream.arguments))
				require.NoError(t, json.Unmarshal([]byte(printed), &got))
				check(t, got, mcp.ProtocolVersion20260728)
			})
			for _, version := range mcp.ValidProtocolVersions {
				t.Run("mcp-go "+version, func(t *testing.T) {
					check(t, useMCPGo(t, endpoint, token, version, upstream.tool, upstream.arguments), version)
				})
			}
		})
	}
}

// A report is what a Go client saw.
type report struct {
	Version string
	Tools   []string
	Result  *mcp.CallToolResult
}

func useMCPGo(t *testing.T, endpoint, token, version, tool, arguments string) (r report) {
	c, err := client.NewStreamableHttpClient(endpoint, transport.WithHTTPHeaders(map[string]string{"Authorization": "Bearer " + token}))
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.Start(t.Context()))
	hello, err := c.Initialize(t.Context(), mcp.InitializeRequest{Params: mcp.InitializeParams{
		ProtocolVersion: version, ClientInfo: mcp.Implementation{Name: "interop", Version: "1"},
	}})
	require.NoError(t, err)
	r.Version = hello.ProtocolVersion
	list, err := c.ListTools(t.Context(), mcp.ListToolsRequest{})
	require.NoError(t, err)
	for _, listed := range list.Tools {
		r.Tools = append(r.Tools, listed.Name)
	}
	r.Result, err = c.CallTool(t.Context(), mcp.CallToolRequest{Params: mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)}})
	require.NoError(t, err)
	return r
}
