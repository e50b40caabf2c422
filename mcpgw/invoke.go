package mcpgw

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// The reasons that the audit trail gives for a call that was admitted and did not succeed, beside
// authz.OutcomeUnknown.
const (
	reasonBackend   authz.Reason = "backend_error"
	reasonCancelled authz.Reason = "cancelled"
	reasonTimeout   authz.Reason = "timeout"
	reasonWithheld  authz.Reason = "result_withheld"
	reasonInternal  authz.Reason = "internal_error"
)

// A backendFailure is an admitted call's failure, in masked words that a model can act on.
type backendFailure struct {
	reason authz.Reason
	text   string
}

func (f *backendFailure) Error() string { return f.text }

// MayHaveRun reports whether a call that ended for the given reason, without a result, may have
// had its effect all the same.
func MayHaveRun(reason authz.Reason) bool {
	return reason == authz.OutcomeUnknown || reason == reasonCancelled || reason == reasonTimeout || reason == reasonWithheld
}

// invoke injects the credential, calls the backend, and caps and masks whatever comes back.
func (g *Gateway) invoke(ctx context.Context, c *call, key string, attempt int) (result, error) {
	e := c.entry
	ctx, cancel := context.WithTimeout(ctx, g.cfg.Timeout)
	defer cancel()
	masker := scan.Masker{Exempt: e.exempt, Secrets: e.source.Secrets, Shape: e.compiled().shape}
	request := c.backendCall(key, attempt, &masker)
	if e.source.External == nil {
		ctx = authz.WithPrincipal(authz.WithToken(ctx, c.token), c.authority.Principal)
	}
	if c.requestID != nil {
		defer g.inFlight.track(c, cancel)()
	}

	var raw []byte
	var err error
	for try := range 2 {
		if e.source.Connection != "" {
			if request.Credential, err = g.credential(ctx, c, request.Credential); err != nil {
				return result{}, err
			}
			if request.Credential != "" {
				masker.Secrets = append(masker.Secrets[:len(masker.Secrets):len(masker.Secrets)], request.Credential)
			}
		}
		request.Attempt = attempt + try
		raw, err = g.callBackend(ctx, e.source.Backend, request, &masker)
		if request.Credential == "" || !errors.Is(err, ErrCredentialRejected) {
			break
		}
	}
	if err != nil {
		return result{}, g.maskFailure(ctx, c, err, masker)
	}
	if len(raw) > g.cfg.MaxResult {
		return result{}, &backendFailure{reasonWithheld, fmt.Sprintf("The tool ran, but its result is larger than the limit of %d bytes. Ask for less.", g.cfg.MaxResult)}
	}
	// A backend's own slice may be shared, so the scratch space only grows to match it.
	if need := len(raw) + len(raw)/4 + 512; len(raw) > cap(c.buffers.backend)*9/10 {
		c.buffers.backend = make([]byte, 0, need)
	}
	res, err := mask(masker, c.buffers.masked[:0], raw)
	// The client for external servers has already refused duplicate names and invalid UTF-8.
	if c.buffers.masked = res.json; err != nil || e.source.External == nil && !jsontext.Value(raw).IsValid() {
		return result{}, &backendFailure{reasonWithheld, "The tool ran, but its result is withheld because it could not be scanned: it is not a well-formed JSON object, or is nested too deeply."}
	}
	return res, nil
}

func (c *call) backendCall(key string, attempt int, masker *scan.Masker) *Call {
	request := &Call{Principal: c.authority.Principal, Tool: c.entry.tool.Name, IdempotencyKey: key, Attempt: attempt, Relay: c.relay}
	request.Relay.Method, request.Relay.Buffer = c.method, c.buffers.backend[:0]
	if c.method == methodCall || c.method == string(mcp.MethodPromptsGet) {
		request.Arguments, request.Relay.Name = c.arguments, c.entry.tool.Name
	}
	if c.progress != nil {
		request.Progress = func(params json.RawMessage) {
			if masked, err := masker.JSON(nil, params); err == nil {
				c.progress(masked)
			}
		}
	}
	return request
}

