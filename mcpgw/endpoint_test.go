package mcpgw_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/mcpgw"
)

const (
	ping     = `{"jsonrpc":"2.0","id":"p","method":"ping"}`
	readCall = `{"jsonrpc":"2.0","id":"r","method":"tools/call","params":{"name":"lab.read"}}`
	notice   = `{"jsonrpc":"2.0","method":"notifications/initialized"}`
)

func TestInitializeOncePerToken(t *testing.T) {
	t.Parallel()
	l := newLab()
	w := labWorld(t, l, deeplinq.Config{})
	w.token = w.Verify(w.agent, nil).Get("access_token")
	for _, r := range []string{string(w.rpc("tools/list", "{}").Body), string(w.call("lab.read", "{}").Body)} {
		assert.Equal(t, []string{"-32002", "Session not found. Call initialize first.", "session_required"},
			[]string{at(r, "error.code"), at(r, "error.message"), at(r, "error.data.reason")})
	}
	assert.Empty(t, l.calls())
	assert.Equal(t, []string{"lab__read", "lab__write"}, w.on(legacy).names(), "with the header, initialize is not tracked")
	assert.Equal(t, "-32602", w.rpc("initialize", `{"clientInfo":{}}`).Get("error.code"))
	assert.Equal(t, "session_required", refused(w.rpc("tools/list", "{}")))

	for asked, want := range map[string]string{"2024-11-05": "2024-11-05", "2025-03-26": "2025-03-26", "2025-06-18": "2025-06-18", legacy: legacy, modern: legacy, "1999-01-01": legacy} {
		r := w.rpc("initialize", `{"protocolVersion":"`+asked+`","capabilities":{},"clientInfo":{"name":"c"}}`)
		assert.Equal(t, want, r.Get("result.protocolVersion"))
		assert.Equal(t, "Deeplinq", r.Get("result.serverInfo.name"))
	}
	w.Restart()
	assert.Equal(t, []string{"lab.read", "lab.write"}, w.names())
	assert.JSONEq(t, `["2026-07-28","2025-11-25","2025-06-18","2025-03-26","2024-11-05"]`, w.on(modern).rpc("server/discover", "{}").Get("result.supportedVersions"))
}

