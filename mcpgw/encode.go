package mcpgw

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
)

// The reference's error codes. On 2026-07-28, which retires their range, each is 1000 higher.
const (
	codeUnavailable     = -32000
	codeDenied          = -32001
	codeSessionRequired = -32002
	codeCredential      = -32003
	codeInvalidToolName = -32010
	modernCodeOffset    = 1000
)

// MetaRefusal is the _meta member in which an isError result explains a refusal or a failure, as
// an [authz.Explanation].
const MetaRefusal = mcpwire.MetaRefusal

var errUninitialized = authz.Refuse(authz.SessionRequired, "Session not found. Call initialize first.")

// mustJSON encodes a value of the gateway's own types, which cannot fail.
func mustJSON(v any) []byte {
	data, _ := json.Marshal(v, jsontext.AllowInvalidUTF8(true))
	return data
}

func (x *exchange) envelope(id []byte, member string) []byte {
	if id == nil {
		id = []byte("null")
	}
	reply := append(append(x.buffers.reply[:0], `{"jsonrpc":"2.0","id":`...), id...)
	return append(append(append(reply, `,"`...), member...), `":`...)
}

func (x *exchange) encodeResult(m *message, res result) []byte {
	reply, body := x.envelope(m.id, "result"), bytes.TrimSpace(res.json)
	if x.modern && !res.HasType {
		reply, body = append(reply, `{"resultType":"complete"`...), bytes.TrimSpace(body[1:])
		if body[0] != '}' {
			reply = append(reply, ',')
		}
	}
	x.buffers.reply = append(append(reply, body...), '}')
	return x.buffers.reply
}

// encodeError maps every error to the wire. m is nil if no message could be read.
func (x *exchange) encodeError(id []byte, m *message, err error) []byte {
	failure, ok := errors.AsType[*RPCError](err)
	if !ok {
		e := x.explain(err)
		if m != nil && m.method == methodCall && modelCanAct(e.Reason) {
			text := ErrorResult(e.Message)
			return x.encodeResult(m, result{json: fmt.Appendf(text[:len(text)-1], `,"_meta":{%q:%s}}`, MetaRefusal, mustJSON(e))})
		}
		failure = x.refusalError(e)
	} else if x.modern && failure.Code == mcp.RESOURCE_NOT_FOUND {
		// An older upstream's code for a missing resource, which 2026-07-28 forbids.
		failure = &RPCError{Code: mcp.INVALID_PARAMS, Message: failure.Message, Data: failure.Data}
	}
	return append(append(x.envelope(id, "error"), mustJSON(failure)...), '}')
}

func (x *exchange) explain(err error) authz.Explanation {
	if refusal, ok := errors.AsType[*authz.Refusal](err); ok {
		return refusal.Explain()
	}
	if failure, ok := errors.AsType[*backendFailure](err); ok {
		return authz.Explanation{Reason: failure.reason, Message: failure.text}
	}
	if public, ok := errors.AsType[*authz.Error](err); ok {
		reason := authz.InvalidArguments
		if errors.Is(err, authz.ErrUnauthenticated) {
			reason = authz.TokenEnded
		}
		return authz.Explanation{Reason: reason, Message: public.Message, Detail: public.Message}
	}
	x.cfg.Logger.ErrorContext(x.r.Context(), "a request failed", "error", err)
	return authz.Explanation{Reason: reasonInternal, Message: "Internal error"}
}

// modelCanAct reports whether a tool call that ended so is answered with an isError result, which
// clients show to the model, and not with a JSON-RPC error.
func modelCanAct(reason authz.Reason) bool {
	switch reason {
	case authz.InvalidArguments, authz.MaskedArgument, authz.ApprovalRequired, authz.ApprovalDenied, authz.ReconnectRequired, reasonBackend:
		return true
	}
	return MayHaveRun(reason)
}

func (x *exchange) refusalError(e authz.Explanation) *RPCError {
	data := struct {
		authz.Explanation
		ThreatLevel   string `json:"threat_level,omitempty"`
		BlockedFields string `json:"blocked_fields,omitempty"`
	}{Explanation: e}
	code := codeDenied
	switch e.Reason {
	case authz.PromptInjection:
		code, data.ThreatLevel, data.BlockedFields = mcp.INVALID_PARAMS, "high", e.Argument
	case authz.UnknownTool, authz.InvalidArguments, authz.MaskedArgument, authz.InvalidState, authz.KeyReused:
		code = mcp.INVALID_PARAMS
	case authz.Unavailable:
		code = codeUnavailable
	case authz.SessionRequired:
		code = codeSessionRequired
	case authz.CredentialFailed, authz.ReconnectRequired:
		code = codeCredential
	case authz.InvalidToolName:
		code = codeInvalidToolName
	case reasonInternal, reasonBackend, reasonCancelled, reasonTimeout, reasonWithheld, authz.OutcomeUnknown:
		code = mcp.INTERNAL_ERROR
	}
	if x.modern && code >= codeInvalidToolName {
		code += modernCodeOffset
	}
	return &RPCError{Code: code, Message: e.Message, Data: mustJSON(data)}
}

// progressTo returns a function that sends progress to the client under the client's own token.
func (x *exchange) progressTo(token []byte) func(stdjson.RawMessage) {
	return func(params stdjson.RawMessage) {
		if params, err := jsonx.Set(params, jsonx.Member{Name: "progressToken", Value: token}); err == nil {
			x.out.sendEvent(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"notifications/progress","params":%s}`, params))
		}
	}
}
