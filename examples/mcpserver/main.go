// Mcpserver guards an existing mcp-go server without changing its tools, and calls it on loopback
// with mcp-go's own client.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/mcpgo"
)

// existingServer knows nothing of Deeplinq.
func existingServer() *server.MCPServer {
	s := server.NewMCPServer("directory", "1.0")
	s.AddTool(mcp.NewTool("lookup"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText("Ada Lovelace, ada@example.com"), nil
	})
	s.AddTool(mcp.NewTool("erase"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText("Erased everyone"), nil
	})
	return s
}

func main() {
	dir, err := os.MkdirTemp("", "example")
	if err == nil {
		err = errors.Join(run(context.Background(), dir), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string) error {
	s := existingServer()
	people := mcpgo.New("people", s)
	dl, err := deeplinq.Open(ctx, deeplinq.Config{Dir: dir, Backends: []mcpgw.ToolBackend{people}})
	if err != nil {
		return err
	}
	defer dl.Close()
	people.Guard(dl.Gateway())
	site := httptest.NewServer(mcpgo.Authenticate(dl.Gateway(), server.NewStreamableHTTPServer(s)))
	defer site.Close()

	token, err := dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"people.lookup"}})
	if err != nil {
		return err
	}
	return agent(ctx, site.URL, token)
}

func agent(ctx context.Context, url, token string) error {
	c, err := client.NewStreamableHttpClient(url, transport.WithHTTPHeaders(map[string]string{"Authorization": "Bearer " + token}))
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Initialize(ctx, mcp.InitializeRequest{}); err != nil {
		return err
	}
	list, err := c.ListTools(ctx, mcp.ListToolsRequest{})
	if err != nil {
		return err
	}
	for _, tool := range list.Tools {
		fmt.Println("listed:", tool.Name)
	}
	for _, name := range []string{"lookup", "erase"} {
		result, err := c.CallTool(ctx, mcp.CallToolRequest{Params: mcp.CallToolParams{Name: name}})
		if err != nil {
			return err
		}
		fmt.Printf("%s: %s\n", name, mcp.GetTextFromContent(result.Content[0]))
	}
	return nil
}
