package mcpgw

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// maxRecorded bounds the arguments, and each other text, that an audit event keeps.
const maxRecorded = 4096

// describe starts the call's audit event.
func (c *call) describe(now time.Time) {
	a := c.authority
	now = now.UTC().Truncate(time.Microsecond)
	c.event = audit.Event{
		ID: audit.NewID(now), Timestamp: now, Type: audit.ToolCall, Org: a.Org, Agent: a.Agent, User: a.User,
		Session: a.Session, Delegation: a.Delegation, Task: a.Task, Arguments: RecordedJSON(c.arguments),
	}
	var p authz.Permission
	if c.entry != nil {
		c.event.Tool, p = c.entry.name, c.entry.tool.Permission
	} else {
		c.event.Tool = clip(RecordedText(c.name), 200)
	}
	c.event.Chain = make([]audit.Link, 0, 1+len(a.Hops))
	for _, h := range a.Chain(p) {
		c.event.Chain = append(c.event.Chain, audit.Link{Grant: h.ID, Kind: h.Kind, Agent: h.Agent})
		if h.Kind == authz.KindDelegation || h.Kind == authz.KindStanding {
			c.event.Delegation = h.ID
		}
	}
}

// callDetails is the extra data of a call's event.
type callDetails struct {
	Method     string           `json:"method,omitempty"`
	Permission authz.Permission `json:"permission,omitempty"`
	Hop        int              `json:"hop,omitzero"`
	Grant      string           `json:"grant_id,omitempty"`
	Rule       string           `json:"rule,omitempty"`
	Argument   string           `json:"argument,omitempty"`
	// Injection names the family of a finding, also one that was only flagged.
	Injection string `json:"injection,omitempty"`
	Key       string `json:"idempotency_key,omitempty"`
	Replayed  bool   `json:"replayed,omitzero"`
}

// conclude completes the event with how the call ended.
func (c *call) conclude(res result, err error, took time.Duration) {
	e := &c.event
	e.DurationMS, e.Approval = took.Milliseconds(), c.ticket.Approval
	details := callDetails{Key: c.ticket.Key, Replayed: c.ticket.Replay != nil}
	if c.method != methodCall {
		details.Method = c.method
	}
	if c.finding != nil {
		details.Injection = c.finding.Family
	}
	switch {
	case err != nil:
		e.Type, e.Reason = classify(err)
		e.ResultSummary = RecordedText(err.Error())
		if r, ok := errors.AsType[*authz.Refusal](err); ok {
			details.Permission, details.Hop, details.Grant, details.Rule, details.Argument = r.Permission, r.Hop, r.Grant, r.Rule, RecordedText(r.Argument)
			if r.ApprovalID != "" {
				e.Approval = r.ApprovalID
			}
		}
	case res.IsError:
		e.Type, e.Reason, e.ResultSummary = audit.ToolError, reasonBackend, clip(RecordedText(Result{JSON: res.json}.Text()), 500)
	case res.NeedsInput:
		e.Success, e.ResultSummary = true, "The server asked for more input"
	case c.perform != nil:
		e.Success = true
	default:
		e.Success, e.ResultSummary = true, strconv.Itoa(len(res.json))+" bytes returned"
	}
	if details != (callDetails{}) {
		e.Extra, _ = json.Marshal(details) // fails only for invalid UTF-8, and the event matters more
	}
}

func classify(err error) (eventType string, reason authz.Reason) {
	if failure, ok := errors.AsType[*backendFailure](err); ok {
		return audit.ToolError, failure.reason
	}
	if upstream, ok := errors.AsType[*RPCError](err); ok {
		// These codes say that the upstream turned the request away. After any other, who knows.
		if upstream.Code == mcp.INVALID_REQUEST || upstream.Code == mcp.METHOD_NOT_FOUND || upstream.Code == mcp.INVALID_PARAMS {
			return audit.ToolError, reasonBackend
		}
		return audit.ToolError, authz.OutcomeUnknown
	}
	if _, ok := errors.AsType[*authz.Error](err); ok { // such as resuming an approval that is used
		return audit.ToolError, authz.InvalidArguments
	}
	r, ok := errors.AsType[*authz.Refusal](err)
	if !ok {
		return audit.ToolError, reasonInternal
	}
	switch r.Reason {
	case authz.PromptInjection:
		return audit.InjectionBlocked, r.Reason
	case authz.ApprovalRequired:
		return audit.ApprovalRequired, r.Reason
	case authz.InvalidArguments, authz.MaskedArgument, authz.OutcomeUnknown, authz.ReconnectRequired, authz.CredentialFailed, authz.Unavailable:
		return audit.ToolError, r.Reason
	}
	return audit.PermissionDenied, r.Reason
}

// RecordedJSON returns a caller's JSON as the audit trail keeps it: masked whatever the tool
// exempts, and past 4 KB replaced by its start and its size.
func RecordedJSON(value []byte) stdjson.RawMessage {
	if len(value) == 0 {
		return nil
	}
	if len(value) <= maxRequest {
		masked, err := scan.Masker{}.JSON(make([]byte, 0, len(value)+32), value)
		switch {
		case err != nil:
		case len(masked) > maxRecorded:
			return fmt.Appendf(nil, `{"truncated":true,"size":%d,"start":%s}`, len(value), jsonx.String(clip(string(masked), maxRecorded)))
		case jsonx.Check(masked) == nil:
			return masked
		}
	}
	return fmt.Appendf(nil, `{"unreadable":true,"size":%d}`, len(value))
}

// RecordedText is [RecordedJSON] for plain text.
func RecordedText(text string) string { return clip(scan.Masker{}.Text(text), maxRecorded) }

// clip cuts text to about size bytes of valid UTF-8.
func clip(text string, size int) string {
	if len(text) > size {
		text = text[:size] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
