package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

// These examples need a deployment. The program in examples/gateway starts its own.

func Example() {
	key, err := client.LoadOrCreateKey("agent.key")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Register this key, and delegate to the agent:", key.Public())

	c, err := client.New(client.Config{URL: "http://127.0.0.1:8000", GatewayURL: "http://127.0.0.1:8002", Agent: "assistant", Key: key})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(client.Text(c.Call(context.Background(), "notion.search_pages", `{"query": "roadmap"}`)))
}

func ExampleClient_RunTask() {
	var c *client.Client // from client.New

	req := client.TaskRequest{Name: "research", Permissions: []client.TaskPermission{{Permission: "notion:pages:search", MaxUsage: 10}}}
	err := c.RunTask(context.Background(), req, func(ctx context.Context, task *client.Task) error {
		result, err := task.CallStep(ctx, "search", "notion.search_pages", `{"query": "roadmap"}`)
		fmt.Println(client.Text(result, err))
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNarrow() {
	var c *client.Client // from client.New

	d, err := c.Delegate(context.Background(), client.Grant{Agent: "worker", Permissions: []authz.Permission{"notion:*"}, TokenOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	token, err := client.Narrow(d.Token, client.Caveats{Permissions: []authz.Permission{"notion:pages:read"}, ExpiresAt: time.Now().Add(time.Minute)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("The worker's Config.DelegationToken:", token)
}
