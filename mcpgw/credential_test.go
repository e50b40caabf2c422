package mcpgw_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// These look like words, so only the removal of exact secrets can catch them.
const (
	sharedBearer = "walrus/teapot+lantern"
	ownBearer    = "heron/mitten+compass"
	headerSecret = "badger/violin+thimble"
)

// spellings returns the ways in which a server might write a secret in a JSON string.
func spellings(secret string) []string {
	var escaped strings.Builder
	for _, r := range secret {
		fmt.Fprintf(&escaped, `\u%04x`, r)
	}
	return []string{
		secret, escaped.String(), strings.ReplaceAll(secret, "/", `\/`), url.QueryEscape(secret),
		base64.StdEncoding.EncodeToString([]byte(secret)), base64.RawURLEncoding.EncodeToString([]byte("user:" + secret)),
	}
}

func assertNoSecret(t *testing.T, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		for _, spelling := range append(spellings(secret), strings.Split(secret, "/")[0]) {
			assert.NotContains(t, text, spelling)
		}
	}
}

// echoed is a JSON string that repeats a request's credentials in every spelling.
func echoed(c *mcpmock.Call) string {
	return `"echo ` + strings.Join(append(spellings(c.Bearer), spellings(c.Header.Get("X-Key"))...), " and ") + `"`
}

func echoing(format string) mcpmock.Handler {
	return func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		c.Send(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":` + string(c.ID) + `,"progress":1,"message":` + echoed(c) + `}}`)
		return json.RawMessage(strings.ReplaceAll(format, "$", echoed(c))), nil
	}
}

func TestInvariant6AnEchoedBearerIsRemoved(t *testing.T) {
	t.Parallel()
	var log logbook
	w := newWorld(t, deeplinq.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	mock := mcpmock.New(mcpmock.Config{
		Tools: []mcpmock.Tool{
			mcpmock.Named("result", echoing(`{"content":[{"type":"text","text":$},{"type":"resource","resource":{"uri":$,"text":$}}],"structuredContent":{$:[$]},"_meta":{"x":$},"other":$}`)),
			mcpmock.Named("failure", echoing(`{"content":[{"type":"text","text":$}],"isError":true}`)),
			mcpmock.Named("ask", echoing(`{"resultType":"input_required","inputRequests":{"q":{"method":"elicitation/create","params":{"message":$}}},"requestState":$}`)),
			mcpmock.Named("error", func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
				return nil, &mcpmock.Error{Code: -1, Message: "echo " + c.Bearer + " " + url.QueryEscape(c.Bearer), Data: json.RawMessage(`{"sent":[` + echoed(c) + `]}`)}
			}),
			mcpmock.Named("http", nil),
		},
		Prompts: []mcpmock.Tool{{JSON: `{"name":"p"}`, Handler: echoing(`{"messages":[{"role":"user","content":{"type":"text","text":$}}]}`)}},
		Methods: map[string]mcpmock.Handler{
			"resources/list":      echoing(`{"resources":[{"uri":$,"name":$}]}`),
			"resources/read":      echoing(`{"contents":[{"uri":"a:b","text":$}]}`),
			"completion/complete": echoing(`{"completion":{"values":[$]}}`),
		},
	})
	w.host("crm", http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Name") != "http" {
			mock.ServeHTTP(rw, r)
			return
		}
		rw.Header().Set("X-Echo", r.Header.Get("Authorization"))
		http.Error(rw, r.Header.Get("Authorization"), http.StatusBadGateway)
	}), J{"bearer": sharedBearer, "headers": J{"X-Key": headerSecret}})
	w.patch("crm", J{"scan": J{"exempt_pii": []string{"email", "phone", "ssn", "card", "key"}}})

	for _, bearer := range []string{sharedBearer, ownBearer} {
		if bearer == ownBearer {
			w.Do("POST", "/v1/mcp-servers/"+w.servers["crm"]+"/attach", w.Admin, J{"bearer": ownBearer}).Want(200)
		}
		w := w.granted("mcp/crm/result", "mcp/crm/failure", "mcp/crm/ask", "mcp/crm/error", "mcp/crm/http", "mcp-prompt:crm:p", "mcp-resource:crm:read").on(modern)
		for _, request := range [][2]string{
			{"tools/call", `"name":"crm__result",`}, {"tools/call", `"name":"crm__failure",`}, {"tools/call", `"name":"crm__ask",`},
			{"tools/call", `"name":"crm__error",`}, {"prompts/get", `"name":"crm__p",`}, {"resources/list", ""}, {"resources/read", `"uri":"a:b",`},
			{"completion/complete", `"ref":{"type":"ref/prompt","name":"crm__p"},"argument":{"name":"a","value":""},`},
		} {
			r := w.rpc(request[0], `{`+request[1]+`"_meta":{"progressToken":1}}`, "Accept", acceptBoth)
			assert.Contains(t, string(r.Body), "echo [KEY REDACTED]", request)
			assertNoSecret(t, string(r.Body), bearer, headerSecret)
		}
		r := w.call("crm__http", "{}")
		assert.Contains(t, r.Get("result.content.0.text"), "502")
		assertNoSecret(t, fmt.Sprint(r.Header, string(r.Body)), bearer)
		calls := mock.Calls("tools/call")
		assert.Equal(t, bearer, calls[len(calls)-1].Bearer)
	}
	trail := string(w.Do("GET", "/api/v1/audit/events", w.Admin, nil).Want(200).Body)
	assert.Contains(t, trail, "echo [KEY REDACTED]")
	assertNoSecret(t, trail+log.String(), sharedBearer, ownBearer, headerSecret)
}

