// Planner hands parts of its authority to sub-agents, which share its budget and end with it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/deeplinq/deeplinq"
)

type page struct {
	Path string `json:"path"`
}

func read(_ context.Context, p page) (string, error)  { return "read " + p.Path, nil }
func write(_ context.Context, p page) (string, error) { return "wrote " + p.Path, nil }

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
	dl, err := deeplinq.Open(ctx, deeplinq.Config{Dir: dir, Tools: []deeplinq.FuncTool{
		deeplinq.Func("wiki.read", "Read a page", read).ReadOnly(),
		deeplinq.Func("wiki.write", "Write a page", write),
	}})
	if err != nil {
		return err
	}
	defer dl.Close()

	token, err := dl.Delegate(ctx, deeplinq.Grant{
		User: "sarah", Agent: "planner", Permissions: []deeplinq.Permission{"wiki:*"},
		Constraints: deeplinq.Constraints{MaxUsage: 3},
	})
	if err != nil {
		return err
	}
	planner := deeplinq.WithToken(ctx, token)
	researcher, err := dl.Narrow(planner, deeplinq.Grant{Agent: "researcher", Permissions: []deeplinq.Permission{"wiki.read"}})
	if err != nil {
		return err
	}
	writer, err := dl.Narrow(planner, deeplinq.Grant{
		Agent: "writer", Permissions: []deeplinq.Permission{"wiki.write"},
		Constraints: deeplinq.Constraints{Arguments: deeplinq.Schemas{
			"wiki.write": []byte(`{"properties": {"path": {"pattern": "^drafts/[a-z]+$"}}}`),
		}},
	})
	if err != nil {
		return err
	}

	// A sub-agent needs only its context.
	call := func(ctx context.Context, tool, path string) {
		result, err := dl.Call(ctx, deeplinq.Token(ctx), tool, page{path})
		if refusal, ok := errors.AsType[*deeplinq.Refusal](err); ok {
			fmt.Printf("%s %s: %s at hop %d (%s)\n", tool, path, refusal.Reason, refusal.Hop, refusal.Agent)
			return
		}
		fmt.Println(deeplinq.Text(result, err))
	}
	call(researcher, "wiki.read", "roadmap")
	call(researcher, "wiki.write", "roadmap")
	call(writer, "wiki.write", "roadmap")
	call(writer, "wiki.write", "drafts/summary")
	call(researcher, "wiki.read", "budget")
	call(researcher, "wiki.read", "history")

	if err := dl.Revoke(ctx, token); err != nil {
		return err
	}
	call(writer, "wiki.write", "drafts/notes")
	return nil
}
