// Package mcpgo puts tools that are written with github.com/mark3labs/mcp-go behind Deeplinq.
//
// [New] and [FromTools] make a backend, whose tools the engine serves like any others. To keep
// serving the mcp-go server itself, under its own tool names, also call [Backend.Guard] and wrap
// its HTTP handler in [Authenticate].
package mcpgo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// A Backend is an mcp-go server as an [mcpgw.ToolBackend]. The server's tool "search", in a backend
// named "crm", is "crm.search" with the permission "crm:tools:search".
type Backend struct {
	name   string
	server *server.MCPServer
	err    error
}

// New returns a backend for the tools that s has when the engine opens. Calls pass through the
// server's own hooks, filters and middleware. A handler finds its caller with authz.PrincipalFrom,
// and the text of its error is shown to the agent, masked.
func New(name string, s *server.MCPServer) *Backend {
	if s == nil {
		return &Backend{name: name, err: errors.New("the server is nil")}
	}
	return &Backend{name: name, server: s}
}

// FromTools is [New] for tools that have no server.
func FromTools(name string, tools ...server.ServerTool) *Backend {
	b := New(name, server.NewMCPServer(name, ""))
	if b.server.AddTools(tools...); len(b.server.ListTools()) != len(tools) {
		b.err = errors.New("two tools have the same name")
	}
	return b
}

// Name implements [mcpgw.ToolBackend].
func (b *Backend) Name() string { return b.name }

// Tools implements [mcpgw.ToolBackend].
func (b *Backend) Tools(context.Context) (tools []mcpgw.Tool, err error) {
	if b.err != nil {
		return nil, b.err
	}
	registered := b.server.ListTools()
	for _, name := range slices.Sorted(maps.Keys(registered)) {
		t := registered[name].Tool
		definition, err := json.Marshal(t)
		if err != nil {
			return nil, fmt.Errorf("tool %s: %w", name, err)
		}
		tools = append(tools, mcpgw.Tool{
			Name: name, Description: t.Description, Definition: definition,
			InputSchema: jsonx.Get(definition, "inputSchema"), OutputSchema: jsonx.Get(definition, "outputSchema"),
			ReadOnly: isSet(t.Annotations.ReadOnlyHint), Idempotent: isSet(t.Annotations.IdempotentHint),
		})
	}
	return tools, nil
}

func isSet(hint *bool) bool { return hint != nil && *hint }

// Call implements [mcpgw.ToolBackend].
func (b *Backend) Call(ctx context.Context, call *mcpgw.Call) (json.RawMessage, error) {
	run := b.send
	if w, ok := ctx.Value(waitingKey{b, call.Tool}).(*waiting); ok {
		run = w.proceed
	}
	result, err := run(ctx, call)
	switch {
	case err == nil:
		return json.Marshal(result)
	case ctx.Err() != nil || errors.Is(err, mcpgw.ErrOutcomeUnknown):
		return nil, err
	}
	// The handler ran and answered, so its step is finished.
	return mcpgw.ErrorResult(err.Error()), nil
}

// send puts a call that came in through the gateway to the server.
func (b *Backend) send(ctx context.Context, call *mcpgw.Call) (any, error) {
	message := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%s,"arguments":%s}}`,
		jsonx.String(call.IdempotencyKey), jsonx.String(call.Tool), call.Arguments)
	switch reply := b.server.HandleMessage(context.WithValue(ctx, admittedKey{b, call.Tool}, true), message).(type) {
	case mcp.JSONRPCResponse:
		return reply.Result, nil
	case mcp.JSONRPCError:
		return nil, errors.New(reply.Error.Message)
	}
	return nil, fmt.Errorf("the server did not answer, so %w", mcpgw.ErrOutcomeUnknown)
}

// A call passes both the guard and the backend, in either order. Whichever it meets first leaves a
// note in its context for the other, which removes it so that the handler's own calls are checked.
type (
	admittedKey struct {
		backend *Backend
		tool    string
	}
	waitingKey admittedKey
)

// waiting is a request that the guard holds while the pipeline runs.
type waiting struct {
	key     waitingKey
	request mcp.CallToolRequest
	next    server.ToolHandlerFunc
}

// proceed runs the rest of the server's handlers, with only the arguments that were checked.
func (w *waiting) proceed(ctx context.Context, call *mcpgw.Call) (any, error) {
	request := w.request
	request.Params = mcp.CallToolParams{Name: call.Tool, Meta: request.Params.Meta, RawArguments: bytes.Clone(call.Arguments)}
	if err := json.Unmarshal(call.Arguments, &request.Params.Arguments); err != nil {
		return nil, err
	}
	result, err := w.next(context.WithValue(ctx, w.key, nil), request)
	if err == nil && result == nil {
		err = errors.New("the tool returned no result")
	}
	return result, err
}
