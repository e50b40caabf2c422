package mcpgw_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

const bigNumber = "9007199254740993"

// assertSameJSON is assert.JSONEq without the rounding of numbers.
func assertSameJSON(t *testing.T, want, got string) {
	t.Helper()
	canonical := func(text string) string {
		out, err := jsonx.Canonical([]byte(text))
		require.NoError(t, err, text)
		return string(out)
	}
	assert.Equal(t, canonical(want), canonical(got))
}

func TestInvariant9DefinitionsPassUnchanged(t *testing.T) {
	t.Parallel()
	var tools []mcpmock.Tool
	var names []string
	for i, rest := range []string{
		`"inputSchema":{"type":"object","properties":{"a":{"$ref":"#/definitions/A"}},"definitions":{"A":{"type":"object"}}}`,
		`"inputSchema":{"type":"object","properties":{"a":{"$ref":"#/$defs/N"}},"$defs":{"N":{"properties":{"a":{"$ref":"#/$defs/N"}}}}}`,
		`"inputSchema":{"type":"object","x-vendor":{"limit":` + bigNumber + `},"properties":{"a":true}}`,
		`"inputSchema":{"type":"object","properties":{"b":{"type":"string","pattern":"^(?!admin).*$"}}}`,
		`"inputSchema":{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"b":{"format":"date"},"c":{"items":[true]}}}`,
		`"inputSchema":{"type":"object","properties":{"c":{"$ref":"urn:elsewhere"},"d":{"type":"int","required":true}}}`,
		`"inputSchema":{"type":"object"},"description":"Runs ` + "`a | b`" + `; then a -> b <&>","title":"T","icons":[],"annotations":{"x":1},"_meta":{"y":1.0},"novel":[]`,
	} {
		tools = append(tools, mcpmock.Tool{JSON: fmt.Sprintf(`{"name":"t%d",%s}`, i, rest)})
		names = append(names, fmt.Sprintf("mcp/crm/t%d", i))
	}
	w := newWorld(t, deeplinq.Config{})
	w.tools("crm", tools...)
	w = w.granted(names...)
	for version, prefix := range map[string]string{bare: "mcp/crm/", modern: "crm__"} {
		list := w.on(version).rpc("tools/list", "{}")
		for i, tool := range tools {
			assertSameJSON(t, strings.Replace(tool.JSON, `"name":"`, `"name":"`+prefix, 1), list.Get(fmt.Sprint("result.tools.", i)))
			const arguments = `{"a":{"a":{"a":{}}},"b":"user"}`
			assert.Equal(t, arguments, w.on(version).text(names[i], arguments))
		}
	}
}

func TestInvariant9ResultsAndErrorsPassUnchanged(t *testing.T) {
	t.Parallel()
	results := []string{
		`{"content":[],"structuredContent":{"n":` + bigNumber + `,"f":1.10,"e":1E400}}`,
		`{"content":[{"type":"image","data":"iVBORw0KGgo=","mimeType":"image/png"},{"type":"audio","data":"UklGRg==","mimeType":"audio/wav"},` +
			`{"type":"resource_link","uri":"file:///a","name":"a"},{"type":"resource","resource":{"uri":"file:///b","blob":"AAEC"}},` +
			`{"type":"hologram","depth":3,"annotations":{"priority":0.50}}],"_meta":{"x/y":null},"novel":"\u00e9 <&>"}`,
		`{"content":[{"type":"text","text":"No such customer"}],"isError":true}`,
		`{}`,
	}
	const failure = `{"code":-32099,"message":"Quota exceeded","data":{"retry":` + bigNumber + `}}`
	w := newWorld(t, deeplinq.Config{})
	mock := w.tools("crm", mcpmock.Tool{
		JSON: `{"name":"get","inputSchema":{"type":"object"},"outputSchema":{"type":"object","required":["n"]}}`,
		Handler: func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			var in struct{ Result *int }
			if json.Unmarshal(c.Arguments, &in) == nil && in.Result != nil {
				return json.RawMessage(results[*in.Result]), nil
			}
			return nil, &mcpmock.Error{Code: -32099, Message: "Quota exceeded", Data: json.RawMessage(at(failure, "data"))}
		},
	})
	w = w.granted("mcp/crm/get")
	for i, result := range results {
		arguments := fmt.Sprintf(`{"result":%d}`, i)
		assert.Equal(t, result, w.call("mcp/crm/get", arguments).Get("result"))
		assertSameJSON(t, with(t, result, jsonx.Member{Name: "resultType", Value: jsonx.String("complete")}), w.on(modern).call("crm__get", arguments).Get("result"))
	}
	for _, version := range []string{bare, modern} {
		assert.Equal(t, failure, w.on(version).call("crm__get", "{}").Want(200).Get("error"))
	}

	w.on(modern).rpc("tools/call", `{"name":"crm__get","novel":[1.0],"_meta":{"traceparent":"00-ab",`+
		`"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{},"x/ui":{}}}}}`)
	calls := mock.Calls("tools/call")
	last := calls[len(calls)-1]
	assert.Equal(t, "[1.0]", at(string(last.Params), "novel"))
	assert.JSONEq(t, `"00-ab"`, string(last.Meta["traceparent"]))
	assert.JSONEq(t, `{"elicitation":{},"extensions":{"x/ui":{}}}`, string(last.Meta[mcp.MetaKeyClientCapabilities]), "tasks are not relayed")
}

