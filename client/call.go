package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
)

// A Result is what a tool returned, after masking. It is the same type as an embedded engine's: its
// field JSON is the whole MCP CallToolResult, IsError says that the tool reported a failure, and
// its methods Text and Decode read it.
type Result = mcpwire.Result

// An RPCError is a JSON-RPC error other than a refusal, such as an external server's own.
type RPCError = mcpwire.RPCError

// Text turns whatever a call returned, result or refusal, into text for a model.
func Text(r Result, err error) string { return mcpwire.ModelText(r, err) }

// A Tool describes a tool to offer a model.
type Tool struct {
	// Name is in the spelling that model APIs accept, such as "crm__create_note".
	Name        string          `json:"name"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"inputSchema"`
}

// Tools returns the tools that the session can call. If any can need approval, they include the
// gateway's own tool for resuming a held call.
func (s *Session) Tools(ctx context.Context) ([]Tool, error) {
	var list struct {
		Tools []Tool `json:"tools"`
	}
	err := s.rpc(ctx, "tools/list", struct{}{}, &list)
	return list.Tools, err
}

// Call runs a tool, by either spelling of its name. args is JSON as a string or bytes, nil for none,
// or any value to marshal. A failure of the tool itself is a result with IsError set.
func (s *Session) Call(ctx context.Context, tool string, args any) (Result, error) {
	return s.CallStep(ctx, "", tool, args)
}

// CallStep is Call for a named step, which is safe to repeat: a finished step replays its result,
// and one that may have run is run again only if its tool is idempotent. The name must be unique
// within the task or, outside one, the delegation.
func (s *Session) CallStep(ctx context.Context, step, tool string, args any) (Result, error) {
	arguments, refusal, err := encode(args)
	if err != nil {
		return Result{}, err
	} else if refusal != nil {
		return Result{}, refusal
	}
	params := struct {
		Name      string            `json:"name"`
		Arguments json.RawMessage   `json:"arguments,omitzero"`
		Meta      map[string]string `json:"_meta,omitempty"`
	}{Name: tool, Arguments: arguments}
	if step != "" {
		params.Meta = map[string]string{mcpwire.MetaStep: step}
	}
	var raw json.RawMessage
	if err := s.rpc(ctx, "tools/call", params, &raw); err != nil {
		return Result{}, err
	}
	result := resultOf(raw)
	if result.IsError {
		if refusal := refusalIn(jsonx.Get(raw, "_meta", mcpwire.MetaRefusal)); refusal != nil {
			return Result{}, refusal
		}
	}
	return result, nil
}

// Resume runs a held call once it is approved, with the arguments that the person saw. Until then
// it is refused as [authz.ApprovalRequired] again. Repeating the identical Call does the same.
func (s *Session) Resume(ctx context.Context, approvalID string) (Result, error) {
	var raw json.RawMessage
	err := s.rest(ctx, http.MethodPost, "/v1/approvals/"+segment(approvalID)+"/resume", nil, &raw)
	return resultOf(raw), err
}

// Authorize decides a call, by a tool's name or a permission, and says why. It runs, spends and
// records nothing. A refusal is a decision, not an error.
func (s *Session) Authorize(ctx context.Context, permission authz.Permission, args any) (authz.Decision, error) {
	arguments, refusal, err := encode(args)
	if err != nil {
		return authz.Decision{}, err
	} else if refusal != nil {
		return refusal.Decision, nil //nolint:nilerr // here a refusal is the answer
	}
	var e authz.Explanation
	err = s.rest(ctx, http.MethodPost, "/api/v1/authorize", struct {
		Tool      authz.Permission `json:"tool"`
		Arguments json.RawMessage  `json:"arguments,omitzero"`
	}{permission, arguments}, &e)
	return e.Decision(), err
}

// encode refuses, as the gateway would, a model's text that cannot be put in a request.
func encode(args any) (json.RawMessage, *authz.Refusal, error) {
	arguments, err := mcpwire.Arguments(args)
	if len(arguments) == 0 {
		return nil, nil, err
	}
	if cause := jsonx.Check(arguments); cause != nil {
		return nil, authz.Refuse(authz.InvalidArguments, "Invalid arguments: %v", cause), nil
	}
	return arguments, nil, nil
}

func resultOf(raw json.RawMessage) Result {
	return Result{JSON: raw, IsError: string(jsonx.Get(raw, "isError")) == "true"}
}

func (s *Session) rpc(ctx context.Context, method string, params, result any) error {
	if s.mcp == "" {
		return errors.New("client: listing and calling tools needs Config.GatewayURL")
	}
	reply := struct {
		Version string    `json:"jsonrpc"`
		Result  any       `json:"result"`
		Error   *RPCError `json:"error"`
	}{Result: result}
	err := exchange(ctx, s.HTTPClient(), http.MethodPost, s.mcp, struct {
		Version string `json:"jsonrpc"`
		ID      int64  `json:"id"`
		Method  string `json:"method"`
		Params  any    `json:"params"`
	}{"2.0", s.calls.Add(1), method, params}, &reply)
	switch {
	case err != nil:
		return err
	case reply.Error != nil:
		return rpcFailure(reply.Error)
	case reply.Version == "":
		return errors.New("client: GatewayURL does not lead to an MCP endpoint")
	}
	return nil
}
