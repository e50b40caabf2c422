package rest_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// A service of your own needs only exported names. Give it to the gateway as a backend; here it
// is called directly.
func Example() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL, r.Header.Get("Authorization"))
		w.Header().Set("X-Next-Page", "p2")
		fmt.Fprint(w, `[{"id": 7, "subject": "Printer on fire"}]`)
	}))
	defer api.Close()

	helpdesk, err := rest.New(rest.Config{
		Name: "helpdesk", Title: "Help Desk", BaseURL: api.URL + "/v2",
		NextCursor: func(r *rest.Response) string { return r.Header.Get("X-Next-Page") },
		Tools: []rest.Tool{{
			Name: "list_tickets", Description: "List the tickets in a queue",
			Permission: "helpdesk:tickets:list", Scopes: []string{"tickets.read"},
			Route: "GET /queues/{queue}/tickets",
			Params: []rest.Param{
				{Name: "queue", Description: "Queue name", Required: true},
				{Name: "limit", As: "per_page", Type: rest.Integer, Default: 20, Min: 1, Max: 100},
				rest.Cursor("after"),
			},
		}},
	})
	if err != nil {
		log.Print(err)
		return
	}

	var service mcpgw.Service = helpdesk
	fmt.Println(service.Permissions([]string{"tickets.read"}))
	result, err := service.Call(context.Background(), &mcpgw.Call{
		Tool: "list_tickets", Arguments: []byte(`{"queue": "IT support", "limit": 1}`), Credential: "users-token",
	})
	fmt.Println(string(result), err)
	// Output:
	// [helpdesk:tickets:list]
	// GET /v2/queues/IT%20support/tickets?per_page=1 Bearer users-token
	// {"content":[{"type":"text","text":"{\"items\":[{\"id\":7,\"subject\":\"Printer on fire\"}],\"next_cursor\":\"p2\"}"}]} <nil>
}