// A leakyService is a service whose own code mishandles the credential.
type leakyService struct{ *lab }

func (leakyService) Title() string { return "Lab" }

func (leakyService) Permissions([]string) []deeplinq.Permission {
	return []deeplinq.Permission{"lab:tools:read", "lab:tools:write"}
}

func TestInvariant6AServiceCannotLeakItsCredential(t *testing.T) {
	t.Parallel()
	var log logbook
	notion := fakes.NewNotion(ownBearer)
	server := httptest.NewServer(notion)
	t.Cleanup(server.Close)
	l := newLab()
	l.run = func(_ context.Context, c *mcpgw.Call) (json.RawMessage, error) {
		if c.Tool == "write" {
			panic("echo " + c.Credential)
		}
		return nil, fmt.Errorf("echo %s", url.QueryEscape(c.Credential))
	}
	w := newWorld(t, deeplinq.Config{
		Logger: slog.New(slog.NewTextHandler(&log, nil)), Backends: []mcpgw.ToolBackend{leakyService{l}},
		Services: &deeplinq.Services{URLs: map[string]string{"notion": server.URL}},
	})
	w.Connect(w.Admin, "notion", ownBearer, "read_content")
	w.Connect(w.Admin, "lab", sharedBearer, "all")
	w, _ = w.delegated(nil, "notion:pages:read", "lab:*")

	page := `{"page_id":"` + fakes.NotionPage + `"}`
	assert.Contains(t, w.text("notion.read_page", page), "Quarterly Report")
	assert.Equal(t, "Bearer "+ownBearer, notion.Requests()[0].Authorization)
	replies := string(w.call("lab.read", "{}").Body) + string(w.call("lab.write", "{}").Body)
	for _, status := range []int{200, 400, 403, 404, 401} {
		notion.Fail(fakes.Failure{Status: status, Body: `{"object":"error","code":"x","message":"echo ` + strings.Join(spellings(ownBearer), " and ") + `"}`})
		r := w.call("notion.read_page", page).Want(200)
		if replies += string(r.Body); status == 401 {
			assert.Equal(t, "reconnect_required", refused(r))
			assert.Equal(t, "true", r.Get("result.isError"))
		} else {
			assert.Contains(t, string(r.Body), "echo [", status)
		}
	}
	assert.Contains(t, log.String(), "echo [KEY REDACTED]")
	assertNoSecret(t, replies+log.String()+string(w.Do("GET", "/api/v1/audit/events", w.Admin, nil).Body), ownBearer, sharedBearer)
}

func TestInvariant6NothingOfTheCallersGoesUpstream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	mock := w.mock("crm", mcpmock.Config{Protocol: legacy, Sessions: true, Tools: []mcpmock.Tool{mcpmock.Named("echo", nil)}}, nil)
	w = w.granted("mcp/crm/echo")
	bob := w.NewUser("bob@example.com", "member")
	w.Do("POST", "/v1/mcp-servers/"+w.servers["crm"]+"/attach", bob, nil).Want(200)
	bobsAgent := w.NewAgent(bob, "bobs-agent")
	w.GrantAuto(bob, bobsAgent, "mcp/crm/echo")
	forBob := w
	forBob.token = w.Token(bobsAgent, nil)

	for _, client := range []world{w, forBob, w, forBob} {
		r := client.rpc("tools/call", callParams("mcp/crm/echo", "{}"), "Cookie", "session=crumb", "Mcp-Session-Id", "crumb", "X-Custom", "crumb")
		require.Equal(t, "{}", r.Get("result.content.0.text"))
		assert.Empty(t, r.Header.Get("Mcp-Session-Id"))
	}
	for _, c := range mock.Calls("") {
		assert.Empty(t, c.Header.Get("Authorization"))
		for _, private := range []string{w.token, forBob.token, "crumb", harness.AdminEmail} {
			assert.NotContains(t, fmt.Sprint(c.Header, string(c.Body)), private)
		}
	}
	calls := mock.Calls("tools/call")
	require.Len(t, calls, 4)
	assert.NotEqual(t, calls[0].Session, calls[1].Session, "users never share a session")
	assert.Equal(t, []string{calls[0].Session, calls[1].Session}, []string{calls[2].Session, calls[3].Session}, "each user's is reused")
}
