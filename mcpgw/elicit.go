package mcpgw

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

const (
	// approvalInput names the gateway's own request for input, and the client's answer to it.
	approvalInput = "dev.deeplinq/approval"
	// approvalWait is how long a call waits once its user has agreed to open the link. It is less
	// than the minute after which clients commonly give up.
	approvalWait = 45 * time.Second
)

func takesURLs(capabilities []byte) bool { return jsonx.Get(capabilities, "elicitation", "url") != nil }

// heldFor returns the refusal of a call that waits for a person at some link, or nil.
func heldFor(err error) *authz.Refusal {
	if r, ok := errors.AsType[*authz.Refusal](err); ok && r.Reason == authz.ApprovalRequired && r.URL != "" {
		return r
	}
	return nil
}

// takeApprovalAnswer removes the client's answer to elicitApproval from the message. An answer
// comes from the agent's own client, so it approves nothing: it only says whether to wait.
func (m *message) takeApprovalAnswer() (answered, accepted bool, err error) {
	if m.rest == nil {
		return false, false, nil
	}
	answer := jsonx.Get(m.rest, "inputResponses", approvalInput)
	if answer == nil {
		return false, false, nil
	}
	m.rest, err = jsonx.Set(m.rest, jsonx.Member{Name: "inputResponses"})
	return true, string(jsonx.Get(answer, "action")) == `"accept"`, err
}

// elicitApproval sends the approval's link to a client that can open it. Any other gets held.
func (x *exchange) elicitApproval(ctx context.Context, m *message, held *authz.Refusal, linkOpened bool) (result, error) {
	request := mcp.ElicitationParams{Mode: mcp.ElicitationModeURL, Message: held.String(), URL: held.URL}
	switch {
	case linkOpened:
		return x.callAfterDecision(ctx, m, held)
	case x.modern && takesURLs(m.capabilities):
		params := mustJSON(struct {
			Mode    string `json:"mode"`
			Message string `json:"message"`
			URL     string `json:"url"`
		}{request.Mode, request.Message, request.URL})
		ask := fmt.Appendf(nil, `{"resultType":"input_required","inputRequests":{%q:{"method":"elicitation/create","params":%s}}}`, approvalInput, params)
		return result{ask, scan.Outline{HasType: true, NeedsInput: true}}, nil
	case x.version == mcp.ProtocolVersion20251125:
		if h, err := x.cfg.Control.Handshake(ctx, x.who.authority); err == nil && h != nil && h.URLElicitation {
			request.ElicitationID = held.ApprovalID
			return result{}, &RPCError{Code: mcp.URL_ELICITATION_REQUIRED, Message: held.Error(), Data: mustJSON(struct {
				authz.Explanation
				Elicitations []mcp.ElicitationParams `json:"elicitations"`
			}{held.Explain(), []mcp.ElicitationParams{request}})}
		}
	}
	return result{}, held
}

func (x *exchange) callAfterDecision(ctx context.Context, m *message, held *authz.Refusal) (res result, err error) {
	if _, err := x.cfg.Control.Held(ctx, x.who.authority, held.ApprovalID, approvalWait); err != nil {
		return result{}, x.failClosed(ctx, err)
	}
	// The grant may have been revoked during the wait.
	if x.who, err = x.resolveAtEndpoint(ctx, x.who.token); err != nil {
		return result{}, err
	}
	c, err := x.newToolCall(ctx, m)
	if err != nil {
		return result{}, err
	}
	return x.run(ctx, c)
}
