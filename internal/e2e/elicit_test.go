package e2e_test

import (
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
)

const approvalInput = "dev.deeplinq/approval"

var opensLinks = J{"elicitation": J{"url": J{}}}

// callModern calls note on 2026-07-28, with the client's answer to the link if there is one.
func (w *world) callModern(token string, capabilities J, n int, action string) Reply {
	params := J{"name": "crm__note", "arguments": J{"n": n}, "_meta": J{
		"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities,
	}}
	if action != "" {
		params["inputResponses"] = J{approvalInput: J{"action": action}}
	}
	return w.RPC(token, "tools/call", params, "MCP-Protocol-Version", "2026-07-28", "Mcp-Method", "tools/call", "Mcp-Name", "crm__note")
}

func TestURLElicitationOn20260728(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	id := held(t, w.callModern(token, J{"elicitation": J{"form": J{}}}, 0, ""))
	asked := w.callModern(token, opensLinks, 0, "")
	assert.Equal(t, "input_required", asked.Get("result.resultType"))
	assert.Equal(t, "elicitation/create", asked.Get("result.inputRequests", approvalInput, "method"))
	assert.Equal(t, "url", asked.Get("result.inputRequests", approvalInput, "params", "mode"))
	assert.Equal(t, id, path.Base(asked.Get("result.inputRequests", approvalInput, "params", "url")))
	assert.Equal(t, id, held(t, w.callModern(token, opensLinks, 0, "decline")))

	// Accepting the link approves nothing: the call waits for the person.
	whileWaiting := func(n int, decide func(id string)) Reply {
		id := held(t, w.callModern(token, J{}, n, ""))
		holds := func() string { return events(&w.Client, "event_type=approval_required").Get("total") }
		before, reply := holds(), make(chan Reply)
		go func() { reply <- w.callModern(token, opensLinks, n, "accept") }()
		require.Eventually(t, func() bool { return holds() != before }, time.Minute, 10*time.Millisecond)
		decide(id)
		return <-reply
	}
	refused(t, whileWaiting(1, func(id string) { w.act(w.alice, "deny", id).Want(200) }), "approval_denied")
	ran(t, whileWaiting(2, func(id string) { w.act(w.alice, "approve", id).Want(200) }))
	refused(t, whileWaiting(3, func(id string) {
		w.grant(ask(search))
		w.act(w.alice, "approve", id).Want(200)
	}), "unknown_tool")
	require.Len(t, w.received(), 1)
	assert.NotContains(t, string(w.received()[0].Body), "inputResponses")
}

func TestURLElicitationOn20251125(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	call := func(version string) Reply {
		return w.RPC(token, "tools/call", J{"name": "crm__note"}, "MCP-Protocol-Version", version)
	}
	id := held(t, call("2025-11-25"))
	w.RPC(token, "initialize", J{"protocolVersion": "2025-11-25", "capabilities": opensLinks, "clientInfo": J{"name": "test", "version": "1"}}).Want(200)
	w.Restart()
	asked := call("2025-11-25")
	assert.Equal(t, "-32042", asked.Get("error.code"))
	assert.Equal(t, "url", asked.Get("error.data.elicitations.0.mode"))
	assert.Equal(t, id, asked.Get("error.data.elicitations.0.elicitationId"))
	assert.Equal(t, id, path.Base(asked.Get("error.data.elicitations.0.url")))
	held(t, call("2025-06-18"))
	w.act(w.alice, "approve", id).Want(200)
	ran(t, call("2025-11-25"))
}