func TestInvariant4NumbersKeepTheirDigits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	mock := w.tools("crm", mcpmock.Named("get", mcpmock.Result(`{"content":[],"structuredContent":{"n":`+bigNumber+`}}`)))
	w, _ = w.delegated(nil, "mcp:crm:get")
	body, _ := w.request(bigNumber, "tools/call", callParams("mcp/crm/get", `{"n":`+bigNumber+`}`))
	require.Equal(t, "approval_required", refused(w.post(body)))
	approvals := w.Do("GET", "/v1/approvals", w.Admin, nil)
	assert.Equal(t, bigNumber, approvals.Get("approvals.0.arguments.n"))
	w.Do("POST", "/v1/approvals/"+approvals.Get("approvals.0.id")+"/approve", w.Admin, nil).Want(200)

	r := w.post(body)
	assert.Equal(t, bigNumber, r.Get("id"))
	assert.Equal(t, bigNumber, r.Get("result.structuredContent.n"))
	assert.Equal(t, bigNumber, at(string(mock.Calls("tools/call")[0].Arguments), "n"))
	assert.Equal(t, bigNumber, w.Do("GET", "/api/v1/audit/events?event_type=mcp_tool_call", w.Admin, nil).Get("events.0.arguments.n"))
}

func TestInvariant9EveryPairingOfRevisions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	var names []string
	for _, revision := range mcp.ValidProtocolVersions {
		for _, sse := range []bool{false, true} {
			slug := fmt.Sprintf("r%s-%t", revision, sse)
			w.mock(slug, mcpmock.Config{Protocol: revision, SSE: sse, Sessions: sse, Tools: []mcpmock.Tool{
				mcpmock.Named("echo", func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
					c.Progress(1, 2, "half")
					return json.RawMessage("{\n\"content\": [],\n\"structuredContent\": " + string(c.Arguments) + "\n}"), nil
				}),
			}}, nil)
			names = append(names, "mcp/"+slug+"/echo")
		}
	}
	require.Len(t, names, 10)
	w = w.granted(names...)
	for _, revision := range append([]string{bare}, mcp.ValidProtocolVersions...) {
		w, resultType := w.on(revision), map[bool]string{true: "complete"}[revision == modern]
		for _, name := range w.names() {
			r := w.call(name, `{"n":`+bigNumber+`}`).Want(200)
			assert.Equal(t, []string{bigNumber, resultType}, []string{r.Get("result.structuredContent.n"), r.Get("result.resultType")}, "%s calls %s", revision, name)

			stream := w.open(t.Context(), "1", "tools/call", `{"name":"`+name+`","arguments":{"n":1},"_meta":{"progressToken":"p"}}`)
			assert.Equal(t, "half", at(receive(t, stream), "params.message"))
			assert.Equal(t, "1", at(receive(t, stream), "result.structuredContent.n"))
		}
		assert.Len(t, w.names(), 10)
	}
}

func TestParameterHeaders(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	mock := w.tools("crm", mcpmock.Tool{JSON: `{"name":"get","inputSchema":{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}}`})
	w = w.granted("mcp/crm/get")
	params := callParams("crm__get", `{"region":"eu"}`)
	assert.Equal(t, "-32020", w.on(modern).rpc("tools/call", params).Want(400).Get("error.code"))
	assert.Equal(t, "-32020", w.on(modern).rpc("tools/call", params, "Mcp-Param-Region", "us").Want(400).Get("error.code"))
	w.on(modern).rpc("tools/call", params, "Mcp-Param-Region", "eu").Want(200)
	w.on(legacy).rpc("tools/call", params, "Mcp-Param-Region", "us").Want(200)
	calls := mock.Calls("tools/call")
	require.Len(t, calls, 2)
	for _, c := range calls {
		assert.Equal(t, "eu", c.Header.Get("Mcp-Param-Region"), "the header comes from the checked argument")
	}
}
