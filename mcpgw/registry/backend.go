package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

const methodCallTool = "tools/call"

// A backend relays admitted calls to one server, as it was when its source was loaded.
type backend struct {
	registry *Registry
	rec      *record
	secrets  *secrets
	tools    []mcpgw.Tool
	routes   map[string]route
}

// A route is what a tool's pinned definition says about sending its calls.
type route struct {
	headers    *upstream.ParamHeaders
	idempotent bool
}

func (b *backend) Name() string { return b.rec.Slug }

func (b *backend) Tools(context.Context) ([]mcpgw.Tool, error) { return b.tools, nil }

func (b *backend) open() (*upstream.Server, error) { return b.registry.newClient(b.rec, b.secrets) }

func (b *backend) Call(ctx context.Context, call *mcpgw.Call) (json.RawMessage, error) {
	req := upstream.Request{
		Identity: b.identity(call),
		Method:   cmp.Or(call.Relay.Method, methodCallTool), Name: call.Relay.Name, Arguments: call.Arguments,
		Params: call.Relay.Params, Meta: call.Relay.Meta, Capabilities: call.Relay.Capabilities,
		Key: call.IdempotencyKey, Attempt: call.Attempt, Progress: call.Progress,
	}
	if req.Method == methodCallTool {
		req.Name = cmp.Or(req.Name, call.Tool)
		to, pinned := b.routes[req.Name]
		if !pinned {
			return nil, fmt.Errorf("the MCP server %s has no pinned tool %.100q", b.rec.Slug, req.Name)
		}
		req.Headers, req.Idempotent = to.headers, to.idempotent
	}
	client, err := b.registry.clients.get(b.rec, b.open)
	if err != nil {
		return nil, err
	}
	result, err := client.Do(ctx, &req, call.Relay.Buffer)
	if err != nil {
		return nil, b.explain(err, call.Credential != "")
	}
	return result, nil
}

// identity keeps users' sessions apart, and a user's own account apart from the shared one, since
// a server may bind a session to the account that opened it.
func (b *backend) identity(call *mcpgw.Call) upstream.Identity {
	if call.Credential != "" {
		return upstream.Identity{Key: "own:" + call.User, Bearer: call.Credential}
	}
	return upstream.Identity{Key: "shared:" + call.User, Bearer: b.secrets.Bearer}
}

// explain turns the client's error into the one that the pipeline acts on.
func (b *backend) explain(err error, ownCredential bool) error {
	if errors.Is(err, upstream.ErrOutcomeUnknown) {
		return ambiguous{err}
	}
	if errors.Is(err, upstream.ErrTooLarge) {
		return ambiguous{fmt.Errorf("%w. The tool may have run, so its outcome is unknown; if it only reads, ask for less", err)}
	}
	if rpc, ok := errors.AsType[*upstream.RPCError](err); ok {
		return &mcpgw.RPCError{Code: rpc.Code, Message: rpc.Message, Data: rpc.Data}
	}
	refusal, ok := errors.AsType[*upstream.AuthError](err)
	switch {
	case !ok:
		return err
	case refusal.Status != http.StatusUnauthorized:
		return fmt.Errorf("the MCP server %s needs more access than the credential gives (HTTP %d)", b.rec.Slug, refusal.Status)
	case ownCredential:
		return fmt.Errorf("%w: %w", mcpgw.ErrCredentialRejected, err)
	case b.secrets.shared():
		return fmt.Errorf("the MCP server %s rejected its shared bearer; an admin must replace it", b.rec.Slug)
	}
	return fmt.Errorf("the MCP server %s asks for a credential; attach it again with your own, or have an admin set its bearer", b.rec.Slug)
}

// ambiguous marks an error as [mcpgw.ErrOutcomeUnknown], which its text already says.
type ambiguous struct{ error }

func (e ambiguous) Unwrap() []error { return []error{e.error, mcpgw.ErrOutcomeUnknown} }
