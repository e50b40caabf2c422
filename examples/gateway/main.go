// Gateway serves a gateway with its own Policy, ToolBackend and Vault on loopback, and calls it as
// a remote agent does, with package client.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/mcpgw"
)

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
	dl, err := deeplinq.Open(ctx, deeplinq.Config{
		Dir: dir, Backends: []mcpgw.ToolBackend{deployer{}}, Policy: freeze{"production"}, Vault: new(memoryVault),
	})
	if err != nil {
		return err
	}
	defer dl.Close()
	control, gateway := httptest.NewServer(dl.API()), httptest.NewServer(dl.GatewayAPI())
	defer control.Close()
	defer gateway.Close()

	// The agent keeps its key. Sarah registers the public half, and delegates.
	key, err := client.LoadOrCreateKey(filepath.Join(dir, "agent.key"))
	if err != nil {
		return err
	}
	sarah := deeplinq.User("sarah")
	if _, err := dl.Grants().CreateAgent(ctx, sarah, delegation.NewAgent{ID: "releaser", Name: "Releaser", PublicKey: key.Public()}); err != nil {
		return err
	}
	if _, err := dl.Grants().Delegate(ctx, sarah, delegation.Request{Agent: "releaser", Permissions: []deeplinq.Permission{"ops:*"}}); err != nil {
		return err
	}

	agent, err := client.New(client.Config{URL: control.URL, GatewayURL: gateway.URL, Agent: "releaser", Key: key})
	if err != nil {
		return err
	}
	for _, environment := range []string{"staging", "production"} {
		fmt.Println(client.Text(agent.Call(ctx, "ops.deploy", deployment{environment})))
	}
	return nil
}
