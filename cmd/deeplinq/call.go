package main

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

// asAgent is the flags of the commands that act with an agent's key. They need no login.
type asAgent struct {
	Agent      string `short:"a" env:"DEEPLINQ_AGENT" placeholder:"ID" help:"The agent's id. It may be left out if this machine has the key of only one."`
	Key        string `env:"DEEPLINQ_KEY_FILE" placeholder:"FILE" help:"The file of its private key, if agent create did not make it."`
	Gateway    string `env:"DEEPLINQ_GATEWAY" placeholder:"URL" help:"The gateway. The default is the one that the control plane names."`
	Delegation string `placeholder:"ID" help:"Act under this delegation alone. The default is the newest one and the standing grant."`
	OnBehalfOf string `placeholder:"EMAIL" help:"The user to act for, if several have granted to the agent."`
}

func (c asAgent) connect(a *app) (agent *client.Client, err error) {
	if c.Agent = strings.TrimSpace(c.Agent); c.Agent == "" && c.Key != "" {
		return nil, usagef("--key needs --agent")
	} else if c.Agent == "" {
		if c.Agent, err = a.onlyAgent(); err != nil {
			return nil, err
		}
	}
	key, err := client.LoadKey(cmp.Or(c.Key, a.keyFile(c.Agent)))
	if errors.Is(err, fs.ErrNotExist) && c.Key == "" {
		return nil, usagef("There is no key here for the agent %s of %s: run deeplinq agent create, or give --key", c.Agent, a.URL)
	} else if err != nil {
		return nil, usagef("%v", err)
	}
	agent, err = client.Discover(a.ctx, client.Config{
		URL: a.URL, GatewayURL: c.Gateway, AllowHTTP: a.AllowHTTP, Agent: c.Agent, Key: key,
		Delegation: c.Delegation, DelegationToken: os.Getenv("DEEPLINQ_DELEGATION_TOKEN"), OnBehalfOf: c.OnBehalfOf,
	})
	if err == nil {
		_, err = agent.Token(a.ctx)
	}
	if errors.Is(err, authz.ErrForbidden) {
		return nil, &failure{exitSignedOut, err.Error()}
	}
	return agent, err
}

func (a *app) onlyAgent() (string, error) {
	files, err := os.ReadDir(a.serverDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var agents []string
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), ".key"); ok {
			agents = append(agents, name)
		}
	}
	switch len(agents) {
	case 0:
		return "", usagef("There is no key here for any agent of %s: run deeplinq agent create ID", a.URL)
	case 1:
		return url.QueryUnescape(agents[0])
	}
	return "", usagef("Choose with --agent among %s", some(agents))
}

type tool client.Tool

func (t tool) columns() []string {
	return []string{"TOOL", t.Name, "DESCRIPTION", brief(t.Description, 80)}
}

type toolsCommand struct{ asAgent }

func (c toolsCommand) Run(a *app) error {
	agent, err := c.connect(a)
	if err != nil {
		return err
	}
	offered, err := agent.Tools(a.ctx)
	if err != nil {
		return err
	}
	tools := make([]tool, len(offered))
	for i, t := range offered {
		tools[i] = tool(t)
	}
	return listOf(a, tools, "The agent has no tools. Give it some with: deeplinq grant add AGENT TOOL")
}

type callCommand struct {
	Tool      string `arg:"" help:"The tool, such as mcp/crm/search, crm__search or notion.search_pages."`
	Arguments string `arg:"" optional:"" help:"A JSON object, @FILE, or - for standard input."`
	Step      string `placeholder:"NAME" help:"Name the call, so that repeating it replays its result and does not run it again."`
	asAgent
}

func (c callCommand) Run(a *app) error {
	arguments, err := a.object("The arguments", cmp.Or(c.Arguments, "{}"))
	if err != nil {
		return err
	}
	agent, err := c.connect(a)
	if err != nil {
		return err
	}
	result, err := agent.CallStep(a.ctx, c.Step, strings.TrimSpace(c.Tool), arguments)
	if refusal, ok := errors.AsType[*authz.Refusal](err); ok && a.JSON {
		return cmp.Or(a.printJSON(refusal.Explain()), err)
	} else if err != nil {
		return err
	}
	if a.JSON {
		err = a.printJSON(result.JSON)
	} else {
		a.block(result.Text())
	}
	if result.IsError {
		return &failure{exitToolError, "The tool reported an error"}
	}
	return err
}
