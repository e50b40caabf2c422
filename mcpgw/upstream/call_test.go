package upstream_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

func TestEveryRevision(t *testing.T) {
	for _, protocol := range mcp.ValidProtocolVersions {
		for variant := range 4 {
			cfg := mcpmock.Config{Protocol: protocol, SSE: variant&1 != 0, Sessions: variant&2 != 0}
			t.Run(fmt.Sprintf("%s/sse=%t/sessions=%t", protocol, cfg.SSE, cfg.Sessions), func(t *testing.T) {
				s, mock := start(t, cfg, mcpmock.Named("echo", nil))
				snap, err := s.Snapshot(t.Context(), upstream.Identity{})
				require.NoError(t, err)
				assert.Equal(t, protocol, snap.Protocol)
				assert.Equal(t, []string{"echo"}, names(snap.Tools))
				for _, user := range []string{"ann", "bob", "ann"} {
					assert.Equal(t, string(mcpmock.Text(`{"a":1}`)), do(t, s, as(user, toolCall("echo", `{"a":1}`))))
				}
				assert.Len(t, mock.Calls("server/discover"), 1, "the era is remembered")
			})
		}
	}
}

func TestPayloadsPassUnchanged(t *testing.T) {
	const args = "{ \"n\": 9007199254740993,\n\"f\":1.50e+3, \"s\":\"\\u00e9<&>\" }"
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		s, mock := start(t, cfg)
		for _, result := range []string{
			`{"content":[],"structuredContent":{"n":9007199254740993,"f":1.0},"x-new":null}`,
			`{"content":[{"type":"image","data":"AA==","mimeType":"image/png"},{"type":"audio","data":"AA=="},{"type":"resource_link","uri":"a:b"},{"type":"hologram"}]}`,
			`{"isError":true,"content":[{"type":"text","text":"no \u00e9 \/ é"}]}`,
			`{"resultType":"input_required","requestState":"s"}`,
			"{\n  \"content\": [ ]\n}",
			string(mcpmock.Text(strings.Repeat("long ", 40_000))),
		} {
			mock.SetTools(mcpmock.Named("t", mcpmock.Result(result)))
			assert.Equal(t, result, do(t, s, toolCall("t", args)))
		}
		assert.Equal(t, args, string(mock.Calls("tools/call")[0].Arguments))
	})
}

func TestErrorsPassUnchanged(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		for _, code := range []int{-32601, -32602, 7} {
			data := json.RawMessage(`{"n": 9007199254740993}`)
			s, mock := start(t, cfg, mcpmock.Named("t", func(context.Context, *mcpmock.Call) (json.RawMessage, error) {
				return nil, &mcpmock.Error{Code: code, Message: "bad secret", Data: data}
			}))
			_, err := try(t, s, toolCall("t", `{}`))
			assert.Equal(t, &upstream.RPCError{Code: code, Message: "bad secret", Data: data}, err)
			assert.NotContains(t, err.Error(), "secret")
			assert.Len(t, mock.Calls("tools/call"), 1)
		}
	})
}

