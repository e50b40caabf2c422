package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	mcpclient "github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func TestBridgeServesARealClient(t *testing.T) {
	t.Parallel()
	for _, revision := range []string{"2024-11-05", "2025-11-25", "2026-07-28"} {
		t.Run(revision, func(t *testing.T) {
			g := newGate()
			w := newWorld(t, g.tool(), mcpmock.Tool{
				JSON:    `{"name":"route","inputSchema":{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}}`,
				Handler: mcpmock.Echo,
			})
			w.ok("agent", "create", "bot", "--grant", "mcp/up/*", "--auto")
			stdio, err := mcpclient.NewStdioMCPClient(w.program, w.env, "mcp")
			require.NoError(t, err)
			c := mcpclient.NewClient(stdio.GetTransport(), mcpclient.WithProtocolVersion(revision), mcpclient.WithDiscoverTimeout(time.Minute))
			progress := make(chan any, 10)
			c.OnNotification(func(n mcp.JSONRPCNotification) { progress <- n.Params.AdditionalFields["progressToken"] })
			require.NoError(t, c.Start(t.Context()))
			defer c.Close()
			hello, err := c.Initialize(t.Context(), mcp.InitializeRequest{Params: mcp.InitializeParams{ProtocolVersion: revision, ClientInfo: mcp.Implementation{Name: "test", Version: "1"}}})
			require.NoError(t, err)
			assert.Equal(t, revision, hello.ProtocolVersion)
			call := func(ctx context.Context, params mcp.CallToolParams) string {
				result, err := c.CallTool(ctx, mcp.CallToolRequest{Params: params})
				if err != nil {
					return err.Error()
				}
				return result.Content[0].(mcp.TextContent).Text
			}
			route := mcp.CallToolParams{Name: "up__route", Arguments: map[string]string{"region": "Łódź"}}

			// A call that waits reports its progress, and holds up no other.
			waited := make(chan string)
			go func() {
				waited <- call(t.Context(), mcp.CallToolParams{Name: "up__wait", Meta: &mcp.Meta{ProgressToken: "mine"}})
			}()
			assert.Equal(t, "mine", <-progress)
			<-g.entered
			assert.JSONEq(t, `{"region":"Łódź"}`, call(t.Context(), route))
			g.release <- struct{}{}
			assert.Equal(t, "released", <-waited)

			ctx, cancel := context.WithCancel(t.Context())
			go func() { waited <- call(ctx, mcp.CallToolParams{Name: "up__wait"}) }()
			<-g.entered
			cancel()
			<-g.cancelled
			assert.Contains(t, <-waited, "canceled")

			w.Engine.Clock.Advance(9 * time.Hour) // past the token's life
			tools, err := c.ListTools(t.Context(), mcp.ListToolsRequest{})
			require.NoError(t, err)
			assert.Equal(t, "up__echo", tools.Tools[0].Name)
			assert.JSONEq(t, `{"region":"Łódź"}`, call(t.Context(), route))
		})
	}
}

func TestBridgeKeepsBytesAndAlwaysAnswers(t *testing.T) {
	const result = `{"content":[],"structuredContent":{"z":1.50e+3,"a":"\u00e9<"},"novel":true}`
	w := newWorld(t, mcpmock.Named("exact", mcpmock.Result(result)))
	w.ok("agent", "create", "bot", "--grant", "mcp/up/*", "--auto")
	cmd, in, next := w.start("mcp")
	ask := func(line string) string {
		_, err := fmt.Fprint(in, line, "\r\n\n")
		require.NoError(t, err)
		return next()
	}
	call := func(id, tool, arguments string) string {
		return `{"jsonrpc":"2.0","id":` + id + `,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + arguments + `}}`
	}
	assert.Contains(t, ask(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-03-26","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`+
		"\n"+`{"jsonrpc":"2.0","method":"notifications/initialized"}`), "2025-03-26")
	assert.Equal(t, `{"jsonrpc":"2.0","id":9007199254740993,"result":`+result+`}`, ask(call("9007199254740993", "up__exact", "{}")))
	assert.Contains(t, ask(call("2", "up__echo", `{"z": 1.0,"a":2}`)), `{\"z\": 1.0,\"a\":2}`)
	assert.Regexp(t, `^\[{.*"id":"a".*"id":"b".*}\]$`, ask("["+call(`"a"`, "up__echo", "{}")+","+call(`"b"`, "up__echo", "{}")+"]"))
	assert.Contains(t, ask("not JSON"), "-32700")
	tooLarge := ask(call("3", "up__echo", `{"text":"`+strings.Repeat("x", 1<<20)+`"}`))
	assert.Contains(t, tooLarge, `"id":3`)
	assert.Contains(t, tooLarge, `"error"`)

	w.ok("agent", "deactivate", "bot")
	_, err := fmt.Fprint(in, call("4", "up__echo", "{}"))
	require.NoError(t, err)
	require.NoError(t, in.Close())
	assert.Contains(t, next(), `"id":4,"error"`, "a request outlives the input")
	assert.Empty(t, next())
	assert.NoError(t, cmd.Wait())
}
