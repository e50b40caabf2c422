package mcpgw_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// selfNaming registers a server whose tools answer with their full names, and returns those.
func (w world) selfNaming(slug string, settings J, names ...string) (full []string) {
	var tools []mcpmock.Tool
	for _, name := range names {
		full = append(full, "mcp/"+slug+"/"+name)
		tools = append(tools, mcpmock.Named(name, says("mcp/"+slug+"/"+name)))
	}
	w.mock(slug, mcpmock.Config{Tools: tools}, settings)
	return full
}

// routes calls every listed tool, and maps what it answers to its listed name.
func (w world) routes() map[string]string {
	routes := map[string]string{}
	for _, name := range w.names() {
		routes[w.text(name, "{}")] = name
	}
	return routes
}

func TestAwkwardNames(t *testing.T) {
	t.Parallel()
	w, long := newWorld(t, deeplinq.Config{}), strings.Repeat("n", 59)
	full := slices.Concat(
		w.selfNaming("crm", nil, "a.b", "a/b", "a:b", "a_b", "*", "größe", long+"1", long+"2"),
		w.selfNaming("1password", nil, "get"), w.selfNaming("x__y", nil, "z"), w.selfNaming("x_", nil, "w"),
	)
	before := w.granted(full...).on(legacy).routes()
	require.Len(t, before, len(full))
	for _, name := range before {
		assert.Regexp(t, `^[A-Za-z][A-Za-z0-9_-]{0,48}$`, name)
	}
	assert.Equal(t, "crm__a_b", before["mcp/crm/a_b"])

	// These would be spelled like the last two, if slug and name were only joined.
	full = append(full, w.selfNaming("x", nil, "y__z", "_w")...)
	w = w.granted(full...)
	w.Restart()
	after := w.on(legacy).routes()
	assert.Len(t, after, len(full))
	assert.Subset(t, after, before, "names outlast a restart and other servers' arrival")
	assert.ElementsMatch(t, full, w.names())
	for name, portable := range after {
		assert.Equal(t, name, w.text(portable, "{}"))
		assert.Equal(t, name, w.on(legacy).text(name, "{}"))
	}
	assert.Equal(t, []string{"mcp/crm/*"}, w.granted("mcp/crm/*").names(), "a star in a name is only a character")
}

func TestUnprefixedServer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	w = w.granted(slices.Concat(
		w.selfNaming("a", J{"unprefixed": true}, "search", "x.y", "z__get", "mcp/z/get", "deeplinq__resume_approval"), w.selfNaming("z", nil, "get"),
	)...)
	assert.Equal(t, map[string]string{
		"mcp/a/search": "search", "mcp/a/x.y": "x.y", "mcp/z/get": "mcp/z/get",
		"mcp/a/z__get": "mcp/a/z__get", "mcp/a/mcp/z/get": "mcp/a/mcp/z/get", "mcp/a/deeplinq__resume_approval": "mcp/a/deeplinq__resume_approval",
	}, w.routes())
	portable := w.on(modern).routes()
	assert.Len(t, portable, 6)
	assert.Subset(t, portable, map[string]string{"mcp/a/search": "search", "mcp/z/get": "z__get", "mcp/a/z__get": "a__z__get"})
	assert.Equal(t, "mcp/a/search", w.text("a__search", "{}"))
	assert.Len(t, w.trail("mcp/a/search"), 3)
}

func TestListingIsOnePageInAFixedOrder(t *testing.T) {
	t.Parallel()
	var names []string
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(150) {
		names = append(names, fmt.Sprintf("t%03d", i))
	}
	w := newWorld(t, deeplinq.Config{})
	full := w.selfNaming("crm", nil, names...)
	w = w.granted(full...)
	assert.Equal(t, slices.Sorted(slices.Values(full)), w.names())
	r := w.on(modern).rpc("tools/list", `{"cursor":""}`)
	assert.Len(t, r.Each("result.tools", "name"), 150)
	assert.Equal(t, []string{"", "0", "private"}, []string{r.Get("result.nextCursor"), r.Get("result.ttlMs"), r.Get("result.cacheScope")})
	assert.Equal(t, "-32602", w.rpc("tools/list", `{"cursor":"2"}`).Get("error.code"))
}

func TestUpstreamPaging(t *testing.T) {
	t.Parallel()
	var fault atomic.Value
	pages := map[string]string{"": `"nextCursor":"2","tools":[$a,$b]`, "2": `"nextCursor":"3","tools":[$c,$d]`, "3": `"tools":[$e]`}
	w := newWorld(t, deeplinq.Config{})
	w.mock("crm", mcpmock.Config{Methods: map[string]mcpmock.Handler{"tools/list": func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		cursor := at(string(c.Params), "cursor")
		page := pages[cursor]
		switch {
		case cursor == "2" && fault.Load() == "fails":
			return nil, &mcpmock.Error{Code: -32603, Message: "no"}
		case cursor == "2" && fault.Load() == "repeats":
			page = `"nextCursor":"2","tools":[]`
		}
		for _, name := range strings.Fields("a b c d e") {
			page = strings.ReplaceAll(page, "$"+name, mcpmock.Named(name, nil).JSON)
		}
		return json.RawMessage("{" + page + "}"), nil
	}}}, nil)
	all := []string{"mcp/crm/a", "mcp/crm/b", "mcp/crm/c", "mcp/crm/d", "mcp/crm/e"}
	w = w.granted(all...)
	assert.Equal(t, all, w.names())
	for _, kind := range []string{"fails", "repeats"} {
		fault.Store(kind)
		assert.GreaterOrEqual(t, w.Do("POST", "/v1/mcp-servers/"+w.servers["crm"]+"/sync-tools", w.Admin, nil).Status, 400, kind)
		assert.Equal(t, all, w.names(), kind)
	}
}