func TestRefusalCodes(t *testing.T) {
	t.Parallel()
	l := newLab(payTool)
	l.run = func(_ context.Context, c *mcpgw.Call) (json.RawMessage, error) {
		switch at(string(c.Arguments), "then") {
		case "fail":
			return nil, errors.New("no such page")
		case "vanish":
			return nil, mcpgw.ErrOutcomeUnknown
		}
		return mcpgw.TextResult("ok"), nil
	}
	w := labWorld(t, l, deeplinq.Config{})
	reader, _ := w.delegated(nil, "lab:tools:read")
	spent, _ := w.delegated(J{"max_usage": 1}, "lab:*")
	limited, _ := w.delegated(J{"rate_limit": 1, "rate_period_seconds": 60}, "lab:*")
	held, _ := w.delegated(J{"require_approval": []string{"lab:tools:read"}}, "lab:*")
	revoked, id := w.delegated(nil, "lab:*")
	w.Do("DELETE", "/api/v1/delegations/"+id, w.Admin, nil)
	spent.text("lab.read", "{}")
	limited.text("lab.read", "{}")
	step := func(arguments string) string {
		return `{"name":"lab.read","arguments":` + arguments + `,"_meta":{"dev.deeplinq/idempotency-key":"k"}}`
	}
	w.rpc("tools/call", step("{}"))

	const isError = ""
	for _, c := range []struct {
		client                       world
		params, reason, code, modern string
	}{
		{reader, callParams("lab.write", "{}"), "not_delegated", "-32001", "-31001"},
		{spent, callParams("lab.read", "{}"), "budget_spent", "-32001", "-31001"},
		{limited, callParams("lab.read", "{}"), "rate_limited", "-32001", "-31001"},
		{revoked, callParams("lab.read", "{}"), "revoked", "-32001", "-31001"},
		{w, callParams("lab.missing", "{}"), "unknown_tool", "-32602", "-32602"},
		{w, callParams("lab.read", injected), "prompt_injection", "-32602", "-32602"},
		{w, step(`{"other":1}`), "idempotency_conflict", "-32602", "-32602"},
		{w, `{"name":"lab.read","requestState":"forged"}`, "invalid_state", "-32602", "-32602"},
		{w, callParams("lab.pay", "{}"), "invalid_arguments", isError, isError},
		{w, callParams("lab.read", `{"then":"fail"}`), "backend_error", isError, isError},
		{w, callParams("lab.write", `{"then":"vanish"}`), "outcome_unknown", isError, isError},
		{held, callParams("lab.read", "{}"), "approval_required", isError, isError},
	} {
		for version, code := range map[string]string{bare: c.code, legacy: c.code, modern: c.modern} {
			r := c.client.on(version).rpc("tools/call", c.params).Want(200)
			assert.Equal(t, []string{c.reason, code}, []string{refused(r), r.Get("error.code")}, "%s", r.Body)
			assert.Equal(t, code == isError, r.Get("result.isError") == "true", "%s", r.Body)
		}
	}
	assert.Equal(t, "Permission denied: lab:tools:write not delegated", reader.call("lab.write", "{}").Get("error.message"))
	assert.Equal(t, "60", limited.call("lab.read", "{}").Get("error.data.retry_after_seconds"))
	r := w.call("read", "{}")
	assert.Equal(t, []string{"-32010", "invalid_tool_name"}, []string{r.Get("error.code"), refused(r)})
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	l := newLab()
	w := labWorld(t, l, deeplinq.Config{})
	nested := func(depth int) string {
		body, _ := w.request("1", "tools/call", callParams("lab.read", strings.Repeat(`{"a":`, depth-2)+"1"+strings.Repeat("}", depth-2)))
		return body
	}
	padded := func(size int) string { return "{" + strings.Repeat(" ", size-len(ping)) + ping[1:] }
	for _, c := range []struct {
		body        string
		status      int
		code, cause string
	}{
		{``, 400, "-32700", "empty"},
		{`{"jsonrpc":`, 400, "-32700", "malformed"},
		{readCall + "x", 400, "-32700", "after the JSON"},
		{`[` + readCall + `,`, 400, "-32700", "malformed"},
		{`{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/list"}`, 400, "-32700", "twice"},
		{"{\"jsonrpc\":\"2.0\",\"id\":\"\xff\",\"method\":\"ping\"}", 400, "-32700", "UTF-8"},
		{nested(65), 400, "-32700", "64 levels"},
		{strings.Repeat("[", 1<<20), 400, "-32700", "64 levels"},
		{padded(1<<20 + 1), 413, "-32600", "1 MB"},
		{`7`, 400, "-32600", "object"},
		{`{"id":1,"method":"ping"}`, 400, "-32600", "jsonrpc"},
		{`{"jsonrpc":"2.0","id":1,"method":7}`, 400, "-32600", "method"},
		{`{"jsonrpc":"2.0","id":null,"method":"ping"}`, 400, "-32600", "id must"},
		{`{"jsonrpc":"2.0","id":1,"method":"tools/run"}`, 200, "-32601", "tools/run"},
		{`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`, 200, "-32602", "name"},
		{`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":null}}`, 200, "-32602", "name"},
		{`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":7}}`, 200, "-32602", "string"},
		{`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":[]}`, 200, "-32602", "object"},
	} {
		r := w.post(c.body)
		assert.Equal(t, []any{c.status, c.code}, []any{r.Status, r.Get("error.code")}, "%.80s", c.body)
		assert.Contains(t, r.Get("error.message"), c.cause)
	}
	unsized := httptest.NewRecorder()
	w.serve(unsized, io.MultiReader(strings.NewReader(padded(1<<20+1))))
	assert.Equal(t, 413, unsized.Code)
	assert.Empty(t, l.calls())
	assert.Empty(t, w.trail("lab.read"))

	largest := httptest.NewRecorder()
	w.serve(largest, strings.NewReader(padded(1<<20)))
	assert.Equal(t, 200, largest.Code)
	assert.NotEmpty(t, w.post(nested(64)).Get("result.content"))
	assert.Equal(t, "{}", w.post("\uFEFF\r\n"+ping).Get("result"))
}

