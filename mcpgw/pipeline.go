package mcpgw

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

const (
	methodCall = "tools/call"
	// methodAdmit stands for an action that has no backend.
	methodAdmit = "admit"
)

// A call is one request on its way through the pipeline.
type call struct {
	caller
	method  string
	name    string // as the caller spelled it
	entry   *entry // nil if there is no such thing
	dialect dialect
	// arguments is what is checked, and for tools and prompts what the backend receives.
	arguments json.RawMessage
	relay     Relay
	step      string
	approval  string
	// state is the sealed requestState of a continuation.
	state string
	// canContinue says that the caller understands an input_required result.
	canContinue bool
	// uninitialized says that the caller had to send initialize first, and has not.
	uninitialized bool
	// requestID is the raw JSON-RPC id by which an older client may cancel the call, or nil.
	requestID []byte
	// perform, if not nil, stands in for a backend, and returns a summary for the audit trail.
	perform  func() (summary string, err error)
	progress func(params json.RawMessage)
	buffers  *buffers

	hidden  bool // the entry exists, but the caller must not learn that
	finding *scan.Finding
	ticket  Ticket
	event   audit.Event
}

func toolCall(who caller, req Request) *call {
	return &call{caller: who, method: methodCall, name: req.Tool, entry: who.tools.tools.byName[req.Tool], dialect: portable, arguments: req.Arguments, step: req.Step}
}

// A result is a backend's masked answer. Its bytes belong to the call's buffers.
type result struct {
	json []byte
	scan.Outline
}

// buffers holds a call's scratch space, which is reused.
type buffers struct{ request, backend, masked, reply []byte }

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

func newBuffers() *buffers { return bufferPool.Get().(*buffers) }

func (b *buffers) release() {
	const maxPooled = 1 << 20
	if cap(b.request)+cap(b.backend)+cap(b.masked)+cap(b.reply) <= maxPooled {
		bufferPool.Put(b)
	}
}

// run takes an authenticated call through the rest of the pipeline. Whatever happens, the audit
// event is durable before anything is returned.
func (g *Gateway) run(ctx context.Context, c *call) (result, error) {
	return g.carryOut(ctx, c, g.check(ctx, c))
}

// carryOut admits and runs a call that d does not refuse, and records it either way.
func (g *Gateway) carryOut(ctx context.Context, c *call, d authz.Decision) (result, error) {
	started := time.Now()
	c.describe(g.cfg.Now())

	var res result
	err := d.Err()
	if d.Possible() {
		res, err = g.admitAndInvoke(ctx, c, d)
	}

	c.conclude(res, err, time.Since(started))
	outcome := Outcome{Event: &c.event, Ticket: c.ticket}
	if err == nil && !res.NeedsInput {
		outcome.Result = res.json
	}
	if failure := g.cfg.Control.Finish(ctx, outcome); failure != nil {
		return result{}, g.failClosed(context.WithoutCancel(ctx), failure)
	}
	if c.hidden {
		return result{}, c.shown(d).Err()
	}
	return res, err
}

// check is every step that needs no I/O: permission, arguments, constraints, policy and the scan.
func (g *Gateway) check(ctx context.Context, c *call) authz.Decision {
	a, e := c.authority, c.entry
	switch {
	case a.Ended != nil:
		return *a.Ended
	case c.uninitialized:
		return errUninitialized.Decision
	case e == nil:
		return c.unknown()
	}
	p := e.tool.Permission
	if d := a.Permits(ctx, p); !d.Possible() {
		c.hidden = e.source.External != nil
		return d
	}
	if d, ok := c.prepareArguments(); !ok {
		return d
	}
	d := g.decide(ctx, a, authz.Request{Permission: p, Tool: e.name, Arguments: c.arguments})
	if d.Possible() {
		if refusal, ok := c.scanArguments(); !ok {
			return refusal
		}
	}
	return d
}

func (g *Gateway) decide(ctx context.Context, a *authz.Authority, req authz.Request) authz.Decision {
	return g.guarded(ctx, req.Permission, func() (authz.Decision, error) { return a.Decide(ctx, req, g.cfg.Policy) })
}

// guarded makes a decision that involves the embedder's policy, which may fail or panic.
func (g *Gateway) guarded(ctx context.Context, p authz.Permission, decide func() (authz.Decision, error)) (d authz.Decision) {
	var err error
	defer func() {
		if fault := recover(); fault != nil {
			d, err = authz.Decision{Reason: authz.PolicyFailed, Permission: p}, fmt.Errorf("panic: %v", fault)
		}
		if err != nil {
			g.cfg.Logger.ErrorContext(ctx, "the policy failed, so a call was refused", "permission", p, "error", err)
		}
	}()
	d, err = decide()
	return d
}

// isPermission tells a permission from a tool's name, in which a colon can only follow the prefix.
func isPermission(name string) bool {
	service, _, found := strings.Cut(name, ":")
	return found && !strings.Contains(service, "/") && !strings.Contains(service, "__")
}

// shown returns the decision that the caller may see.
func (c *call) shown(d authz.Decision) authz.Decision {
	if c.hidden {
		return c.unknown()
	}
	return d
}

// unknown depends only on the name, so that a hidden tool answers like a missing one.
func (c *call) unknown() authz.Decision {
	switch {
	case c.method != methodCall && c.method != "":
		return authz.Decision{Reason: authz.UnknownTool, Detail: fmt.Sprintf("Unknown prompt or resource: %.200s", c.name)}
	case c.dialect == reference && !strings.ContainsAny(c.name, "./") && !strings.Contains(c.name, "__"):
		return authz.Decision{Reason: authz.InvalidToolName, Detail: fmt.Sprintf("Invalid tool name %.200q: expected backend.tool", c.name)}
	}
	return authz.Decision{Reason: authz.UnknownTool, Detail: fmt.Sprintf("Unknown tool: %.200s", c.name)}
}

func (g *Gateway) admitAndInvoke(ctx context.Context, c *call, d authz.Decision) (result, error) {
	e := c.entry
	resumed, err := g.openState(c)
	if err != nil {
		return result{}, err
	}
	c.ticket, err = g.cfg.Control.Admit(ctx, &Admission{
		Authority: c.authority, Decision: d, Event: &c.event, Run: c.run(), Version: e.version, Arguments: c.arguments,
		ReadOnly: e.tool.ReadOnly, Idempotent: e.idempotent,
		Step: c.step, Approval: c.approval, Continuation: resumed.ID, Timeout: g.cfg.Timeout,
	})
	switch {
	case err != nil:
		return result{}, g.failClosed(ctx, err)
	case c.ticket.Replay != nil:
		// Masked again, since the settings may be stricter by now.
		return mask(scan.Masker{Exempt: e.exempt, Shape: e.compiled().shape}, nil, c.ticket.Replay)
	case c.perform != nil:
		c.event.ResultSummary, err = c.perform()
		return result{}, err
	}
	key, attempt := cmp.Or(c.ticket.Key, resumed.Key, c.event.ID), max(c.ticket.Attempt, resumed.Attempt)
	res, err := g.invoke(ctx, c, key, attempt)
	if err == nil && res.NeedsInput {
		return g.sealState(c, res, continuation{Key: key, Attempt: attempt + 1})
	}
	return res, err
}

// run returns the task, or else the grant, that the call is under.
func (c *call) run() string { return cmp.Or(c.event.Task, c.event.Delegation) }
