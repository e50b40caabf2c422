// Command sdk-client uses an MCP endpoint with the official Go SDK, for the interoperability tests.
//
// Its arguments are the URL, a bearer token, a tool's name and that tool's JSON arguments. It prints
// the negotiated revision, the listed tools' names and the call's result as one JSON object.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
)

type report struct {
	Version string              `json:"version"`
	Tools   []string            `json:"tools"`
	Result  *mcp.CallToolResult `json:"result"`
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: sdk-client URL TOKEN TOOL ARGUMENTS")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3], json.RawMessage(os.Args[4])); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, token, tool string, arguments json.RawMessage) (err error) {
	transport := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "sdk-client", Version: "1"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close()) }()

	r := report{Version: session.InitializeResult().ProtocolVersion}
	for listed, err := range session.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		r.Tools = append(r.Tools, listed.Name)
	}
	if r.Result, err = session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments}); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(r)
}