// serve hands a body straight to the handler.
func (w world) serve(rw http.ResponseWriter, body io.Reader, headers ...string) {
	r := httptest.NewRequestWithContext(context.Background(), "POST", "/mcp", body)
	r.Header.Set("Authorization", "Bearer "+w.token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	w.Engine.Gateway().ServeHTTP(rw, r)
}

func TestRevisionRules(t *testing.T) {
	t.Parallel()
	w := labWorld(t, newLab(), deeplinq.Config{})
	r := w.on("2031-01-01").rpc("tools/list", "{}").Want(400)
	assert.Equal(t, []string{"-32022", "2031-01-01"}, []string{r.Get("error.code"), r.Get("error.data.requested")})
	assert.Contains(t, r.Get("error.data.supported"), modern)

	params := callParams("lab__read", "{}")
	for _, header := range [][]string{{"Mcp-Name", "lab__write"}, {"Mcp-Name", ""}, {"Mcp-Method", "tools/list"}, {mcp.HeaderProtocolVersion, legacy}, {mcp.HeaderProtocolVersion, ""}} {
		assert.Equal(t, "-32020", w.on(modern).rpc("tools/call", params, header...).Want(400).Get("error.code"), header)
	}
	assert.Equal(t, "-32602", w.post(readCall, mcp.HeaderProtocolVersion, modern, "Mcp-Method", "tools/call").Want(400).Get("error.code"))
	for _, gone := range []string{"initialize", "ping", "logging/setLevel"} {
		assert.Equal(t, "-32601", w.on(modern).rpc(gone, "{}").Want(404).Get("error.code"), gone)
	}
}

func TestWrongTokens(t *testing.T) {
	t.Parallel()
	l := newLab()
	w := labWorld(t, l, deeplinq.Config{})
	for _, path := range []string{"/mcp", "/mcp/"} {
		assert.Equal(t, "Bearer", w.Do("POST", w.Gateway+path, "", readCall).Want(401).Header.Get("WWW-Authenticate")[:6])
		w.Do("POST", w.Gateway+path, w.token, ping).Want(200)
	}
	assert.Equal(t, w.Do("POST", w.Gateway+"/mcp", "", ping).Header["Www-Authenticate"], w.Do("POST", w.Gateway+"/mcp/", "", ping).Header["Www-Authenticate"])
	macaroon := w.Delegate(w.Admin, w.agent, nil, "lab:*").Get("delegation_token")
	rejects := func(token string) {
		t.Helper()
		for _, body := range []string{readCall, "[" + readCall + "]", ping} {
			assert.Contains(t, w.Do("POST", w.Gateway+"/mcp", token, body).Want(401).Header.Get("WWW-Authenticate"), `error="invalid_token"`)
		}
	}
	for _, token := range []string{"nonsense", w.Admin, macaroon, w.token[:len(w.token)-4] + "AAAA"} {
		rejects(token)
	}
	other := w.NewAgent(w.Admin, "other")
	ended := w.Token(other, nil)
	w.Do("DELETE", "/api/v1/agents/other", w.Admin, nil)
	rejects(ended)
	w.Engine.Clock.Advance(9 * time.Hour)
	rejects(w.token)
	assert.Empty(t, l.calls())
}

func TestInvariant2ABodySentAfterRevocationIsRefused(t *testing.T) {
	t.Parallel()
	l := newLab()
	w := labWorld(t, l, deeplinq.Config{})
	body, send := io.Pipe()
	go func() {
		defer send.Close()
		_, _ = io.WriteString(send, " ") // returns once the handler is reading
		assert.NoError(t, w.Engine.Revoke(t.Context(), w.token))
		_, _ = io.WriteString(send, readCall)
	}()
	reply := httptest.NewRecorder()
	w.serve(reply, body)
	assert.Equal(t, "revoked", at(reply.Body.String(), "error.data.reason"))
	assert.Empty(t, l.calls())
}

func TestOrigin(t *testing.T) {
	t.Parallel()
	w := labWorld(t, newLab(), deeplinq.Config{AllowOrigins: []string{"https://app.example"}})
	preflight := func(origin string) (int, http.Header) {
		r := w.Do("OPTIONS", w.Gateway+"/mcp", "", nil, "Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization")
		return r.Status, r.Header
	}
	for _, origin := range []string{"https://evil.example", "null", "http://localhost.evil.example", "https://app.example:8443", "http://app.example"} {
		w.post(readCall, "Origin", origin).Want(403)
		status, header := preflight(origin)
		assert.Equal(t, 403, status)
		assert.Empty(t, header.Get("Access-Control-Allow-Origin"))
	}
	assert.Empty(t, w.trail("lab.read"))
	for _, origin := range []string{"https://app.example", "http://localhost:6274", "http://[::1]:3000"} {
		assert.Equal(t, origin, w.post(readCall, "Origin", origin).Want(200).Header.Get("Access-Control-Allow-Origin"))
		status, header := preflight(origin)
		assert.Equal(t, []any{204, origin, "authorization"}, []any{status, header.Get("Access-Control-Allow-Origin"), header.Get("Access-Control-Allow-Headers")})
	}
}

func TestAccept(t *testing.T) {
	t.Parallel()
	l := newLab()
	l.run = func(_ context.Context, c *mcpgw.Call) (json.RawMessage, error) {
		if c.Progress != nil {
			c.Progress(json.RawMessage(`{"progress":1}`))
		}
		return mcpgw.TextResult("ok"), nil
	}
	w := labWorld(t, l, deeplinq.Config{})
	const plain, stream = "application/json", "text/event-stream"
	for accept, want := range map[string][2]string{
		"": {plain, plain}, "*/*": {plain, plain}, plain: {plain, plain}, stream: {stream, stream}, acceptBoth: {plain, stream},
		"Text/Event-Stream": {stream, stream}, "text/*": {stream, stream}, stream + ", application/xml": {stream, stream},
		plain + ";q=0.5, " + stream + "; q=0": {plain, plain}, plain + ";q=0.0," + stream: {stream, stream},
	} {
		for i, params := range []string{`{"name":"lab.read"}`, `{"name":"lab.read","_meta":{"progressToken":1}}`} {
			r := w.rpc("tools/call", params, "Accept", accept).Want(200)
			assert.Equal(t, want[i], r.Header.Get("Content-Type"), "%s with %s", accept, params)
			assert.Equal(t, want[i] == plain, json.Valid(r.Body))
			assert.Contains(t, string(r.Body), `"text":"ok"`)
		}
	}
	for _, method := range []string{"GET", "DELETE"} {
		assert.Equal(t, "POST", w.Do(method, w.Gateway+"/mcp", w.token, nil, "Accept", stream).Want(405).Header.Get("Allow"))
	}
}

func TestBatchesAndNotifications(t *testing.T) {
	t.Parallel()
	l := newLab()
	w := labWorld(t, l, deeplinq.Config{})
	batch := func(items ...string) string { return "[" + strings.Join(items, ",") + "]" }
	unnumbered := strings.Replace(readCall, `"id":"r",`, "", 1)
	for _, body := range []string{notice, unnumbered, `{"jsonrpc":"2.0","id":1,"result":{}}`, batch(notice, unnumbered)} {
		assert.Empty(t, w.post(body, "Accept", "text/event-stream").Want(202).Body)
	}
	for _, body := range []string{batch(), "[" + strings.Repeat(readCall+",", 100) + readCall + "]"} {
		assert.Equal(t, "-32600", w.post(body).Want(400).Get("error.code"))
	}
	for _, version := range []string{"2024-11-05", "2025-06-18", legacy, modern} {
		assert.Equal(t, "-32600", w.post(batch(readCall), mcp.HeaderProtocolVersion, version).Want(400).Get("error.code"))
	}
	assert.Empty(t, l.calls())

	mixed := batch(readCall, notice, "7", strings.Replace(readCall, "lab.read", "lab.missing", 1), ping)
	for _, version := range []string{bare, "2025-03-26"} {
		r := w.post(mixed, mcp.HeaderProtocolVersion, version).Want(200)
		assert.Equal(t, []string{"r", "null", "r", "p"}, r.Each("", "id"))
		assert.Equal(t, []string{"", "-32600", "-32602", ""}, r.Each("", "error.code"))
	}
	assert.Equal(t, 4, strings.Count(string(w.post(mixed, "Accept", "text/event-stream").Body), "event: message\n"))
	assert.Len(t, w.post("["+strings.Repeat(ping+",", 99)+ping+"]").Each("", "id"), 100)

	w.token = w.Verify(w.agent, nil).Get("access_token")
	l.run = func(ctx context.Context, _ *mcpgw.Call) (json.RawMessage, error) {
		return mcpgw.TextResult("ok"), w.Engine.Revoke(ctx, deeplinq.Token(ctx))
	}
	initialize, _ := w.request("0", "initialize", `{"clientInfo":{"name":"c"}}`)
	r := w.post(batch(readCall, initialize, readCall, readCall))
	require.Equal(t, []string{"session_required", "", "", "revoked"}, r.Each("", "error.data.reason"), "each item sees what the ones before it did")
}

func FuzzEndpoint(f *testing.F) {
	w := labWorld(f, newLab(payTool), deeplinq.Config{})
	for _, seed := range []string{
		ping, readCall, notice, "[" + ping + ",7," + readCall + "]", "[]", "\uFEFF{}", `{"jsonrpc":"2.0","id":-1e9,"error":{}}`,
		`{"jsonrpc":"2.0","id":"\n","method":"tools/call","params":{"name":"lab__pay","arguments":{"sum":1,"to":{"account":"a@b.example"}},"x":[]}}`,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"lab.read","requestState":"AA","inputResponses":{"dev.deeplinq/approval":{"action":"accept"}},` +
			`"_meta":{"progressToken":1,"dev.deeplinq/idempotency-key":"k","io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
			`"io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}}}`,
		`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1,"clientInfo":{"name":"c"},"capabilities":{"elicitation":{"url":{}}}}}`,
		`{"jsonrpc":"2.0","id":1,"method":"completion/complete","params":{"ref":{"type":"ref/resource","uri":"a"},"Argument":1}}`,
		`{"jsonrpc":"2.0","id":1,"method":"resources/list","params":{"cursor":"bnVsbA"}}`,
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":{}}}`,
	} {
		for revision := range uint8(3) {
			f.Add(seed, revision)
		}
	}
	f.Fuzz(func(t *testing.T, body string, revision uint8) {
		reply := httptest.NewRecorder()
		w.serve(reply, strings.NewReader(body), mcp.HeaderProtocolVersion, []string{bare, legacy, modern}[revision%3],
			"Mcp-Method", at(body, "method"), "Mcp-Name", at(body, "params.name"))
		if reply.Code == http.StatusAccepted {
			require.Empty(t, reply.Body.String())
			return
		}
		require.Contains(t, []int{200, 400, 404, 413}, reply.Code)
		text := reply.Body.String()
		if !strings.HasPrefix(text, "[") {
			text = "[" + text + "]"
		}
		var messages []struct {
			JSONRPC    string
			ID, Result json.RawMessage
			Error      *mcpgw.RPCError
		}
		require.NoError(t, json.Unmarshal([]byte(text), &messages))
		require.NotEmpty(t, messages)
		for _, m := range messages {
			require.True(t, m.JSONRPC == "2.0" && m.ID != nil && (m.Result == nil) != (m.Error == nil), text)
			require.False(t, m.Error != nil && (m.Error.Code == mcp.INTERNAL_ERROR || m.Error.Code == -32000 || m.Error.Code == -31000), "input is never the gateway's fault: %s", text)
		}
	})
}