func TestInvariant8ListingAndCallingAgree(t *testing.T) {
	t.Parallel()
	l := newLab(mcpgw.Tool{Name: "read_all"}, mcpgw.Tool{Name: "twin", Permission: "lab:tools:read"}, mcpgw.Tool{Name: "own", Permission: "lab:notes:create"})
	w := labWorld(t, l, deeplinq.Config{})
	external := w.selfNaming("crm", nil, "a", "a:b", "ab")
	all := append([]string{"lab.read", "lab.write", "lab.read_all", "lab.twin", "lab.own"}, external...)
	permissions := []string{"lab:*", "lab:tools:*", "lab:tools:read", "lab:tools:write", "lab:notes:create", "mcp:crm:a", "mcp:crm:a:b", "mcp:crm:ab"}
	agree := func(w world) (count int) {
		listed := slices.DeleteFunc(w.names(), func(name string) bool { return name == "deeplinq.resume_approval" })
		var callable, inProcess []string
		for _, name := range all {
			reason := refused(w.call(name, "{}"))
			d, err := w.Engine.Authorize(t.Context(), w.token, deeplinq.Permission(name), nil)
			require.NoError(t, err)
			assert.Equal(t, reason == "" || reason == "approval_required", d.Possible(), "%s: %s", name, reason)
			if d.Possible() {
				callable = append(callable, name)
			}
		}
		tools, err := w.Engine.Tools(t.Context(), w.token)
		require.NoError(t, err)
		for _, tool := range tools {
			inProcess = append(inProcess, tool.FullName)
		}
		assert.ElementsMatch(t, callable, listed)
		assert.ElementsMatch(t, callable, inProcess)
		return len(listed)
	}
	random := rand.New(rand.NewPCG(8, 8))
	for range 6 {
		random.Shuffle(len(permissions), func(i, j int) { permissions[i], permissions[j] = permissions[j], permissions[i] })
		w.patch("crm", J{"tool_policies": J{external[random.IntN(3)]: []string{"allow", "deny", "require_approval"}[random.IntN(3)]}})
		var some []string
		for _, p := range permissions[:3] {
			if w.Do("POST", "/api/v1/auth/delegate", w.Admin, J{"agent_id": w.agent.ID, "permissions": []string{p}}).Status == 200 {
				some = append(some, p)
			}
		}
		client, _ := w.delegated(nil, some...)
		assert.Positive(t, agree(client))
	}

	w.patch("crm", J{"tool_policies": J{"a": "allow", "a:b": "allow", "ab": "allow"}})
	w, _ = w.delegated(nil, permissions...)
	assert.Equal(t, 8, agree(w))
	w.Do("POST", "/api/v1/policies/", w.Admin, J{"name": "no writes", "agent_id": w.agent.ID, "effect": "deny", "resources": []string{"lab:tools"}, "actions": []string{"write"}})
	assert.Equal(t, 7, agree(w))
	w.patch("crm", J{"tool_policies": J{"a": "deny"}})
	assert.Equal(t, 6, agree(w))
	w.patch("crm", J{"status": "disabled"})
	assert.Equal(t, 4, agree(w))
}

func TestHiddenToolsAnswerLikeMissingOnes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	strict := func(name string) mcpmock.Tool {
		return mcpmock.Tool{JSON: `{"name":"` + name + `","inputSchema":{"type":"object","required":["id"],"properties":{"region":{"type":"string","x-mcp-header":"Region"}}}}`}
	}
	mock := w.mock("crm", mcpmock.Config{
		Tools:   []mcpmock.Tool{strict("shown"), strict("ungranted"), strict("barred"), strict("a:ungranted")},
		Prompts: []mcpmock.Tool{{JSON: `{"name":"ungranted"}`}},
	}, J{"unprefixed": true})
	w = w.granted("mcp/crm/shown", "mcp/crm/barred")
	w.patch("crm", J{"tool_policies": J{"barred": "deny"}})

	ask := func(name string) string {
		var answers []string
		for _, version := range []string{bare, legacy, modern} {
			for _, request := range [][2]string{
				{"tools/call", callParams(name, `{"region":"eu"}`)}, {"tools/call", callParams(name, injected)}, {"tools/call", callParams(name, "[]")},
				{"tools/call", `{"name":"` + name + `","requestState":"x"}`}, {"prompts/get", callParams(name, "{}")},
				{"completion/complete", `{"ref":{"type":"ref/prompt","name":"` + name + `"}}`},
			} {
				r := w.on(version).rpc(request[0], request[1])
				require.NotEmpty(t, r.Get("error"), "%s", r.Body)
				answers = append(answers, fmt.Sprint(r.Status, string(r.Body)))
			}
		}
		item, _ := w.request("1", "tools/call", callParams(name, "{}"))
		_, err := w.Engine.Call(t.Context(), w.token, name, nil)
		return strings.Join(append(answers, string(w.post("["+item+"]").Body), fmt.Sprintf("%#v", err),
			string(w.Do("POST", "/api/v1/authorize", w.token, J{"tool": name}).Want(200).Body)), "\n")
	}
	for _, prefix := range []string{"mcp/crm/", "crm__", "", "a:"} {
		missing := ask(prefix + "absent")
		for _, hidden := range []string{"ungranted", "barred"} {
			assert.Equal(t, missing, strings.ReplaceAll(ask(prefix+hidden), hidden, "absent"), prefix+hidden)
		}
	}
	assert.Empty(t, mock.Calls("tools/call"))
	assert.Contains(t, w.reasons("mcp/crm/ungranted"), authz.NotDelegated, "the user's trail has the real reason")
}
