package deeplinq

import (
	"context"
	"net/http"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
	"github.com/deeplinq/deeplinq/mcpgw"
)

type (
	// A FuncTool is a Go function made into a tool by [Func].
	FuncTool = mcpgw.FuncTool
	// A Tool describes a tool to offer a model.
	Tool = mcpgw.ToolInfo
	// A Result is what a tool returned, after masking.
	Result = mcpgw.Result
	// A Decision says whether a call may proceed, and which hop and rule decided.
	Decision = authz.Decision
	// A Refusal is the error for a call that was not run. It holds the [Decision], and the
	// approval's id if the call waits for a person.
	Refusal = authz.Refusal
	// A Principal is the user and the agent behind a call.
	Principal = authz.Principal
)

// Errors to test for with errors.Is. Each [authz.Reason] works the same way.
var (
	// ErrRefused matches every [Refusal].
	ErrRefused = authz.ErrRefused
	// ErrApprovalRequired matches the refusal of a call that is held for a person.
	ErrApprovalRequired error = authz.ApprovalRequired
	// ErrUnauthenticated reports a token that is not genuine, or has expired.
	ErrUnauthenticated = authz.ErrUnauthenticated
)

// Func makes a tool named "backend.tool" from a function, with a schema derived from its argument
// struct. See [mcpgw.Func].
func Func[In, Out any](name, description string, fn func(context.Context, In) (Out, error)) FuncTool {
	return mcpgw.Func(name, description, fn)
}

// Caller returns who is calling, within a tool or a guarded handler.
func Caller(ctx context.Context) Principal { return authz.PrincipalFrom(ctx) }

// Text turns whatever a call returned, result or refusal, into text for a model.
func Text(r Result, err error) string { return mcpgw.ModelText(r, err) }

// Tools returns the tools that a token can call.
func (e *Engine) Tools(ctx context.Context, token string) ([]Tool, error) {
	return e.parts.Gateway.Tools(ctx, token)
}

// Call runs a tool through the whole pipeline. args is JSON as a string or bytes, nil for none, or
// any value to marshal. A failure of the tool itself is a result with IsError set.
func (e *Engine) Call(ctx context.Context, token, tool string, args any) (Result, error) {
	return e.CallStep(ctx, token, "", tool, args)
}

// CallStep is Call for a named step, which is safe to repeat: a finished step replays its result,
// and one that may have run is run again only if its tool is idempotent.
func (e *Engine) CallStep(ctx context.Context, token, step, tool string, args any) (Result, error) {
	arguments, err := mcpwire.Arguments(args)
	if err != nil {
		return Result{}, err
	}
	return e.parts.Gateway.Call(ctx, token, mcpgw.Request{Tool: tool, Arguments: arguments, Step: step})
}

// Resume runs a held call once it is approved, with the arguments that the person saw. Repeating
// the identical Call does the same.
func (e *Engine) Resume(ctx context.Context, token, approvalID string) (Result, error) {
	return e.parts.Gateway.Resume(ctx, token, approvalID)
}

// Authorize decides a call, by a tool's name or a permission, and says why. It runs, spends and
// records nothing. A refusal is a decision, not an error.
func (e *Engine) Authorize(ctx context.Context, token string, permission Permission, args any) (Decision, error) {
	arguments, err := mcpwire.Arguments(args)
	if err != nil {
		return Decision{}, err
	}
	return e.parts.Gateway.Authorize(ctx, token, string(permission), arguments)
}

// Guard lets requests through to next only with a bearer token that holds the permission, which
// [Config.Permissions] declares. See [mcpgw.Gateway.Guard].
func (e *Engine) Guard(permission Permission, next http.Handler) http.Handler {
	return e.parts.Gateway.Guard(permission, next)
}