func (g *Gateway) credential(ctx context.Context, c *call, rejected string) (string, error) {
	credential, err := g.cfg.Control.Credential(ctx, c.authority.Principal, c.entry.source.Connection, rejected)
	if err == nil || errors.Is(err, authz.ErrRefused) {
		return credential, err
	}
	g.cfg.Logger.ErrorContext(ctx, "a credential could not be fetched", "source", c.entry.source.Name, "error", err)
	return "", authz.Refuse(authz.CredentialFailed, "The user's credential for %s could not be retrieved. Try again shortly.", c.entry.source.Name)
}

func (g *Gateway) callBackend(ctx context.Context, backend ToolBackend, request *Call, masker *scan.Masker) (raw []byte, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			g.cfg.Logger.ErrorContext(ctx, "a tool panicked", "tool", request.Tool, "panic", masker.Text(fmt.Sprint(fault)), "stack", string(debug.Stack()))
			err = fmt.Errorf("the tool crashed, so %w", ErrOutcomeUnknown)
		}
	}()
	return backend.Call(ctx, request)
}

func (g *Gateway) maskFailure(ctx context.Context, c *call, err error, masker scan.Masker) error {
	masker.Shape = nil
	if upstream, ok := errors.AsType[*RPCError](err); ok {
		masked := &RPCError{Code: upstream.Code, Message: masker.Text(upstream.Message)}
		if data, err := masker.JSON(nil, upstream.Data); err == nil {
			masked.Data = data
		}
		// Data in the shape of the gateway's own refusals is set apart, so no client takes it for one.
		if jsonx.Get(masked.Data, "reason") != nil && jsonx.Get(masked.Data, "allowed") != nil {
			masked.Data = append(jsonx.AppendMember([]byte("{"), "upstream", masked.Data), '}')
		}
		return masked
	}
	caution := ""
	if !c.entry.tool.ReadOnly {
		caution = " Its outcome is unknown: check whether it took effect before trying again."
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return &backendFailure{reasonTimeout, "The tool did not answer in time." + caution}
	case ctx.Err() != nil:
		return &backendFailure{reasonCancelled, "The caller cancelled the call." + caution}
	case errors.Is(err, ErrCredentialRejected):
		refusal := authz.Refuse(authz.ReconnectRequired, "reconnect_required: %s rejects the user's credential, even when renewed. The user must connect it again.", c.entry.source.Name)
		if connection := c.entry.source.Connection; connection != "" && g.cfg.ReconnectURL != nil {
			refusal.URL = g.cfg.ReconnectURL(connection)
		}
		return refusal
	}
	failure := &backendFailure{reasonBackend, clip(masker.Text(err.Error()), 4096)}
	if errors.Is(err, ErrOutcomeUnknown) {
		failure.reason = authz.OutcomeUnknown
	}
	return failure
}

// mask returns a backend's result as the caller may see it, in dst.
func mask(masker scan.Masker, dst, raw []byte) (res result, err error) {
	if !bytes.HasPrefix(bytes.TrimSpace(raw), []byte("{")) {
		return result{}, errors.New("not a JSON object")
	}
	if res.json, res.Outline, err = masker.OutlinedResult(dst, raw); err != nil || !res.IsError {
		return res, err
	}
	// Only the gateway refuses. A backend that seemed to could send a person to its own link to approve.
	if meta := jsonx.Get(res.json, "_meta"); jsonx.Get(meta, MetaRefusal) != nil {
		if meta, err = jsonx.Set(meta, jsonx.Member{Name: MetaRefusal}); err == nil {
			res.json, err = jsonx.Set(res.json, jsonx.Member{Name: "_meta", Value: meta})
		}
	}
	return res, err
}
