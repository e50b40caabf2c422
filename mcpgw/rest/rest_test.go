package rest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

const token = "secret-token"

func declaration(baseURL string) rest.Config {
	params := []rest.Param{
		{Name: "text", Aliases: []string{"t"}, Min: 1, Max: 9}, {Name: "n", As: "count", Type: rest.Integer, Default: 5, Max: 9},
		{Name: "on", Type: rest.Boolean, Default: false}, {Name: "tags", Type: rest.Strings, Max: 2}, {Name: "more", Type: rest.Object},
	}
	return rest.Config{Name: "demo", BaseURL: baseURL, Tools: []rest.Tool{
		{Name: "read", Permission: "demo:things:read", Route: "GET /things", Params: params, Fixed: rest.Args{"on": true}},
		{Name: "write", Permission: "demo:things:write", Route: "POST /things", Params: params},
		{Name: "delete", Permission: "demo:things:delete", Route: "DELETE /things"},
		{Name: "file", Permission: "demo:files:read", Route: "GET /{id}/files/{path...}", Params: []rest.Param{{Name: "id", Required: true}, {Name: "path"}}},
	}}
}

func call(ctx context.Context, t *testing.T, config rest.Config, tool, arguments string) (string, error) {
	t.Helper()
	service, err := rest.New(config)
	require.NoError(t, err)
	result, err := service.Call(ctx, &mcpgw.Call{Tool: tool, Arguments: []byte(arguments), Credential: token})
	if err != nil {
		return "", err
	}
	var decoded struct{ Content []struct{ Text string } }
	require.NoError(t, json.Unmarshal(result, &decoded))
	return decoded.Content[0].Text, nil
}

func serve(t *testing.T, handler http.HandlerFunc) rest.Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	config := declaration(server.URL)
	config.Client = server.Client()
	return config
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%q", r.RequestURI+" "+string(body))
}

func TestSchema(t *testing.T) {
	service, err := rest.New(declaration("https://example.com"))
	require.NoError(t, err)
	tools, err := service.Tools(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, `{"type":"object","required":[],"additionalProperties":false,"properties":{
		"text":{"type":"string","minLength":1,"maxLength":9}, "n":{"type":"integer","default":5,"maximum":9},
		"on":{"type":"boolean","default":false}, "tags":{"type":"array","items":{"type":"string"},"maxItems":2},
		"more":{"type":"object"}}}`, string(tools[0].InputSchema))
	assert.Equal(t, map[string]string{"t": "text"}, tools[0].Aliases)
	assert.True(t, tools[0].ReadOnly)
	assert.False(t, tools[1].ReadOnly || tools[1].Idempotent)
}

func TestBadDeclarations(t *testing.T) {
	for want, spoil := range map[string]func(*rest.Config){
		"base URL":                func(c *rest.Config) { c.BaseURL = "example.com" },
		"needs a name":            func(c *rest.Config) { c.Name = "" },
		"it is declared twice":    func(c *rest.Config) { c.Tools[1].Name = "read" },
		"demo:resource:action":    func(c *rest.Config) { c.Tools[0].Permission = "other:things:read" },
		"not a method and a path": func(c *rest.Config) { c.Tools[0].Route = "GET /things?a=b" },
		"thing is missing":        func(c *rest.Config) { c.Tools[0].Route = "GET /{thing}" },
		"rest is missing":         func(c *rest.Config) { c.Tools[0].Route = "GET /{rest...}" },
		"unknown type":            func(c *rest.Config) { c.Tools[0].Params[0].Type = "date" },
		"n is declared twice":     func(c *rest.Config) { c.Tools[0].Params[0].As = "count" },
	} {
		config := declaration("https://example.com")
		spoil(&config)
		_, err := rest.New(config)
		assert.ErrorContains(t, err, want)
	}
}

func TestEncoding(t *testing.T) {
	config := serve(t, echo)
	const all = `{"text":"a&b=c","n":1e1,"on":false,"tags":["x","y"],"more":{"id":12345678901234567890}}`
	const more = "more=%7B%22id%22%3A12345678901234567890%7D"
	sends := func(tool, arguments, want string) {
		t.Helper()
		got, err := call(t.Context(), t, config, tool, arguments)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%q", want), got)
	}
	sends("read", all, "/things?count=10&"+more+"&on=true&tags=x&tags=y&text=a%26b%3Dc ")
	sends("write", all, `/things {"count":10,"more":{"id":12345678901234567890},"on":false,"tags":["x","y"],"text":"a&b=c"}`)
	sends("write", `{"text":""}`, "/things {}")
	sends("delete", `{}`, "/things ")
	sends("file", `{"id":" a?b#c:d%2F ","path":"/x y//é"}`, "/a%3Fb%23c%3Ad%252F/files/x%20y/%C3%A9 ")
	sends("file", `{"id":"a"}`, "/a/files ")
	config.Form = true
	sends("write", all, "/things count=10&"+more+"&on=false&tags=x&tags=y&text=a%26b%3Dc")
}

func TestBadArgumentsSendNothing(t *testing.T) {
	config := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	for _, c := range [][3]string{
		{"nope", `{}`, "no tool"}, {"read", `[]`, "not a JSON object"}, {"read", `{"x":1}`, `no argument "x"`},
		{"read", `{"n":1.5}`, "type integer"}, {"read", `{"n":1e30}`, "type integer"}, {"read", `{"more":[]}`, "type object"},
		{"file", `{"id":" "}`, "id is missing"}, {"file", `{"id":".."}`, `".."`}, {"file", `{"id":"a/b"}`, "slash"},
		{"file", `{"id":"a","path":"b/../../c"}`, `".."`}, {"file", `{"id":"a","path":"b\u0000"}`, "control character"},
	} {
		_, err := call(t.Context(), t, config, c[0], c[1])
		assert.ErrorContains(t, err, c[2])
	}
}
