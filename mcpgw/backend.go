package mcpgw

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// A ToolBackend runs tools. Go functions, mcp-go servers, external MCP servers and the built-in
// services are all backends. By the time Call runs, the call is authorized and its arguments are
// validated and scanned; what it returns is capped, masked and audited. It is called concurrently.
type ToolBackend interface {
	// Name prefixes the backend's tools ("crm" gives "crm.create_note") and their permissions.
	// It is lower-case letters, digits and hyphens, and starts with a letter.
	Name() string

	// Tools lists the backend's tools. It is called once, at start-up.
	Tools(ctx context.Context) ([]Tool, error)

	// Call runs a tool and returns an MCP CallToolResult object; see [TextResult].
	//
	// An error becomes a result with isError set, and its text, masked, is shown to the agent.
	// Wrap ErrCredentialRejected or ErrOutcomeUnknown where they apply.
	Call(ctx context.Context, call *Call) (json.RawMessage, error)
}

// A Service is a backend that acts with each user's own credential. Its tools are offered only
// to users who have connected it, and only as far as their scopes reach.
type Service interface {
	ToolBackend
	// Title is the name to show people, such as "Google Drive".
	Title() string
	// Permissions returns what a connection with these OAuth scopes may delegate.
	Permissions(scopes []string) []authz.Permission
}

var (
	// ErrCredentialRejected means that the provider refused the credential and did nothing.
	// The gateway refreshes it and calls once more, or else tells the user to reconnect.
	ErrCredentialRejected = errors.New("the provider rejected the credential")
	// ErrOutcomeUnknown means that the action may or may not have happened.
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
)

// A Tool describes one of a backend's tools.
type Tool struct {
	// Name is the backend's own name for it, without the prefix.
	Name        string
	Description string
	// Permission starts with the backend's name. The default is "<backend>:tools:<name>".
	Permission authz.Permission

	// InputSchema is a JSON Schema for an object. The defaults of its properties are filled in
	// before a call is checked. OutputSchema is optional.
	InputSchema, OutputSchema json.RawMessage
	// Aliases maps other accepted names of an argument to the one in InputSchema.
	Aliases map[string]string

	// ReadOnly tools need no start record in the audit trail. Only ReadOnly and Idempotent tools
	// are run again for a step whose outcome is unknown.
	ReadOnly, Idempotent bool

	// Definition, if set, is the whole MCP tool object. It is listed unchanged but for its name.
	Definition json.RawMessage
}

// A Call is one admitted call. Its byte slices are valid only until the backend returns.
type Call struct {
	authz.Principal
	// Tool is the [Tool.Name].
	Tool string
	// Arguments is the JSON object that was checked.
	Arguments json.RawMessage
	// Credential is the user's access token, for a [Service].
	Credential string

	// IdempotencyKey is the same each time that a named step is tried, and fresh otherwise.
	// Attempt counts the earlier tries.
	IdempotencyKey string
	Attempt        int

	// Progress, if not nil, takes the params of an MCP progress notification for the caller.
	// It must not be called concurrently, or after the backend returns.
	Progress func(params json.RawMessage)

	// Relay is for backends that pass the call on to an MCP server.
	Relay Relay
}

// Relay holds the rest of an MCP request. Any of its JSON members may be nil.
type Relay struct {
	// Method is "tools/call", or for an external server also "prompts/get", "resources/list",
	// "resources/templates/list", "resources/read" or "completion/complete".
	Method string
	// Name is the upstream's own name of the tool or prompt, or the resource's URI.
	Name string
	// Params is an object of further parameters, such as inputResponses and requestState.
	Params json.RawMessage
	// Meta is the caller's _meta, and Capabilities its client capabilities.
	Meta, Capabilities json.RawMessage
	// Buffer is scratch space, of length zero, in which the backend may build its result.
	Buffer []byte
}

// TextResult returns a result of one text block.
func TextResult(text string) json.RawMessage { return textResult(text, "}]}") }

// ErrorResult returns a failure that the model can read and act on.
func ErrorResult(text string) json.RawMessage { return textResult(text, `}],"isError":true}`) }

func textResult(text, end string) json.RawMessage {
	result := append(make([]byte, 0, len(text)+len(text)/8+64), `{"content":[{"type":"text","text":`...)
	return append(jsonx.AppendString(result, text), end...)
}
