package interop_test

import (
	"context"
	"net/http/httptest"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
)

// startNotes runs an mcp-go server that lists its notes one to a page. Each note names its owner.
func startNotes(t *testing.T, owner string, uris ...string) *httptest.Server {
	s := server.NewMCPServer(owner, "1", server.WithPaginationLimit(1), server.WithToolCapabilities(false))
	for _, uri := range uris {
		s.AddResource(mcp.NewResource(uri, uri), func(context.Context, mcp.ReadResourceRequest) ([]mcp.ResourceContents, error) {
			return []mcp.ResourceContents{mcp.TextResourceContents{URI: uri, Text: owner + ": ada@example.com"}}, nil
		})
	}
	s.AddPrompt(mcp.NewPrompt("links"), func(context.Context, mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return mcp.NewGetPromptResult("", []mcp.PromptMessage{
			mcp.NewPromptMessage(mcp.RoleUser, mcp.NewResourceLink(uris[0], "note", "", "")),
			mcp.NewPromptMessage(mcp.RoleUser, mcp.NewResourceLink("https://example.com/", "page", "", "")),
		}), nil
	})
	upstream := httptest.NewServer(server.NewStreamableHTTPServer(s))
	t.Cleanup(upstream.Close)
	return upstream
}

func TestResourcesOfSeveralServers(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, deeplinq.Config{})
	crm := startNotes(t, "crm", "note:1", "note:2", "note:3")
	d.AddServer("hidden", startNotes(t, "hidden", "note:1").URL, nil)
	token := grantAll(d, d.AddServer("crm", crm.URL, nil), d.AddServer("wiki", startNotes(t, "wiki", "note:1").URL, harness.J{"unprefixed": true}))
	d.Initialize(token)
	list := func() (uris []string) {
		cursor := ""
		for range 5 {
			page := d.RPC(token, "resources/list", harness.J{"cursor": cursor})
			uris = append(uris, page.Each("result.resources", "uri")...)
			if cursor = page.Get("result.nextCursor"); cursor == "" {
				break
			}
		}
		return uris
	}
	read := func(uri string) harness.Reply { return d.RPC(token, "resources/read", harness.J{"uri": uri}) }
	links := func(prompt string) []string {
		return d.RPC(token, "prompts/get", harness.J{"name": prompt}).Each("result.messages", "content.uri")
	}

	assert.ElementsMatch(t, []string{"note:1", "mcp-crm+note:1", "mcp-crm+note:2", "mcp-crm+note:3"}, list())
	assert.Equal(t, "-32602", d.RPC(token, "resources/list", harness.J{"cursor": "nonsense"}).Get("error.code"))
	assert.Equal(t, "crm: [EMAIL REDACTED]", read("mcp-crm+note:1").Get("result.contents.0.text"))
	assert.Equal(t, "wiki: [EMAIL REDACTED]", read("note:1").Get("result.contents.0.text"))
	assert.NotEmpty(t, read("mcp-hidden+note:1").Get("error"), "a server that was not granted")
	assert.Equal(t, []string{"mcp-crm+note:1", "https://example.com/"}, links("crm__links"))
	assert.Equal(t, []string{"note:1", "https://example.com/"}, links("links"))

	crm.Close()
	assert.Equal(t, []string{"note:1"}, list(), "a dead server is left out")
}
