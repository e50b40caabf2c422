package mcpgw_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// The values of the MCP-Protocol-Version header that tests use most.
const (
	bare   = ""
	legacy = mcp.ProtocolVersion20251125
	modern = mcp.ProtocolVersion20260728
)

const (
	acceptBoth = "application/json, text/event-stream"
	// patience bounds a wait for something that should happen at once.
	patience = 20 * time.Second
)

type J = harness.J

// A world is a deployment, and one of the admin's agents as an MCP client.
type world struct {
	*harness.Deployment
	t     testing.TB
	agent harness.Agent
	token string
	// version is the revision that requests declare.
	version string
	// servers holds each registered server's id, by slug.
	servers map[string]string
}

func newWorld(t testing.TB, cfg deeplinq.Config) world {
	d := harness.Start(t, cfg)
	return world{Deployment: d, t: t, agent: d.NewAgent(d.Admin, "agent"), servers: map[string]string{}}
}

// on returns the same client, speaking another revision.
func (w world) on(version string) world {
	w.version = version
	return w
}

// host registers and attaches a server.
func (w world) host(slug string, h http.Handler, settings J) *httptest.Server {
	server := httptest.NewServer(h)
	w.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	w.servers[slug] = w.AddServer(slug, server.URL, settings).Get("id")
	return server
}

func (w world) mock(slug string, cfg mcpmock.Config, settings J) *mcpmock.Server {
	mock := mcpmock.New(cfg)
	w.host(slug, mock, settings)
	return mock
}

func (w world) tools(slug string, tools ...mcpmock.Tool) *mcpmock.Server {
	return w.mock(slug, mcpmock.Config{Tools: tools}, nil)
}

func (w world) patch(slug string, settings J) {
	w.Do("PATCH", "/v1/mcp-servers/"+w.servers[slug], w.Admin, settings).Want(200)
}

// granted replaces the standing grant, and returns a client with a new token.
func (w world) granted(names ...string) world {
	w.GrantAuto(w.Admin, w.agent, names...)
	w.token = w.Token(w.agent, nil)
	return w
}

// delegated returns a client whose token carries one new delegation, and that delegation's id.
func (w world) delegated(constraints J, permissions ...string) (world, string) {
	id := w.Delegate(w.Admin, w.agent, constraints, permissions...).Get("delegation_id")
	w.token = w.Token(w.agent, J{"delegation_id": id})
	return w, id
}

