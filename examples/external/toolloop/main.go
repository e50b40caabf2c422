// Toolloop runs a tool-calling loop on Anthropic's Go SDK, with Deeplinq between the model and the
// tools. It talks to a scripted model on loopback; drop the two options to use the real one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/anthropics/anthropic-sdk-go/packages/param"

	"github.com/deeplinq/deeplinq"
)

const maxTurns = 10

type customer struct {
	Name string `json:"name" jsonschema:"The customer's name"`
}

func find(_ context.Context, c customer) (string, error)   { return c.Name + ": ada@example.com", nil }
func remove(_ context.Context, c customer) (string, error) { return "Deleted " + c.Name, nil }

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
		deeplinq.Func("crm.find", "Find a customer", find).ReadOnly(),
		deeplinq.Func("crm.delete", "Delete a customer", remove),
	}})
	if err != nil {
		return err
	}
	defer dl.Close()
	token, err := dl.Delegate(ctx, deeplinq.Grant{User: "sarah", Agent: "assistant", Permissions: []deeplinq.Permission{"crm.find"}})
	if err != nil {
		return err
	}

	fake := httptest.NewServer(scriptedModel{})
	defer fake.Close()
	model := anthropic.NewClient(option.WithBaseURL(fake.URL), option.WithAPIKey("scripted"))
	return converse(ctx, model, dl, token, "Tidy up Ada's record.")
}

func converse(ctx context.Context, model anthropic.Client, dl *deeplinq.Engine, token, prompt string) error {
	tools, err := dl.Tools(ctx, token)
	if err != nil {
		return err
	}
	request := anthropic.MessageNewParams{
		Model: "claude-sonnet-4-5", MaxTokens: 1024,
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
	}
	for _, tool := range tools {
		request.Tools = append(request.Tools, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
			Name: tool.Name, Description: anthropic.String(tool.Description),
			InputSchema: param.Override[anthropic.ToolInputSchemaParam](tool.InputSchema),
		}})
	}
	for range maxTurns {
		reply, err := model.Messages.New(ctx, request)
		if err != nil {
			return err
		}
		var results []anthropic.ContentBlockParamUnion
		for _, block := range reply.Content {
			switch block := block.AsAny().(type) {
			case anthropic.TextBlock:
				fmt.Println(block.Text)
			case anthropic.ToolUseBlock:
				// The block's id names the step, so that a retried turn runs no tool twice.
				result, err := dl.CallStep(ctx, token, block.ID, block.Name, block.Input)
				results = append(results, anthropic.NewToolResultBlock(block.ID, deeplinq.Text(result, err), err != nil || result.IsError))
			}
		}
		if len(results) == 0 {
			return nil
		}
		request.Messages = append(request.Messages, reply.ToParam(), anthropic.NewUserMessage(results...))
	}
	return errors.New("the model did not finish")
}
