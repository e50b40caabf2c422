package main_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func TestAnAgentCallsNotionAndNeverSeesTheCredential(t *testing.T) {
	t.Parallel()
	// It has no shape that the masker knows, so only the gateway's knowledge of it can hide it.
	const credential = "plainlowercaseusercredential"
	notion := fakes.NewNotion(credential)
	upstream := httptest.NewServer(notion)
	defer upstream.Close()
	dir := t.TempDir()
	c, server := harness.Run(t, binary, dir, "--service-url", "notion="+upstream.URL)
	var received strings.Builder
	see := func(r harness.Reply) harness.Reply {
		fmt.Fprintln(&received, r.Header, string(r.Body))
		return r
	}

	user := c.NewUser("sarah@acme.example", "member")
	c.Connect(user, "notion", credential, "read_pages search_content")
	agent := c.NewAgent(user, "sdr-assistant-001")
	delegation := see(c.Delegate(user, agent, J{"rate_limit": 100, "expires_in_hours": 8}, "notion:pages:search", "notion:pages:read")).Get("delegation_id")
	token := see(c.Verify(agent, J{"delegation_id": delegation})).Want(200).Get("access_token")
	claims, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	require.NoError(t, err)
	received.Write(claims)

	assert.Equal(t, "-32002", see(c.RPC(token, "tools/list", J{})).Get("error.code"))
	assert.Equal(t, "2024-11-05", see(c.Initialize(token)).Get("result.protocolVersion"))
	assert.ElementsMatch(t, []string{"notion.search_pages", "notion.read_page"}, see(c.RPC(token, "tools/list", J{})).Each("result.tools", "name"))
	found := see(c.Call(token, "notion.search_pages", J{"query": "quarterly report", "limit": 5})).Get("result.content.0.text")
	assert.Contains(t, found, fakes.NotionPage)
	assert.Contains(t, found, "[EMAIL REDACTED]")
	denied := see(c.Call(token, "notion.create_page", J{"parent_id": fakes.NotionPage, "title": "x"}))
	assert.Equal(t, "Permission denied: notion:pages:create not delegated", denied.Get("error.message"))
	notion.Fail(fakes.Failure{Status: 400, Body: `{"object":"error","status":400,"code":"validation_error","message":"You sent ` + credential + `"}`})
	assert.Contains(t, see(c.Call(token, "notion.read_page", J{"page_id": fakes.NotionPage})).Get("result.content.0.text"), "You sent")
	see(c.Do("GET", "/api/v1/vault/tokens/notion", token, nil)).Want(403)

	trail := see(c.Do("GET", "/api/v1/audit/events?limit=3&agent_id="+agent.ID, user, nil)).Want(200)
	assert.Equal(t, []string{"tool_error", "permission_denied", "mcp_tool_call"}, trail.Each("events", "event_type"))
	assert.Equal(t, "sarah@acme.example", trail.Get("events.2.on_behalf_of"))
	assert.Equal(t, delegation, trail.Get("events.2.delegation_id"))
	require.Len(t, notion.Requests(), 2)
	for _, request := range notion.Requests() {
		assert.Equal(t, "Bearer "+credential, request.Authorization)
	}
	assert.NotContains(t, received.String(), credential)

	running := stored(t, dir)
	stop(t, server)
	for _, secret := range []string{credential, base64.StdEncoding.EncodeToString([]byte(credential)), harness.Password, harness.APIToken, harness.InternalToken, user, token} {
		assert.NotContains(t, server.Output(), secret)
		assert.False(t, strings.Contains(running+stored(t, dir), secret), "the data directory holds %.20s", secret)
	}

	c, _ = harness.Run(t, binary, dir, "--service-url", "notion="+upstream.URL)
	assert.Contains(t, c.Call(token, "notion.search_pages", J{"query": "report"}).Get("result.content.0.text"), fakes.NotionPage, "after a restart")
}

// slowTool gives an agent the tool mcp/crm/slow, which runs handle.
func slowTool(t *testing.T, c *harness.Client, handle mcpmock.Handler) (token string) {
	upstream := httptest.NewServer(mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{mcpmock.Named("slow", handle)}}))
	t.Cleanup(upstream.Close)
	c.AddServer("crm", upstream.URL, nil)
	agent := c.NewAgent(c.Admin, "sdr")
	c.GrantAuto(c.Admin, agent, "mcp/crm/slow")
	return c.Token(agent, nil)
}

func TestSIGTERMLetsACallFinish(t *testing.T) {
	t.Parallel()
	needSignals(t)
	dir := t.TempDir()
	c, server := harness.Run(t, binary, dir)
	exited := make(chan error, 1)
	token := slowTool(t, c, func(context.Context, *mcpmock.Call) (json.RawMessage, error) {
		go func() { exited <- server.Stop(syscall.SIGTERM) }()
		assert.Eventually(t, func() bool {
			conn, err := net.Dial("tcp", strings.TrimPrefix(c.Gateway, "http://"))
			return err != nil || conn.Close() != nil
		}, time.Minute, 5*time.Millisecond, "the gateway still takes connections")
		return mcpmock.Text("finished"), nil
	})
	require.Equal(t, "finished", c.Call(token, "mcp/crm/slow", J{}).Get("result.content.0.text"))
	require.NoError(t, <-exited)
	assert.NotRegexp(t, "level=(WARN|ERROR)", server.Output())

	c, _ = harness.Run(t, binary, dir)
	assert.Equal(t, []string{"true"}, c.Do("GET", "/api/v1/audit/events?tool=mcp/crm/slow", c.Admin, nil).Each("events", "success"))
}