func TestCallerCannotOverrideWhatWasChecked(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		s, mock := start(t, cfg, mcpmock.Named("t", nil))
		req := toolCall("t", `{}`)
		req.Key = "step"
		req.Capabilities = []byte(`{"elicitation":{"url":{}}}`)
		req.Params = []byte(`{"requestState":"s","x":9007199254740993,"name":"u","Name":"u","argument\u017f":{},"_meta":{}}`)
		req.Meta = []byte(`{"traceparent":"00","com.example.mcp/a":1,"progressToken":1,"dev.mcp/a":1,
			"io.modelcontextprotocol/protocolVersion":"1","dev.deeplinq/idempotency-key":"mine"}`)
		do(t, s, req)

		own := ""
		if cfg.Protocol == modern {
			own = `"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
				`"io.modelcontextprotocol/clientInfo":{"name":"deeplinq","version":"1"},` +
				`"io.modelcontextprotocol/clientCapabilities":{"elicitation":{"url":{}}},`
		}
		assert.Equal(t, `{"name":"t","arguments":{},"requestState":"s","x":9007199254740993,"_meta":{`+own+
			`"dev.deeplinq/idempotency-key":"step","traceparent":"00","com.example.mcp/a":1}}`,
			string(mock.Calls("tools/call")[0].Params))

		for _, bad := range []upstream.Request{
			{Arguments: []byte(`{},"name":"u"`)}, {Arguments: []byte(`{"a":1,"a":2}`)},
			{Params: []byte(`[]`)}, {Params: []byte(`{}{}`)}, {Meta: []byte(`{"a":`)},
		} {
			bad.Method, bad.Name = "tools/call", "t"
			_, err := try(t, s, &bad)
			assert.ErrorIs(t, err, upstream.ErrUnreachable)
		}
		assert.Len(t, mock.Calls("tools/call"), 1)
	})
}

func TestOtherMethods(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		cfg.Prompts = []mcpmock.Tool{{JSON: `{"name":" grüße "}`, Handler: mcpmock.Result(`{"messages":[]}`)}}
		cfg.Methods = map[string]mcpmock.Handler{
			"resources/read":      mcpmock.Result(`{"contents":[]}`),
			"completion/complete": mcpmock.Result(`{"completion":{}}`),
		}
		s, mock := start(t, cfg)
		assert.Equal(t, `{"messages":[]}`, do(t, s, &upstream.Request{Method: "prompts/get", Name: " grüße "}))
		assert.Equal(t, `{"contents":[]}`, do(t, s, &upstream.Request{Method: "resources/read", Name: "file:///a\r\nb"}))
		assert.Contains(t, string(mock.Calls("resources/read")[0].Params), `"uri":"file:///a\r\nb"`)
		do(t, s, &upstream.Request{Method: "completion/complete", Params: []byte(`{"argument":{"name":"a"}}`)})
		assert.Contains(t, string(mock.Calls("completion/complete")[0].Params), `{"argument":{"name":"a"}`)
	})
}

func TestParamHeaders(t *testing.T) {
	const schema = `{"type":"object","properties":{"any":true,
		"region":{"type":"string","x-mcp-header":"region"},"n":{"type":"integer","x-mcp-header":"N"},
		"empty":{"type":"string","x-mcp-header":"Empty"},"unset":{"type":"string","x-mcp-header":"Unset"},
		"deep":{"type":"object","properties":{"on":{"type":"boolean","x-mcp-header":"On"}}}}}`
	s, mock := start(t, mcpmock.Config{}, mcpmock.Tool{JSON: `{"name":"t","inputSchema":` + schema + `}`})
	req := toolCall("t", ` {"region":"é\r\nX: 1","n":4.2e1,"empty":"","unset":null,"deep":{"on":false}}`)
	_, err := try(t, s, req)
	require.ErrorContains(t, err, "-32020", "the server insists on the headers")

	req.Headers, err = upstream.CompileParamHeaders([]byte(schema))
	require.NoError(t, err)
	do(t, s, req)
	got := http.Header{}
	for name, values := range mock.Calls("tools/call")[1].Header {
		if name, ok := strings.CutPrefix(name, "Mcp-Param-"); ok {
			got[name] = values
		}
	}
	assert.Equal(t, http.Header{"Region": {"=?base64?w6kNClg6IDE=?="}, "N": {"42"}, "Empty": {""}, "On": {"false"}}, got)

	none, err := upstream.CompileParamHeaders([]byte(`{"type":"object"}`))
	require.NoError(t, err)
	assert.Nil(t, none)
	_, err = upstream.CompileParamHeaders([]byte(`{"properties":{"a":{"type":"string","x-mcp-header":"a b"}}}`))
	assert.ErrorContains(t, err, "invalid character")
}

func TestProgressArrivesBeforeTheResult(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		seen := make(chan string, 8)
		s, _ := start(t, cfg, mcpmock.Named("t", func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			c.Send(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"other","progress":9}}`)
			c.Send(`{"jsonrpc":"2.0","method":"notifications/message","params":{}}`)
			var all string
			for i := range 3 {
				c.Progress(float64(i), 3, "m")
				all += <-seen // the next is sent only once this one has arrived
			}
			return mcpmock.Text(all), nil
		}))
		req := toolCall("t", `{}`)
		req.Key, req.Progress = "k", func(params json.RawMessage) { seen <- string(params) }
		var want string
		for i := range 3 {
			want += fmt.Sprintf(`{"progressToken":"k","progress":%d,"total":3,"message":"m"}`, i)
		}
		assert.Equal(t, string(mcpmock.Text(want)), do(t, s, req))
	})
}

func TestCancellingEndsOnlyThatCall(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		started, ended, finish := make(chan bool, 2), make(chan string, 2), make(chan bool)
		s, _ := start(t, cfg, mcpmock.Named("t", func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			if cfg.SSE {
				c.Send(`{"jsonrpc":"2.0","method":"notifications/message","params":{}}`)
			}
			started <- true
			select {
			case <-ctx.Done():
				ended <- string(c.Arguments)
			case <-finish:
			}
			return mcpmock.Text("done"), nil
		}))
		ctx, cancel := context.WithCancel(t.Context())
		first, second := make(chan error), make(chan error)
		go func() {
			req := toolCall("t", `{"n":1}`)
			req.Idempotent = true
			_, err := s.Do(ctx, req, nil)
			first <- err
		}()
		go func() { _, err := try(t, s, toolCall("t", `{"n":2}`)); second <- err }()
		receive(t, started)
		receive(t, started)
		cancel()

		err := receive(t, first)
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, upstream.ErrOutcomeUnknown)
		assert.Equal(t, `{"n":1}`, receive(t, ended))
		close(finish)
		assert.NoError(t, receive(t, second))
		assert.Empty(t, ended)

		_, err = s.Do(ctx, toolCall("t", `{}`), nil)
		assert.ErrorIs(t, err, upstream.ErrUnreachable, "nothing is sent under an ended context")
	})
}

func TestServerRequestsAreAnswered(t *testing.T) {
	s, _ := start(t, mcpmock.Config{Protocol: legacy, Sessions: true},
		mcpmock.Named("ask", func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			return c.Ask(ctx, strings.Trim(string(c.Arguments), `"`), `{}`)
		}))
	assert.Contains(t, do(t, s, toolCall("ask", `"ping"`)), `"result":{}`)
	assert.Contains(t, do(t, s, toolCall("ask", `"sampling/createMessage"`)), `"code":-32601`)
}

func TestResultUsesTheScratchBuffer(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		s, _ := start(t, cfg, mcpmock.Named("echo", nil))
		dst := make([]byte, 8<<10)
		result, err := s.Do(t.Context(), toolCall("echo", `{}`), dst)
		require.NoError(t, err)
		assert.Equal(t, string(mcpmock.Text(`{}`)), string(result))
		assert.Contains(t, string(dst), string(result))
	})
}
