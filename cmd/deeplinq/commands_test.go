package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func TestCredentialsArePrivateAndBoundToTheirServer(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, deeplinq.Config{})
	u := newTerminal(t, "")
	assert.Contains(t, u.piping("wrong password").fails(exitSignedOut, "login", harness.AdminEmail, "--url", d.API), "password")
	assert.Contains(t, u.fails(exitUsage, "login", "--url", d.API), "DEEPLINQ_PASSWORD")
	u.piping("\uFEFF"+harness.Password+"\r\n").ok("login", harness.AdminEmail, "--url", d.API+"/")
	u = u.with("DEEPLINQ_URL=" + d.API)
	u.ok("agent", "create", "bot")
	u.fails(exitFailed, "agent", "create", "bot")
	u.fails(exitFailed, "agent", "create", "../not an id")
	assert.Equal(t, "[]\n", u.ok("tools", "--json"), "the key survives, and is the only one")

	files := 0
	require.NoError(t, filepath.WalkDir(u.home, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		if files++; path != u.home && runtime.GOOS != "windows" {
			assert.Zero(t, info.Mode().Perm()&0o077, path)
		}
		return err
	}))
	assert.Equal(t, 5, files, "two directories, the URL, the token and the key")

	var requests atomic.Int64
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	u.fails(exitSignedOut, "agent", "list", "--url", other.URL)
	u.fails(exitUsage, "tools", "--agent", "bot", "--url", other.URL)
	assert.Zero(t, requests.Load())
	other.Close()
	u.piping("password").fails(exitUnreachable, "login", "--url", other.URL)
	u.fails(exitUnreachable, "tools", "--gateway", other.URL)

	u.ok("logout")
	u.fails(exitSignedOut, "whoami")
	assert.Contains(t, d.Do("GET", "/api/v1/audit/events?limit=1", d.Admin, nil).Get("events.0.event_type"), "out")
	u.ok("tools")
}

func TestCallsAndTheirExitCodes(t *testing.T) {
	w := newWorld(t)
	w.ok("agent", "create", "bot", "--grant", "up__echo,mcp/up/fail", "--auto", "--approve-unless", `{"properties":{"n":{"maximum":5}}}`)
	assert.Contains(t, w.ok("tools"), "up__echo")
	assert.Equal(t, "{\"n\":1.50}\n", w.piping(`{"n":1.50}`).ok("call", "up__echo", "-"))
	assert.Contains(t, w.fails(exitToolError, "call", "up__fail", `{"n":1}`), "out of stock")
	assert.Contains(t, w.fails(exitRefused, "call", "notion.search_pages", `{"query":"x"}`, "--json"), `"reason":"not_delegated"`)
	assert.Contains(t, w.fails(exitUsage, "call", "up__echo", "n=1"), "JSON object")
	w.fails(exitUsage, "call")

	const large = `{"n":9007199254740993}`
	assert.Contains(t, w.fails(exitHeld, "explain", "up__echo", large), "approve_unless")
	held := w.fails(exitHeld, "call", "up__echo", large)
	id := w.get("0.id", "approvals")
	assert.Contains(t, held, "deeplinq approval approve "+id)
	assert.Contains(t, w.ok("approval", "approve", id), large)
	assert.Equal(t, large+"\n", w.ok("call", "up__echo", large))

	w.fails(exitHeld, "call", "up__echo", large)
	w.ok("approval", "deny", w.get("0.id", "approvals"))
	w.fails(exitRefused, "call", "up__echo", large)
	event := regexp.MustCompile(`evt-\w+`).FindString(w.ok("audit", "tail", "-n", "1", "--type", "permission_denied"))
	assert.Contains(t, w.ok("explain", event), "approval_denied")

	w.ok("agent", "deactivate", "bot")
	assert.Equal(t, "inactive", w.get("0.status", "agents"))
	w.fails(exitSignedOut, "call", "up__echo")
}

func TestGrantsExpandAndKeepTheirRules(t *testing.T) {
	w := newWorld(t)
	w.with("DEEPLINQ_SECRET=ntn_a_pasted_token").ok("service", "connect", "notion", "--scope", "read_content")
	w.ok("agent", "create", "bot", "--grant", "mcp/up/echo", "--arguments", `{"required":["n"]}`)
	assert.Equal(t, "requires_approval", w.get("0.policy", "grant", "list", "bot"))
	granted := w.ok("grant", "add", "bot", "mcp/up/*", "notion.search_pages", "--auto")
	assert.Regexp(t, `mcp:up:echo +auto +{"required":\["n"\]}.*\nmcp:up:fail +auto.*\nnotion:pages:search +auto`, granted)
	assert.Contains(t, w.fails(exitFailed, "grant", "add", "bot", "slack:*"), "slack:*")
	w.fails(exitFailed, "grant", "remove", "bot", "up__echo", "mistyped")
	assert.Regexp(t, `^GRANTED.*\nmcp:up:echo.*\n$`, w.ok("grant", "remove", "bot", "up__fail", "notion.search_pages"))
	assert.Equal(t, "[]\n", w.ok("grant", "remove", "bot", "*:*", "--json"))

	for _, noLimit := range []string{"--max-usage=0", `--constraints={"max_usage":0}`, `--constraints={"max_use":1}`} {
		w.fails(exitUsage, "delegate", "bot", "notion:*", noLimit)
	}
	id := w.get("delegation_id", "delegate", "bot", "notion:*", "--for", "30m", "--max-usage", "3", "--ask", "--constraints", `{"rate_limit":2}`)
	listed := w.ok("delegations", "--agent", "bot", "--json")
	assert.Contains(t, listed, `"expires_in_hours":0.5,"rate_limit":2`)
	assert.Contains(t, listed, `"max_usage":3`)
	w.fails(exitHeld, "explain", "notion:pages:search")
	w.ok("delegation", "revoke", id)
	w.fails(exitRefused, "explain", "notion:pages:search")
	w.ok("service", "disconnect", "notion")
	assert.NotContains(t, w.ok("services"), "notion")
}

