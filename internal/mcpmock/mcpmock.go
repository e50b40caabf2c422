// Package mcpmock is a strict, scriptable Streamable HTTP MCP server for tests.
//
//	mock := mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{
//		{JSON: `{"name":"sum","inputSchema":{"type":"object"}}`, Handler: mcpmock.Result(`{"content":[]}`)},
//		mcpmock.Named("echo", mcpmock.Echo),
//	}})
//	srv := httptest.NewServer(mock)
//	// ... call srv.URL, then look at mock.Calls("tools/call").
//
// It speaks exactly one revision, and rejects what that revision forbids:
// missing or mismatched headers and _meta, unknown sessions, a request before
// notifications/initialized, a reused id, duplicate JSON names. Definitions and
// results are written byte for byte. To misbehave at the HTTP level, wrap it.
package mcpmock

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"
)

// Config describes a mock. The zero value is a 2026-07-28 server with no tools.
type Config struct {
	// Protocol is the revision spoken. The default is 2026-07-28.
	Protocol string
	// SSE makes every reply an event stream. Otherwise a reply is JSON unless
	// its handler sends something first.
	SSE bool
	// Sessions makes a revision before 2026-07-28 issue and require a session id.
	Sessions bool
	// Authorize, if set, judges each request's bearer token. A refusal is a 401
	// whose WWW-Authenticate is Challenge, by default "Bearer".
	Authorize func(bearer string) bool
	Challenge string
	// Capabilities is the raw capabilities object. By default it declares tools,
	// and whatever Prompts and Methods serve.
	Capabilities string
	// Tools and Prompts are listed in order, PageSize at a time (0 means all).
	Tools, Prompts []Tool
	PageSize       int
	// Methods adds methods, such as resources/read, or replaces built-in ones.
	Methods map[string]Handler
}

// Tool is a tool or a prompt.
type Tool struct {
	// JSON is the definition. Its name member routes calls.
	JSON string
	// Handler serves tools/call or prompts/get. The default is [Echo].
	Handler Handler
}

// Named returns a tool that takes any object as its arguments.
func Named(name string, h Handler) Tool {
	return Tool{JSON: `{"name":` + quote(name) + `,"description":"A mock tool.","inputSchema":{"type":"object"}}`, Handler: h}
}

// Handler returns a request's raw result. An [*Error] is sent as it is, and any
// other error as -32603. The context ends when the request is cancelled in the
// revision's way: by closing the stream on 2026-07-28 or without sessions, and
// otherwise by notifications/cancelled or the end of the session.
type Handler func(ctx context.Context, call *Call) (json.RawMessage, error)

// Result returns a handler with a fixed raw result.
func Result(raw string) Handler {
	return func(context.Context, *Call) (json.RawMessage, error) { return json.RawMessage(raw), nil }
}

// Echo answers with one text block that holds the call's raw arguments.
func Echo(_ context.Context, call *Call) (json.RawMessage, error) {
	return Text(string(call.Arguments)), nil
}

// Text returns a tool result of one text block.
func Text(text string) json.RawMessage {
	return json.RawMessage(`{"content":[{"type":"text","text":` + quote(text) + `}]}`)
}

// Drop closes the connection without a reply, as a crash would.
func Drop(context.Context, *Call) (json.RawMessage, error) { panic(http.ErrAbortHandler) }

// Error is a JSON-RPC error.
type Error struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitzero"`
}

func (e *Error) Error() string { return e.Message }

// Server is the mock, an [http.Handler] for any path. It is safe for concurrent use.
type Server struct {
	cfg Config

	mu       sync.Mutex
	tools    []Tool
	calls    []*Call
	sessions map[string]*session
	asked    map[string]chan *Call // the mock's own requests, by id
}

// New returns a mock.
func New(cfg Config) *Server {
	if cfg.Protocol == "" {
		cfg.Protocol = mcp.ProtocolVersion20260728
	}
	return &Server{cfg: cfg, tools: cfg.Tools, sessions: map[string]*session{}, asked: map[string]chan *Call{}}
}

// SetTools replaces the tools.
func (s *Server) SetTools(tools ...Tool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tools = tools
}

// Calls returns the messages received with the given method, or all for "", in
// order. It includes those that were rejected. The end of a session is recorded
// under the method "DELETE".
func (s *Server) Calls(method string) []*Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c *Call) bool { return method != "" && c.Method != method })
}

// ForgetSessions ends every session, as a restart would.
func (s *Server) ForgetSessions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.sessions {
		s.endSession(id)
	}
}

func quote(s string) string {
	b, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 becomes U+FFFD
	return string(b)
}
