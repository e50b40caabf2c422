// Quickstart lets an agent use one of two Go functions for a user, revokes it, and prints the
// audit trail. It needs no server and no network.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
)

type customer struct {
	Name string `json:"name" jsonschema:"The customer's name"`
}

func find(_ context.Context, c customer) (string, error) {
	return c.Name + " can be reached at ada@example.com", nil
}

func remove(_ context.Context, c customer) (string, error) { return "Deleted " + c.Name, nil }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "quickstart")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	dl, err := deeplinq.Open(ctx, deeplinq.Config{Dir: dir, Tools: []deeplinq.FuncTool{
		deeplinq.Func("crm.find", "Find a customer", find).ReadOnly(),
		deeplinq.Func("crm.delete", "Delete a customer", remove),
	}})
	if err != nil {
		return err
	}
	defer dl.Close()

	// Sarah lets her assistant find customers, and nothing else.
	token, err := dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"crm.find"}})
	if err != nil {
		return err
	}
	ada := customer{Name: "Ada"}
	fmt.Println("find:  ", deeplinq.Text(dl.Call(ctx, token, "crm.find", ada)))
	fmt.Println("delete:", deeplinq.Text(dl.Call(ctx, token, "crm.delete", ada)))

	if err := dl.Revoke(ctx, token); err != nil {
		return err
	}
	fmt.Println("Sarah revokes the grant.")
	fmt.Println("find:  ", deeplinq.Text(dl.Call(ctx, token, "crm.find", ada)))

	events, _, err := dl.Audit().Events(ctx, deeplinq.User("sarah"), audit.Query{})
	fmt.Println("\nSarah's audit trail:")
	for _, e := range slices.Backward(events) {
		fmt.Printf("  %s  %-18s  %-9s  %-10s  %s\n", e.Timestamp.Format("15:04:05"), e.Type, e.Agent, e.Tool, e.Reason)
	}
	return err
}
