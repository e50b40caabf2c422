package api_test

import (
	"bytes"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

type operation struct {
	OperationID, Summary string
	Security             []map[string][]string
	Parameters           []struct {
		Name, In string
		Required bool
	}
	RequestBody *struct{}
	Responses   map[string]struct {
		Description string
		Content     map[string]struct{}
	}
}

// A document is /openapi.json, with its operations by "METHOD /path".
type document struct {
	harness.Reply
	routes   map[string]operation
	compiler *jsonschema.Compiler
}

func (s site) document() document {
	d := document{s.Do("GET", "/openapi.json", "", nil).Want(200), map[string]operation{}, jsonschema.NewCompiler()}
	var parsed struct {
		Paths map[string]map[string]operation
	}
	require.NoError(s.T, json.Unmarshal(d.Body, &parsed))
	for path, methods := range parsed.Paths {
		for method, o := range methods {
			d.routes[strings.ToUpper(method)+" "+path] = o
		}
	}
	tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(d.Body))
	require.NoError(s.T, err)
	d.compiler.AssertFormat()
	require.NoError(s.T, d.compiler.AddResource("urn:openapi", tree))
	return d
}

// schema compiles the schema of a route's "requestBody", or of one of its "responses/<status>".
func (d document) schema(t testing.TB, route, part string) *jsonschema.Schema {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	pointer := "/paths/" + url.PathEscape(strings.ReplaceAll(path, "/", "~1")) + "/" + strings.ToLower(method) + "/" + part + "/content/application~1json/schema"
	schema, err := d.compiler.Compile("urn:openapi#" + pointer)
	require.NoError(t, err, route)
	return schema
}

// check fails the test unless the document describes the reply.
func (d document) check(t testing.TB, route string, r harness.Reply) {
	t.Helper()
	status := strconv.Itoa(r.Status)
	response, named := d.routes[route].Responses[status]
	if !named {
		require.GreaterOrEqual(t, r.Status, 400, "%s does not document the status", route)
		status = "default"
	} else if response.Content == nil {
		assert.Empty(t, r.Body, route)
		return
	}
	assert.Equal(t, "application/json", r.Header.Get("Content-Type"), route)
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(r.Body))
	require.NoError(t, err, route)
	assert.NoError(t, d.schema(t, route, "responses/"+status).Validate(value), "%s: %s", route, r.Body)
}

func TestTheDocumentIsWellFormed(t *testing.T) {
	d := start(t).document()
	has(t, d.Reply, J{"openapi": "3.1.0", "info.title": "Deeplinq control plane"})
	ids := map[string]bool{}
	for route, o := range d.routes {
		assert.NotEmpty(t, o.Summary, route)
		assert.False(t, ids[o.OperationID] || o.OperationID == "", "%s needs an operationId of its own", route)
		ids[o.OperationID] = true

		var declared []string
		for _, p := range o.Parameters {
			if p.In == "path" && p.Required {
				declared = append(declared, "{"+p.Name+"}")
			}
		}
		assert.ElementsMatch(t, regexp.MustCompile(`\{\w+\}`).FindAllString(route, -1), declared, route)
		for _, alternative := range o.Security {
			for scheme := range alternative {
				assert.NotEmpty(t, d.Get("components.securitySchemes", scheme), route)
			}
		}
		// Compiling follows each reference, and checks what it reaches against JSON Schema's own schema.
		if o.RequestBody != nil {
			d.schema(t, route, "requestBody")
		}
		for status, response := range o.Responses {
			assert.NotEmpty(t, response.Description, route)
			if response.Content != nil {
				d.schema(t, route, "responses/"+status)
			}
		}
	}
}
