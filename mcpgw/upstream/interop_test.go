package upstream_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

// realServer is built on mcp-go. Its wait tool reports its start as progress,
// and ends only when cancelled, which the cancelled tool waits for.
func realServer() *server.MCPServer {
	s := server.NewMCPServer("real", "1", server.WithPaginationLimit(2))
	cancelled := make(chan bool, 1)
	s.AddTool(mcp.NewTool("echo"), func(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(strconv.Itoa(r.GetInt("n", 0))), nil
	})
	s.AddTool(mcp.NewTool("wait"), func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		err := s.SendNotificationToClient(ctx, "notifications/progress", map[string]any{"progressToken": r.Params.Meta.ProgressToken, "progress": 1})
		<-ctx.Done()
		cancelled <- true
		return nil, errors.Join(err, ctx.Err())
	})
	s.AddTool(mcp.NewTool("cancelled"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(fmt.Sprint(<-cancelled)), nil
	})
	s.AddPrompt(mcp.NewPrompt("hello"), func(context.Context, mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return mcp.NewGetPromptResult("greeting", nil), nil
	})
	s.AddResource(mcp.NewResource("file:///é", "e"), func(context.Context, mcp.ReadResourceRequest) ([]mcp.ResourceContents, error) {
		return []mcp.ResourceContents{mcp.TextResourceContents{URI: "file:///é", Text: "contents"}}, nil
	})
	return s
}

func TestRealServers(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *upstream.Server{
		"streamable": func(t *testing.T) *upstream.Server { return connect(t, server.NewStreamableHTTPServer(realServer())) },
		"streamable with sessions": func(t *testing.T) *upstream.Server {
			return connect(t, without("server/discover", server.NewStreamableHTTPServer(realServer(), server.WithStateful(true))))
		},
		"GET and SSE": func(t *testing.T) *upstream.Server {
			return dial(t, upstream.HTTPConfig{URL: listen(t, server.NewSSEServer(realServer())).URL + "/sse"})
		},
		"stdio": func(t *testing.T) *upstream.Server { return spawn(t, "real", upstream.StdioConfig{}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			snap, err := s.Snapshot(t.Context(), upstream.Identity{})
			require.NoError(t, err)
			assert.Equal(t, []string{"cancelled", "echo", "wait"}, names(snap.Tools))
			assert.Equal(t, []string{"hello"}, names(snap.Prompts))
			assert.Contains(t, do(t, s, &upstream.Request{Method: "prompts/get", Name: "hello"}), "greeting")
			assert.Contains(t, do(t, s, &upstream.Request{Method: "resources/read", Name: "file:///é"}), "contents")
			_, err = try(t, s, toolCall("missing", `{}`))
			assert.ErrorContains(t, err, "-32602")

			var wg sync.WaitGroup
			for i := range 20 {
				wg.Go(func() {
					req := toolCall("echo", fmt.Sprintf("{\r\n\"n\":%d\n}", i))
					req.Key = "<same & é>"
					result, err := try(t, s, req)
					assert.NoError(t, err)
					assert.Contains(t, result, fmt.Sprintf(`"text":"%d"`, i))
				})
			}
			wg.Wait()

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			req := toolCall("wait", `{}`)
			req.Key, req.Progress = "w", func(json.RawMessage) { cancel() }
			_, err = s.Do(ctx, req, nil)
			require.ErrorIs(t, err, context.Canceled)
			assert.Contains(t, do(t, s, toolCall("cancelled", `{}`)), "true")
		})
	}
}

// TestMain lets the test binary stand in for a stdio server.
func TestMain(m *testing.M) {
	switch kind := os.Getenv(kindVariable); kind {
	case "":
		os.Exit(m.Run())
	case "real":
		_ = server.ServeStdio(realServer())
	default:
		scriptedServer(kind)
	}
}
