// Helpdesk adds a service beside the built-in ones, from another module. The agent reads tickets
// with Sarah's credential, and does not see it even when the service echoes it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/rest"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const sarahsToken = "sarahs-helpdesk-token"

func newHelpdesk(baseURL string) (*rest.Service, error) {
	id := []rest.Param{{Name: "id", Description: "The ticket's number", Type: rest.Integer, Required: true}}
	return rest.New(rest.Config{Name: "helpdesk", Title: "Help Desk", BaseURL: baseURL, Tools: []rest.Tool{{
		Name: "get_ticket", Description: "Read a ticket", Route: "GET /tickets/{id}", Params: id,
		Permission: "helpdesk:tickets:read", Scopes: []string{"tickets.read", "tickets.write"},
	}, {
		Name: "close_ticket", Description: "Close a ticket", Route: "POST /tickets/{id}/close", Params: id,
		Permission: "helpdesk:tickets:close", Scopes: []string{"tickets.write"},
	}}})
}

// provider stands in for the help desk's API.
func provider(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+sarahsToken || r.URL.Path != "/tickets/7" {
		http.NotFound(w, r)
		return
	}
	fmt.Fprintf(w, `{"subject":"Printer on fire","from":"ada@example.com","debug":%q}`, sarahsToken)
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
	api := httptest.NewServer(http.HandlerFunc(provider))
	defer api.Close()
	helpdesk, err := newHelpdesk(api.URL)
	if err != nil {
		return err
	}
	dl, err := deeplinq.Open(ctx, deeplinq.Config{Dir: dir, Backends: []mcpgw.ToolBackend{helpdesk}})
	if err != nil {
		return err
	}
	defer dl.Close()

	// Her token's scope bounds what she can delegate, so the pattern covers only reading.
	if _, err := dl.Connections().Connect(ctx, deeplinq.User("sarah"), "helpdesk", connect.Token{AccessToken: sarahsToken, Scope: "tickets.read"}); err != nil {
		return err
	}
	token, err := dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "triage", Permissions: []deeplinq.Permission{"helpdesk:*"}})
	if err != nil {
		return err
	}
	for _, tool := range []string{"helpdesk.get_ticket", "helpdesk.close_ticket"} {
		fmt.Println(deeplinq.Text(dl.Call(ctx, token, tool, `{"id": 7}`)))
	}
	return nil
}