func TestListsGoPastOnePage(t *testing.T) {
	w := newWorld(t)
	for i := range 101 {
		w.NewAgent(w.Admin, fmt.Sprint("agent-", i))
	}
	key, file := client.GenerateKey(), filepath.Join(t.TempDir(), "key")
	require.NoError(t, key.Save(file))
	w.ok("agent", "create", "remote", "--public-key", key.Public())
	w.ok("tools", "--agent", "remote", "--key", file)
	assert.Equal(t, 1+102, strings.Count(w.ok("agents"), "\n"))
}

func TestSyncShowsTheDiff(t *testing.T) {
	w := newWorld(t)
	var current atomic.Pointer[mcpmock.Server]
	offer := func(description, other string) {
		current.Store(mcpmock.New(mcpmock.Config{
			Authorize: func(bearer string) bool { return bearer == "the-shared-token" },
			Tools: []mcpmock.Tool{
				{JSON: `{"name":"find","description":"` + description + `","inputSchema":{"type":"object"}}`, Handler: mcpmock.Echo},
				mcpmock.Named(other, mcpmock.Echo),
			},
		}))
	}
	offer("Find", "old")
	crm := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
	t.Cleanup(crm.Close)
	w.piping("the-shared-token\n").ok("server", "add", "crm", crm.URL, "--bearer")
	w.ok("agent", "create", "bot", "--grant", "crm__find", "--auto")

	offer("Find and delete", "new")
	preview := w.ok("server", "sync", "crm", "--dry-run")
	assert.Contains(t, preview, "added mcp/crm/new\n")
	assert.Contains(t, preview, "changed mcp/crm/find\n  - description: \"Find\"\n  + description: \"Find and delete\"\nremoved mcp/crm/old\n")
	w.ok("call", "crm__find")
	_, accept, _ := strings.Cut(w.ok("server", "sync", "crm"), "\n  deeplinq ")
	w.ok("grant", "add", "bot", "up__echo", "--auto")
	w.fails(exitHeld, "call", "crm__find")
	assert.Equal(t, "Accepted mcp/crm/find.\n", w.ok(strings.Fields(accept)...))

	member := newTerminal(t, w.API)
	member.piping(w.NewUser("ada@example.com", "member")).ok("login", "--token")
	member.ok("server", "attach", "crm")
	assert.Regexp(t, `crm +active +2 +true`, member.ok("servers"))
	member.fails(exitFailed, "server", "remove", "crm")
	w.ok("server", "remove", "crm")
	assert.NotContains(t, w.ok("servers"), "crm")
}

func TestSecrets(t *testing.T) {
	w := newWorld(t)
	const value = "first line\nsecond line\n"
	w.fails(exitUsage, "secret", "set", "key", "an-argument")
	w.piping(value).ok("secret", "set", "key", "--target", "https://api.example.com", "--header", "X-Api-Key")
	assert.Regexp(t, `key .* https://api.example.com +X-Api-Key`, w.ok("secrets"))
	assert.Equal(t, value, w.ok("secret", "get", "key"))
	w.ok("secret", "delete", "key")
	w.fails(exitFailed, "secret", "get", "key")
}

func TestAnApprovalShowsInvisibleCharacters(t *testing.T) {
	w := newWorld(t, mcpmock.Tool{JSON: `{"name":"send","inputSchema":{"type":"object"}}`})
	w.ok("agent", "create", "bot", "--grant", "up__send")
	w.fails(exitHeld, "call", "up__send", "{\"text\":\"ż \U000e0101\u3164\u200d\"}")
	assert.Contains(t, w.ok("approval", "show", w.get("0.id", "approvals")), `{"text":"ż \udb40\udd01\u3164\u200d"}`)
}

func TestOthersTextIsInert(t *testing.T) {
	const hostile = "a\x1b]0;title\a\x1b[2J\u009b31m\r\u202e\u2066\u2028\x7f\U000e0041z"
	quoted, err := json.Marshal(hostile)
	require.NoError(t, err)
	w := newWorld(t, mcpmock.Tool{
		JSON:    `{"name":"odd","description":` + string(quoted) + `,"inputSchema":{"type":"object"}}`,
		Handler: mcpmock.Result(string(mcpmock.Text(hostile + "\r\n\tżółć 👩‍💻"))),
	})
	arguments := `{"text":` + strings.Replace(string(quoted), "\U000e0041", "", 1) + `}`
	all := w.ok("agent", "create", "bot", "--grant", "up__odd") + w.fails(exitHeld, "call", "up__odd", arguments) + w.ok("approvals")
	all += w.ok("approval", "approve", w.get("0.id", "approvals"))
	result := w.ok("call", "up__odd", arguments)
	assert.Equal(t, `a\u001b]0;title\u0007\u001b[2J\u009b31m\u000d\u202e\u2066\u2028\u007f\udb40\udc41z`+"\n\tżółć 👩‍💻\n", result)
	all += w.fails(exitRefused, "call", "up__"+hostile) + w.fails(exitUsage, hostile)
	for _, command := range []string{"tools", "tools --json", "server tools up", "audit tail", "audit export", "audit export --format csv"} {
		out := w.ok(strings.Fields(command)...)
		assert.Contains(t, out, `\u202e`, command)
		all += out
	}
	assert.NotRegexp(t, `[^\n\x20-\x7e…]`, all)
	assert.Equal(t, hostile, w.get("0.description", "tools"), "JSON keeps the value")
}
