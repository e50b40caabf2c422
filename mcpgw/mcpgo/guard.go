package mcpgo

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// Guard makes the backend's server list only the tools that its caller may use, and pass every call
// through g, which must have this backend. Results are masked and audited, and a refusal is a result
// with isError set. A tool that the engine does not know, such as one added later, is refused.
//
// The caller's token is the one in the request's context: see [Authenticate] and [authz.WithToken].
// Call Guard once, before serving. Middleware that the server already has runs before the guard, so
// add any that answers calls itself, such as a cache, afterwards. Resources, prompts and a
// handler's notifications are neither checked nor masked.
func (b *Backend) Guard(g *mcpgw.Gateway) {
	s := b.server
	if s.GetHooks() == nil {
		server.WithHooks(new(server.Hooks))(s)
	}
	// A tool filter would also stop calls, before the pipeline could explain and record them.
	s.GetHooks().AddAfterListTools(func(ctx context.Context, _ any, _ *mcp.ListToolsRequest, list *mcp.ListToolsResult) {
		if server.ServerFromContext(ctx) == s { // servers may share hooks
			list.Tools = b.visible(ctx, g, list.Tools)
		}
	})
	server.WithMethodCacheHints(mcp.MethodToolsList, 0, mcp.CacheScopePrivate)(s)
	// mcp-go runs no middleware for what AddTaskTool adds.
	server.WithToolFilter(func(_ context.Context, tools []mcp.Tool) []mcp.Tool {
		return slices.DeleteFunc(slices.Clone(tools), func(t mcp.Tool) bool { return t.Execution != nil && s.GetTool(t.Name) == nil })
	})(s)
	s.Use(func(next server.ToolHandlerFunc) server.ToolHandlerFunc {
		return func(ctx context.Context, request mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			key := admittedKey{b, request.Params.Name}
			if ctx.Value(key) != nil {
				return next(context.WithValue(ctx, key, nil), request)
			}
			return b.submit(ctx, g, &waiting{waitingKey(key), request, next})
		}
	})
}

func (b *Backend) visible(ctx context.Context, g *mcpgw.Gateway, tools []mcp.Tool) []mcp.Tool {
	permitted, _ := g.Tools(ctx, authz.TokenFrom(ctx)) // none, with an error
	names := make(map[string]bool, len(permitted))
	for _, t := range permitted {
		names[t.FullName] = true
	}
	return slices.DeleteFunc(append([]mcp.Tool{}, tools...), func(t mcp.Tool) bool { return !names[b.name+"."+t.Name] })
}

// submit takes a request through the pipeline, which comes back to [Backend.Call] if it admits it.
func (b *Backend) submit(ctx context.Context, g *mcpgw.Gateway, w *waiting) (*mcp.CallToolResult, error) {
	// Marshalling keeps the caller's own bytes, unless earlier middleware changed the arguments.
	var params struct{ Arguments json.RawMessage }
	raw, err := json.Marshal(w.request.Params)
	if err == nil {
		err = json.Unmarshal(raw, &params)
	}
	if err != nil {
		return nil, err
	}
	request := mcpgw.Request{Tool: b.name + "." + w.key.tool, Arguments: params.Arguments}
	if meta := w.request.Params.Meta; meta != nil && meta.AdditionalFields[mcpwire.MetaStep] != nil {
		var ok bool
		if request.Step, ok = meta.AdditionalFields[mcpwire.MetaStep].(string); !ok {
			return mcp.NewToolResultError(mcpwire.MetaStep + " must be a string"), nil
		}
	}
	result, err := g.Call(context.WithValue(ctx, w.key, w), authz.TokenFrom(ctx), request)
	if err != nil {
		refused := mcp.NewToolResultError(mcpgw.ModelText(result, err))
		if refusal, ok := errors.AsType[*authz.Refusal](err); ok {
			refused.Meta = &mcp.Meta{AdditionalFields: map[string]any{mcpwire.MetaRefusal: refusal.Explain()}}
		}
		return refused, nil
	}
	masked := new(mcp.CallToolResult)
	return masked, json.Unmarshal(result.JSON, masked)
}

// Authenticate wraps the HTTP handler of a guarded server. It moves the bearer token from the
// Authorization header into the request's context, and answers 401 if there is none or it is no
// longer valid. A token whose grant is revoked gets through, so that its calls are refused on the
// record.
func Authenticate(g *mcpgw.Gateway, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := httpx.Bearer(r.Header)
		d, err := g.Authorize(r.Context(), token, "", nil)
		switch {
		case errors.Is(err, authz.ErrUnauthenticated):
			httpx.Unauthorized(w, r, err)
		case err != nil:
			httpx.Error(w, http.StatusServiceUnavailable, err.Error())
		case d.Reason == authz.TokenEnded:
			httpx.Unauthorized(w, r, d.Err())
		default:
			r = r.Clone(authz.WithToken(r.Context(), token))
			r.Header.Del("Authorization")
			next.ServeHTTP(w, r)
		}
	})
}
