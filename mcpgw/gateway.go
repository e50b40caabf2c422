package mcpgw

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/vault"
)

// DefaultMaxResult is the size past which a result is refused.
const DefaultMaxResult = 4 << 20

const defaultTimeout = 5 * time.Minute

// Config configures a [Gateway].
type Config struct {
	// Control is required.
	Control ControlPlane
	// State seals what a client carries between the rounds of one call. It is required, and must
	// be the same on every replica.
	State vault.Box

	// Egress carries the requests of [Gateway.Proxy], which needs it. It decides what they can reach.
	Egress http.RoundTripper

	// Policy is asked about every call, in addition to the stored policies. It may be nil.
	Policy authz.Policy
	// Timeout bounds each backend call. The default is 5 minutes.
	Timeout time.Duration
	// MaxResult bounds each result, in bytes. The default is DefaultMaxResult.
	MaxResult int
	// Origins lists the web origins, beside loopback ones, whose pages may call the MCP endpoint.
	Origins []string
	// ResourceMetadata, if not empty, is the URL at which a refused client learns where to sign in.
	ResourceMetadata string
	// ReconnectURL, if not nil, returns where a user renews a dead connection.
	ReconnectURL func(connection string) string
	// Version is what the MCP endpoint reports as its own.
	Version string

	// Now is time.Now by default. Logger gets internal faults, and by default discards them.
	Now    func() time.Time
	Logger *slog.Logger
}

// A Gateway runs agents' calls. It is an http.Handler for the MCP endpoint, and its methods are
// the same pipeline in process.
//
// Its methods return [authz.ErrUnauthenticated] for a token that is not genuine or has expired,
// and an [*authz.Refusal] for a call that was not run.
type Gateway struct {
	cfg      Config
	inFlight inFlight
}

// New returns a gateway.
func New(cfg Config) *Gateway {
	cfg.Timeout, cfg.MaxResult = cmp.Or(cfg.Timeout, defaultTimeout), cmp.Or(cfg.MaxResult, DefaultMaxResult)
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	return &Gateway{cfg: cfg}
}

// Ready returns nil while the gateway can serve calls.
func (g *Gateway) Ready(ctx context.Context) error { return g.cfg.Control.Ready(ctx) }

// A caller is a resolved token.
type caller struct {
	token     string
	authority *authz.Authority
	tools     *Toolset
}

// resolve is for every way in but the MCP endpoint, which alone takes a signed-in client's token.
func (g *Gateway) resolve(ctx context.Context, token string) (caller, error) {
	who, err := g.resolveAtEndpoint(ctx, token)
	if err == nil && who.authority.Resource != "" {
		return caller{}, authz.Errorf(authz.ErrUnauthenticated, "This token belongs to an MCP client, and works only at %s", who.authority.Resource)
	}
	return who, err
}

func (g *Gateway) resolveAtEndpoint(ctx context.Context, token string) (caller, error) {
	authority, tools, err := g.cfg.Control.Resolve(ctx, token)
	return caller{token, authority, tools}, g.failClosed(ctx, err)
}

// failClosed turns a fault of the control plane into a refusal that reveals nothing.
func (g *Gateway) failClosed(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if _, public := errors.AsType[*authz.Error](err); public || errors.Is(err, authz.ErrRefused) {
		return err
	}
	if ctx.Err() == nil {
		g.cfg.Logger.ErrorContext(ctx, "the control plane failed, so a request was refused", "error", err)
	}
	return authz.Refuse(authz.Unavailable, "Control plane unavailable. Failing closed for security.")
}

// A Request is one tool call.
type Request struct {
	// Tool is the name in either spelling.
	Tool string
	// Arguments is a JSON object, or nil for none.
	Arguments json.RawMessage
	// Step, if not empty, names this step of the run. Repeating a finished step replays its
	// result, and one that may have run is not run again unless the tool is idempotent.
	Step string
}

// Call runs a tool. A failure of the tool itself is a result with IsError set, not an error.
func (g *Gateway) Call(ctx context.Context, token string, req Request) (Result, error) {
	who, err := g.resolve(ctx, token)
	if err != nil {
		return Result{}, err
	}
	return g.runInProcess(ctx, toolCall(who, req))
}

// Resume runs the call that an approval is for, with its stored arguments, if it is approved.
func (g *Gateway) Resume(ctx context.Context, token, approvalID string) (Result, error) {
	who, err := g.resolve(ctx, token)
	if err != nil {
		return Result{}, err
	}
	c, err := g.heldCall(ctx, who, approvalID)
	if err != nil {
		return Result{}, err
	}
	return g.runInProcess(ctx, c)
}

func (g *Gateway) heldCall(ctx context.Context, who caller, approvalID string) (*call, error) {
	req, err := g.cfg.Control.Held(ctx, who.authority, approvalID, 0)
	if err != nil {
		// There is no call to run, but the attempt is recorded like any other.
		c := &call{caller: who, method: methodCall, name: resumeTool[reference]}
		err = g.failClosed(ctx, err)
		c.describe(g.cfg.Now())
		c.conclude(result{}, err, 0)
		return nil, g.failClosed(ctx, cmp.Or(g.cfg.Control.Finish(ctx, Outcome{Event: &c.event}), err))
	}
	c := toolCall(who, req)
	c.approval = approvalID
	return c, nil
}

func (g *Gateway) runInProcess(ctx context.Context, c *call) (Result, error) {
	c.buffers = newBuffers()
	defer c.buffers.release()
	result, err := g.run(ctx, c)
	if failure, ok := errors.AsType[*backendFailure](err); ok {
		return Result{JSON: ErrorResult(failure.text), IsError: true}, nil
	}
	return Result{JSON: bytes.Clone(result.json), IsError: result.IsError}, err
}

// Authorize decides a call as Call would, but runs, spends and records nothing. The name is a
// tool's, or a permission; with a permission, only grants and policies look at the arguments.
func (g *Gateway) Authorize(ctx context.Context, token, name string, arguments json.RawMessage) (authz.Decision, error) {
	who, err := g.resolve(ctx, token)
	if err != nil {
		return authz.Decision{}, err
	}
	c := call{caller: who, name: name, entry: who.tools.tools.byName[name], arguments: arguments, dialect: portable}
	d := c.shown(g.check(ctx, &c))
	if (c.entry == nil || c.hidden) && isPermission(name) {
		d = g.decide(ctx, who.authority, authz.Request{Permission: authz.Permission(name), Arguments: arguments})
	}
	if !d.Possible() {
		return d, nil
	}
	spent, err := g.cfg.Control.Affordable(ctx, who.authority, d.Permission)
	if err != nil {
		return authz.Decision{}, g.failClosed(ctx, err)
	}
	if spent != nil {
		return *spent, nil
	}
	return d, nil
}

// Admit passes an action that the caller will carry out itself through the pipeline: it is decided,
// scanned, approved if need be, counted and recorded. The action needs only a permission, not a tool.
func (g *Gateway) Admit(ctx context.Context, token string, p authz.Permission, arguments json.RawMessage) (authz.Principal, error) {
	who, err := g.resolve(ctx, token)
	if err != nil {
		return authz.Principal{}, err
	}
	e := newEntry(&Source{}, &Tool{Permission: p, ReadOnly: true}, string(p))
	c := &call{caller: who, name: e.name, entry: e, method: methodAdmit, arguments: arguments, perform: func() (string, error) { return "Admitted", nil }}
	if _, err := g.run(ctx, c); err != nil {
		return authz.Principal{}, err
	}
	return who.authority.Principal, nil
}
