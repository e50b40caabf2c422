package main_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

var admin = []string{"DEEPLINQ_ADMIN_EMAIL=" + harness.AdminEmail, "DEEPLINQ_ADMIN_PASSWORD=" + harness.Password + "\r\n"}

func TestEachFlagAndItsVariable(t *testing.T) {
	t.Parallel()
	settings := map[string]string{
		"data": "elsewhere", "public-url": "https://deeplinq.example/", "gateway-public-url": "https://mcp.example", "config": "config.json",
		"allow-egress": "127.0.0.2/32, " + harness.Loopback, "call-timeout": "100ms",
	}
	var flags, variables []string
	for name, value := range settings {
		flags = append(flags, "--"+name, value)
		variables = append(variables, "DEEPLINQ_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
	}
	for name, given := range map[string]struct{ env, args []string }{"flags": {[]string{"DEEPLINQ_DATA=overridden"}, flags}, "variables": {variables, nil}} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, dir, "config.json", `{"providers": {"github": {"client_id": "id", "client_secret": "secret"}}}`)
			c, server := start(t, dir, append(given.env, admin...), given.args...)
			assert.Equal(t, []string{"https://deeplinq.example", "https://mcp.example"}, []string{c.API, c.Gateway})
			assert.NotContains(t, server.Output(), harness.Password)
			assert.FileExists(t, filepath.Join(dir, "elsewhere", "deeplinq.db"))
			c.API, c.Gateway = "http://"+find(t, `control_plane=(\S+)`, server.Output()), "http://"+find(t, `gateway=(\S+)`, server.Output())
			c.Admin = c.Login(harness.AdminEmail)

			flow := c.Do("GET", "/api/v1/oauth/github/authorize", c.Admin, nil, "X-Forwarded-Host", "elsewhere.invalid").Want(200)
			assert.Contains(t, flow.Get("authorization_url"), "redirect_uri=https%3A%2F%2Fdeeplinq.example%2Fapi%2Fv1%2Foauth%2Fgithub%2Fcallback")
			assert.Contains(t, flow.Header.Get("Set-Cookie"), "Secure")

			token := slowTool(t, c, func(ctx context.Context, _ *mcpmock.Call) (json.RawMessage, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			})
			assert.Equal(t, "true", c.Call(token, "mcp/crm/slow", J{}).Get("result.isError"))
		})
	}
}

func TestAnEmptyVariableIsUnset(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	upstream := httptest.NewServer(mcpmock.New(mcpmock.Config{}))
	defer upstream.Close()
	c, _ := start(t, dir, append([]string{"DEEPLINQ_DATA=", "DEEPLINQ_CALL_TIMEOUT=", "DEEPLINQ_ALLOW_EGRESS=", "DEEPLINQ_SERVICE_URL= ", "DEEPLINQ_MASTER_KEY="}, admin...))
	assert.FileExists(t, filepath.Join(dir, "deeplinq-data", "master.key"))
	refused := c.Do("POST", "/v1/mcp-servers", c.Login(harness.AdminEmail), J{"slug": "crm", "url": upstream.URL}).Want(400)
	assert.Contains(t, refused.Get("detail"), "--allow-egress")
}

