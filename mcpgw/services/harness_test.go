package services_test

import (
	"bytes"
	"encoding/json"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
	"github.com/deeplinq/deeplinq/mcpgw/services"
)

const token = "the-users-token"

var handleKey = bytes.Repeat([]byte{7}, 32)

type args = map[string]any

// A rig is one service in front of its fake.
type rig struct {
	*fakes.Server
	t       *testing.T
	backend mcpgw.ToolBackend
	as      authz.Principal
}

func start(t *testing.T, name string) *rig {
	t.Helper()
	fake := map[string]func(string) *fakes.Server{
		"notion": fakes.NewNotion, "slack": fakes.NewSlack, "gdrive": fakes.NewDrive,
		"gcalendar": fakes.NewCalendar, "gmail": fakes.NewGmail, "github": fakes.NewGitHub,
	}[name](token)
	server := httptest.NewServer(fake)
	t.Cleanup(server.Close)
	backends, err := services.New(services.Config{URLs: map[string]string{name: server.URL}, Client: server.Client(), HandleKey: handleKey})
	require.NoError(t, err)
	return &rig{Server: fake, t: t, backend: backends[slices.Index(services.Names(), name)]}
}

func (r *rig) tool(name string) mcpgw.Tool {
	tools, err := r.backend.Tools(r.t.Context())
	require.NoError(r.t, err)
	return tools[slices.IndexFunc(tools, func(t mcpgw.Tool) bool { return t.Name == name })]
}

// try fills in defaults and validates, as the gateway does, and returns the result's text.
func (r *rig) try(name string, given args) (string, error) {
	r.t.Helper()
	schema := parse(r.t, string(r.tool(name).InputSchema))
	filled := args{}
	for key := range schema.at("properties").(args) {
		if value := schema.at("properties." + key + ".default"); value != nil {
			filled[key] = value
		}
	}
	for key, value := range given {
		filled[key] = value
	}
	arguments, err := json.Marshal(filled)
	require.NoError(r.t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(r.t, compiler.AddResource("urn:input", schema.root))
	if err := compiler.MustCompile("urn:input").Validate(parse(r.t, string(arguments)).root); err != nil {
		return "", err
	}
	result, err := r.backend.Call(r.t.Context(), &mcpgw.Call{Principal: r.as, Tool: name, Arguments: arguments, Credential: token})
	if err != nil {
		return "", err
	}
	return parse(r.t, string(result)).at("content.0.text").(string), nil
}

func (r *rig) call(name string, given args) doc {
	r.t.Helper()
	text, err := r.try(name, given)
	require.NoError(r.t, err)
	return parse(r.t, text)
}

func (r *rig) refuses(name string, given args, message string) {
	r.t.Helper()
	_, err := r.try(name, given)
	require.ErrorContains(r.t, err, message)
}

func (r *rig) last() fakes.Request {
	requests := r.Requests()
	return requests[len(requests)-1]
}

type doc struct {
	text string
	root any
}

func parse(t *testing.T, text string) doc {
	t.Helper()
	d := doc{text: text}
	require.NoError(t, json.Unmarshal([]byte(text), &d.root))
	return d
}

// at follows a dotted path of names and indexes, and returns nil if it leads nowhere.
func (d doc) at(path string) any {
	value := d.root
	for step := range strings.SplitSeq(path, ".") {
		list, _ := value.([]any)
		members, _ := value.(args)
		value = members[step]
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			value = list[i]
		}
	}
	return value
}

// masked returns the result as an agent would see it.
func (d doc) masked(t *testing.T) doc {
	t.Helper()
	result, err := scan.Masker{}.Result(nil, mcpgw.TextResult(d.text))
	require.NoError(t, err)
	return parse(t, parse(t, string(result)).at("content.0.text").(string))
}
