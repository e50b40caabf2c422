// Functions guards a Go function and an http.Handler, with an application's own roles as the
// ceiling, and holds a large refund until a person approves it.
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
)

type refundArgs struct {
	Order   string `json:"order"`
	Dollars int    `json:"dollars" jsonschema:"How much to pay back"`
}

func refund(ctx context.Context, in refundArgs) (string, error) {
	return fmt.Sprintf("Refunded $%d on %s for %s", in.Dollars, in.Order, deeplinq.Caller(ctx).User), nil
}

func report(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "Sales, for %s", deeplinq.Caller(r.Context()).Agent)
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
	roles := map[string][]deeplinq.Permission{"sarah": {"shop:*"}}
	dl, err := deeplinq.Open(ctx, deeplinq.Config{
		Dir:         dir,
		Tools:       []deeplinq.FuncTool{deeplinq.Func("shop.refund", "Refund an order", refund)},
		Permissions: []deeplinq.Permission{"shop:reports:read"},
		UserPermissions: func(_ context.Context, _, user string) ([]deeplinq.Permission, error) {
			return roles[user], nil
		},
	})
	if err != nil {
		return err
	}
	defer dl.Close()

	token, err := dl.Delegate(ctx, deeplinq.Grant{
		User: "sarah", Agent: "support", Permissions: []deeplinq.Permission{"shop:*"},
		Constraints: deeplinq.Constraints{ApproveUnless: deeplinq.Schemas{
			"shop.refund": []byte(`{"properties": {"dollars": {"maximum": 100}}}`),
		}},
	})
	if err != nil {
		return err
	}
	fmt.Println(deeplinq.Text(dl.Call(ctx, token, "shop.refund", refundArgs{"A-1", 20})))

	_, err = dl.Call(ctx, token, "shop.refund", refundArgs{"A-2", 900})
	held, ok := errors.AsType[*deeplinq.Refusal](err)
	if !ok {
		return errors.Join(errors.New("the large refund was not held"), err)
	}
	fmt.Printf("Held by %s, because of %s\n", held.Rule, held.Argument)
	if _, err := dl.Approvals().Decide(ctx, deeplinq.User("sarah"), held.ApprovalID, true); err != nil {
		return err
	}
	fmt.Println(deeplinq.Text(dl.Resume(ctx, token, held.ApprovalID)))

	handler := dl.Guard("shop:reports:read", http.HandlerFunc(report))
	get := func() {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/report", nil)
		r.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(w, r)
		fmt.Println("GET /report:", w.Code)
	}
	get()

	fmt.Println("Sarah changes jobs.")
	delete(roles, "sarah")
	if err := dl.InvalidateUser(ctx, "", "sarah"); err != nil {
		return err
	}
	get()
	fmt.Println(deeplinq.Text(dl.Call(ctx, token, "shop.refund", refundArgs{"A-3", 20})))
	return nil
}