func TestBadSettingsStopStartUp(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	dir := t.TempDir()
	for setting, cause := range map[string]string{
		"DEEPLINQ_LISTEN=" + taken.Addr().String():         "--listen",
		"DEEPLINQ_GATEWAY_LISTEN=" + taken.Addr().String(): "--gateway-listen",
		"DEEPLINQ_PUBLIC_URL=deeplinq.example":             "not a public URL",
		"DEEPLINQ_ALLOW_EGRESS=everything":                 "everything",
		"DEEPLINQ_SERVICE_URL=noton=http://127.0.0.1:1":    "noton",
		"DEEPLINQ_CALL_TIMEOUT=5":                          "--call-timeout",
		"DEEPLINQ_CONFIG=absent.json":                      "--config",
		"DEEPLINQ_API_TOKEN=short":                         "at least 16",
		"DEEPLINQ_ADMIN_PASSWORD=short":                    "at least 8",
		"DEEPLINQ_ADMIN_EMAIL=admin":                       "DEEPLINQ_ADMIN_EMAIL",
	} {
		assert.Contains(t, refusal(t, dir, []string{setting}), cause)
	}
	assert.Contains(t, refusal(t, dir, nil, "--data="), "cannot be empty")
	for text, cause := range map[string]string{
		`{"disabled_service": ["slack"]}`:                               `"disabled_service" is not a known name`,
		`{"mcpservers": {}}`:                                            "case matters",
		`{"disabled_services": ["slak"]}`:                               "slak",
		`{"disabled_services": "slack"}`:                                `"disabled_services" must be a list`,
		`{"scan": {"notion": {"injection": "of"}}}`:                     "block",
		`{"providers": {"github": {"client_secret": 4815162342}}}`:      `"providers.github.client_secret" must be a string`,
		`{"mcpServers": {"crm": {"type": "http", "command": "crm"}}}`:   "must be stdio",
		`{"mcpServers": {"crm": {}}}`:                                   "no command",
		"{\r\n\"disabled_services\": [],\r\n\"disabled_services\": []}": "line 3",
		"\xff\xfe{\x00}\x00":                                            "UTF-8",
	} {
		write(t, dir, "config.json", text)
		out := refusal(t, dir, nil, "--config", "config.json")
		assert.Contains(t, out, cause)
		assert.NotContains(t, out, "4815162342")
	}

	// None of them left an admin whose password nobody saw.
	_, server := start(t, dir, nil)
	assert.Contains(t, server.Output(), "Password")
}

func TestConfigFile(t *testing.T) {
	t.Parallel()
	notion := httptest.NewServer(fakes.NewNotion("ntn_1"))
	defer notion.Close()
	self, err := os.Executable()
	require.NoError(t, err)
	dir, cwd := t.TempDir(), t.TempDir()
	write(t, cwd, "marker", "")
	config, err := json.MarshalIndent(J{
		"disabled_services": []string{"slack"},
		"scan":              J{"notion": J{"exempt_pii": []string{"email"}}},
		"allowed_origins":   []string{"https://app.example"},
		"mcpServers":        J{"greeter": J{"type": "stdio", "command": self, "args": []string{"world"}, "env": J{stdioGreeting: "hello"}, "cwd": cwd}},
	}, "", "\t")
	require.NoError(t, err)
	write(t, dir, "config.json", "\uFEFF"+strings.ReplaceAll(string(config)+"\n", "\n", "\r\n"))
	c, server := harness.Run(t, binary, dir, "--config", "config.json", "--service-url", "notion="+notion.URL)

	c.Do("POST", "/api/v1/users/me/services/connect", c.Admin, J{"service_id": "slack", "oauth_token": J{"access_token": "xoxp-1"}}).Want(400)
	c.Connect(c.Admin, "notion", "ntn_1", "read_pages")
	id := c.Do("GET", "/v1/mcp-servers/catalog", c.Admin, nil).Get("servers.0.id")
	c.Do("POST", "/v1/mcp-servers/"+id+"/attach", c.Admin, nil).Want(200)
	agent := c.NewAgent(c.Admin, "sdr")
	c.GrantAuto(c.Admin, agent, "mcp/greeter/greet", "notion.read_page")
	token := c.Token(agent, nil)
	assert.Equal(t, "hello world, in cwd: true, inherited: false", c.Call(token, "mcp/greeter/greet", J{}).Get("result.content.0.text"))
	page := c.Call(token, "notion.read_page", J{"page_id": fakes.NotionPage}).Get("result.content.0.text")
	assert.Contains(t, page, fakes.Email)
	assert.NotContains(t, page, fakes.Phone)
	c.RPC(token, "ping", J{}, "Origin", "https://app.example").Want(200)
	c.RPC(token, "ping", J{}, "Origin", "https://other.example").Want(403)
	stop(t, server)
}
