package api

import (
	"context"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// readOnlyMCP serves some of the GET routes as MCP tools, for a user or a client of theirs.
func (s *server) readOnlyMCP() http.HandlerFunc {
	tools := mcpserver.NewMCPServer("Deeplinq control plane", s.Version, mcpserver.WithToolCapabilities(false), mcpserver.WithRecovery())
	tools.AddTools(
		readTool(s, "list_agents", "List the organization's agents.", s.listAgents),
		readTool(s, "list_delegations", "List what has been delegated to agents, newest first.", s.listDelegations),
		readTool(s, "list_catalog", "List the MCP servers and tools that the user can attach.", s.listCatalog),
		readTool(s, "list_connections", "List the user's connections to services and MCP servers.", s.listConnections),
		readTool(s, "list_approvals", "List calls that are or were held for a person's approval.", s.listApprovals),
		readTool(s, "list_audit_events", "List audit events, newest first.", s.listEvents),
		readTool(s, "summarize_audit", "Count audit events by type, tool and agent.", s.summarizeEvents),
	)
	// The Origin check and the bearer token do what mcp-go's Host check is for, and work behind a proxy.
	transport := mcpserver.NewStreamableHTTPServer(tools, mcpserver.WithStateLess(true), mcpserver.WithDisableStreaming(true), mcpserver.WithDisableLocalhostProtection(true))
	return func(w http.ResponseWriter, r *http.Request) {
		if httpx.RefuseOrigin(w, r, s.Origins) {
			return
		}
		c := s.authenticateReader(w, r)
		if c == nil {
			return
		}
		if p := checkBody(w, r); p != nil {
			p.write(w)
		} else {
			transport.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
		}
	}
}

// readTool makes a tool of a GET route's handler. Its arguments are the route's query parameters.
func readTool[In, Out any](s *server, name, description string, handle func(context.Context, *caller, *In) (Out, error)) mcpserver.ServerTool {
	parameters := parametersOf(reflect.TypeFor[In]())
	tool := mcp.NewTool(name, mcp.WithDescription(description), mcp.WithReadOnlyHintAnnotation(true), mcp.WithDestructiveHintAnnotation(false),
		mcp.WithIdempotentHintAnnotation(true), mcp.WithOpenWorldHintAnnotation(false))
	for name, p := range parameters {
		tool.InputSchema.Properties[name] = p.schema
	}
	return mcpserver.ServerTool{Tool: tool, Handler: func(ctx context.Context, req mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var in In
		var out Out
		err := bind(reflect.ValueOf(&in).Elem(), parameters, req.GetArguments())
		c := ctx.Value(callerKey{}).(*caller)
		if err == nil && c.session != nil {
			err = s.Grants.Clients().RecordRead(ctx, c.session, name)
		}
		if err == nil {
			out, err = handle(ctx, c, &in)
		}
		if err != nil {
			return mcp.NewToolResultError(s.describe(ctx, err)), nil
		}
		text, err := json.Marshal(out, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
		if err == nil {
			// A model reads this, and held calls' arguments are exact. Addresses stay: they name users.
			text, err = scan.Masker{Exempt: scan.Email}.JSON(nil, text)
		}
		return mcp.NewToolResultText(string(text)), err
	}}
}

func (s *server) describe(ctx context.Context, err error) string {
	if p := publicProblem(err); p != nil {
		return p.Error()
	}
	s.DB.Logger().ErrorContext(ctx, "a read-only tool failed", "error", err)
	return "Internal error"
}

// A parameter is a field of a handler's input, with the limits that its route gives it.
type parameter struct {
	index  []int
	schema *huma.Schema
}

func parametersOf(in reflect.Type) map[string]parameter {
	parameters := map[string]parameter{}
	for _, field := range reflect.VisibleFields(in) {
		if name := field.Tag.Get("query"); name != "" {
			parameters[name] = parameter{field.Index, huma.SchemaFromField(huma.NewMapRegistry("", huma.DefaultSchemaNamer), field, "")}
		}
	}
	return parameters
}

// bind sets a handler's input from a tool's arguments, which are strings and whole numbers.
func bind(in reflect.Value, parameters map[string]parameter, arguments map[string]any) error {
	for name := range arguments {
		if parameters[name].schema == nil {
			return authz.Errorf(authz.ErrInvalid, "The argument %.64q is unknown", name)
		}
	}
	for name, p := range parameters {
		value := arguments[name]
		if value == nil {
			if value = p.schema.Default; value == nil {
				continue
			}
		}
		var result huma.ValidateResult
		if huma.Validate(nil, p.schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, value, &result); len(result.Errors) > 0 {
			return authz.Errorf(authz.ErrInvalid, "The argument %q is not valid: %.200s", name, result.Errors[0])
		}
		field := in.FieldByIndex(p.index)
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	}
	return nil
}