// request builds a message, with the _meta and the headers that the revision asks for.
func (w world) request(id, method, params string, headers ...string) (body string, all []string) {
	if w.version != bare {
		all = []string{mcp.HeaderProtocolVersion, w.version}
	}
	if w.version == modern {
		meta := []jsonx.Member{{Name: mcp.MetaKeyProtocolVersion, Value: jsonx.String(modern)}}
		if jsonx.Get([]byte(params), "_meta", mcp.MetaKeyClientCapabilities) == nil {
			meta = append(meta, jsonx.Member{Name: mcp.MetaKeyClientCapabilities, Value: []byte("{}")})
		}
		params = with(w.t, params, jsonx.Member{Name: "_meta", Value: []byte(with(w.t, at(params, "_meta"), meta...))})
		all = append(all, "Mcp-Method", method)
		if name := at(params, "name") + at(params, "uri"); name != "" {
			all = append(all, "Mcp-Name", name)
		}
	}
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`, id, method, params), append(all, headers...)
}

func (w world) post(body string, headers ...string) harness.Reply {
	w.t.Helper()
	return w.Do("POST", w.Gateway+"/mcp", w.token, []byte(body), headers...)
}

func (w world) rpc(method, params string, headers ...string) harness.Reply {
	w.t.Helper()
	body, headers := w.request("1", method, params, headers...)
	return w.post(body, headers...)
}

func (w world) call(tool, arguments string) harness.Reply {
	w.t.Helper()
	return w.rpc("tools/call", callParams(tool, arguments))
}

func callParams(tool, arguments string) string {
	return fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments)
}

// text makes a call that must succeed, and returns its first text block.
func (w world) text(tool, arguments string) string {
	w.t.Helper()
	r := w.call(tool, arguments)
	require.Empty(w.t, r.Get("error")+r.Get("result.isError"), "%s", r.Body)
	return r.Get("result.content.0.text")
}

func (w world) names() []string {
	w.t.Helper()
	return w.rpc("tools/list", "{}").Want(200).Each("result.tools", "name")
}

// open sends a request in the background. The channel yields each message of the reply as it
// arrives, and is closed at its end.
func (w world) open(ctx context.Context, id, method, params string) <-chan string {
	body, headers := w.request(id, method, params, "Accept", acceptBoth, "Authorization", "Bearer "+w.token)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.Gateway+"/mcp", strings.NewReader(body))
	require.NoError(w.t, err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	messages := make(chan string, 16)
	go func() {
		defer close(messages)
		resp, err := http.DefaultTransport.RoundTrip(req)
		if err != nil {
			return
		}
		defer resp.Body.Close()
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			if line := strings.TrimPrefix(lines.Text(), "data: "); strings.HasPrefix(line, "{") {
				messages <- line
			}
		}
	}()
	return messages
}

// trail returns the events of calls to one tool, oldest first.
func (w world) trail(tool string) []audit.Event {
	events, _, err := w.Engine.Audit().Events(context.Background(), deeplinq.Admin(harness.AdminEmail), audit.Query{Tool: tool, Limit: 1000})
	assert.NoError(w.t, err)
	slices.Reverse(events)
	return events
}

// reasons returns why each recorded call to a tool failed, or "" for one that did not.
func (w world) reasons(tool string) (reasons []authz.Reason) {
	for _, e := range w.trail(tool) {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

// refused returns the reason of a JSON-RPC error, or of an isError result that the gateway made.
func refused(r harness.Reply) string {
	return r.Get("error.data.reason") + r.Get("result._meta", mcpgw.MetaRefusal, "reason")
}

func at(text, path string, names ...string) string {
	return harness.Reply{Body: []byte(text)}.Get(path, names...)
}

func with(t testing.TB, object string, members ...jsonx.Member) string {
	if object == "" {
		object = "{}"
	}
	out, err := jsonx.Set([]byte(object), members...)
	require.NoError(t, err)
	return string(out)
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		panic(t.Name() + ": nothing arrived")
	}
}

func says(text string) mcpmock.Handler { return mcpmock.Result(string(mcpmock.Text(text))) }

// A gate is a tool that waits until it is released or cancelled.
type gate struct {
	entered, cancelled chan string // the arguments
	release            chan struct{}
}

func newGate() *gate {
	return &gate{make(chan string, 64), make(chan string, 64), make(chan struct{})}
}

func (g *gate) wait(ctx context.Context, arguments []byte) (json.RawMessage, error) {
	g.entered <- string(arguments)
	select {
	case <-g.release:
		return mcpmock.Text("released"), nil
	case <-ctx.Done():
		g.cancelled <- string(arguments)
		return nil, ctx.Err()
	}
}

func (g *gate) handle(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
	return g.wait(ctx, c.Arguments)
}

// A lab is an operator's backend. Unless run is set, its tools answer with their arguments.
type lab struct {
	tools []mcpgw.Tool
	run   func(context.Context, *mcpgw.Call) (json.RawMessage, error)

	mu       sync.Mutex
	received []string
}

// newLab returns a backend with the tools lab.read and lab.write, and any others.
func newLab(others ...mcpgw.Tool) *lab {
	return &lab{tools: append([]mcpgw.Tool{{Name: "read", ReadOnly: true}, {Name: "write"}}, others...)}
}

func (l *lab) Name() string { return "lab" }

func (l *lab) Tools(context.Context) ([]mcpgw.Tool, error) { return l.tools, nil }

func (l *lab) Call(ctx context.Context, c *mcpgw.Call) (json.RawMessage, error) {
	l.mu.Lock()
	l.received = append(l.received, string(c.Arguments))
	l.mu.Unlock()
	if l.run != nil {
		return l.run(ctx, c)
	}
	return mcpgw.TextResult(string(c.Arguments)), nil
}

func (l *lab) calls() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.received)
}

// labWorld returns a client that may call all of l's tools.
func labWorld(t testing.TB, l *lab, cfg deeplinq.Config) world {
	cfg.Backends = []mcpgw.ToolBackend{l}
	w, _ := newWorld(t, cfg).delegated(nil, "lab:*")
	return w
}

// A logbook collects a logger's output.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
