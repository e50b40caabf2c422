package deeplinq_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

type query struct {
	Name string `json:"name" jsonschema:"Whom to look for"`
}

// openCRM opens an engine with two tools, and returns it with a token that holds everything.
func openCRM(ctx context.Context) (dl *deeplinq.Engine, token string, cleanUp func()) {
	dir := must(os.MkdirTemp("", "deeplinq"))
	handle := func(ctx context.Context, q query) (string, error) {
		return fmt.Sprintf("%s, as %s asked", q.Name, deeplinq.Caller(ctx).Agent), nil
	}
	dl = must(deeplinq.Open(ctx, deeplinq.Config{Dir: dir, Permissions: []deeplinq.Permission{"crm:reports:read"}, Tools: []deeplinq.FuncTool{
		deeplinq.Func("crm.find", "Find a customer", handle).ReadOnly(), deeplinq.Func("crm.delete", "Delete a customer", handle),
	}}))
	token = must(dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "planner", Permissions: []deeplinq.Permission{"crm:*"}}))
	return dl, token, func() { must(0, errors.Join(dl.Close(), os.RemoveAll(dir))) }
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "deeplinq"))
	defer os.RemoveAll(dir)

	find := func(_ context.Context, q query) (string, error) { return q.Name + ": ada@example.com", nil }
	dl := must(deeplinq.Open(ctx, deeplinq.Config{Dir: dir, Tools: []deeplinq.FuncTool{
		deeplinq.Func("crm.find", "Find a customer", find),
	}}))
	defer dl.Close()

	token := must(dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"crm.find"}}))
	fmt.Println(deeplinq.Text(dl.Call(ctx, token, "crm.find", `{"name": "Ada"}`)))
	// Output: Ada: [EMAIL REDACTED]
}

func ExampleEngine_Tools() {
	ctx := context.Background()
	dl, token, cleanUp := openCRM(ctx)
	defer cleanUp()

	tool := must(dl.Tools(ctx, token))[0]
	fmt.Printf("%s: %s\n%s\n", tool.Name, tool.Description, tool.InputSchema)
	// Output:
	// crm__find: Find a customer
	// {"type":"object","properties":{"name":{"type":"string","description":"Whom to look for"}},"required":["name"],"additionalProperties":false}
}

func ExampleEngine_Narrow() {
	ctx := context.Background()
	dl, token, cleanUp := openCRM(ctx)
	defer cleanUp()

	ctx = must(dl.Narrow(deeplinq.WithToken(ctx, token), deeplinq.Grant{Agent: "researcher", Permissions: []deeplinq.Permission{"crm.find"}}))
	fmt.Println(deeplinq.Text(dl.Call(ctx, deeplinq.Token(ctx), "crm.find", query{"Ada"})))
	fmt.Println(deeplinq.Text(dl.Call(ctx, deeplinq.Token(ctx), "crm.delete", query{"Ada"})))
	// Output:
	// Ada, as researcher asked
	// Refused: Permission denied: crm:tools:delete not delegated
}

func ExampleEngine_Authorize() {
	ctx := context.Background()
	dl, _, cleanUp := openCRM(ctx)
	defer cleanUp()

	token := must(dl.Delegate(ctx, deeplinq.Grant{
		User: "sarah", Agent: "cleaner", Permissions: []deeplinq.Permission{"crm.delete"},
		Constraints: deeplinq.Constraints{Arguments: deeplinq.Schemas{"crm.delete": []byte(`{"properties": {"name": {"pattern": "^Test "}}}`)}},
	}))
	d := must(dl.Authorize(ctx, token, "crm.delete", query{"Ada"}))
	fmt.Println(d.Allowed, d.Reason, d.Hop, d.Argument)
	// Output: false argument_refused 1 name
}

func ExampleEngine_Revoke() {
	ctx := context.Background()
	dl, token, cleanUp := openCRM(ctx)
	defer cleanUp()

	must(0, dl.Revoke(ctx, token))
	_, err := dl.Call(ctx, token, "crm.find", query{"Ada"})
	fmt.Println(errors.Is(err, deeplinq.ErrRefused), errors.Is(err, authz.Revoked))
	// Output: true true
}

func ExampleEngine_Guard() {
	dl, token, cleanUp := openCRM(context.Background())
	defer cleanUp()

	handler := dl.Guard("crm:reports:read", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("a report for", deeplinq.Caller(r.Context()).User)
	}))
	r := httptest.NewRequest(http.MethodGet, "/report", nil)
	r.Header.Set("Authorization", "Bearer "+token)
	handler.ServeHTTP(httptest.NewRecorder(), r)
	// Output: a report for sarah
}
