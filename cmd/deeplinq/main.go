// Command deeplinq manages agents, grants, servers, approvals and the audit trail from a terminal,
// calls tools as an agent, and bridges stdio MCP clients to the gateway. See docs/cli.md.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"
)

const description = `Give AI agents narrow, audited access to tools.

With a server running, start with:

  deeplinq login
  deeplinq agent create demo --grant mcp/everything/echo --auto
  deeplinq call mcp/everything/echo '{"message": "hello"}'
  deeplinq audit tail

Exit codes: 0 done, 1 failed, 2 usage, 3 call refused, 4 held for approval, 5 tool error, 6 server out of reach, 7 not signed in.`

type commands struct {
	Version kong.VersionFlag `help:"Print the version."`

	Login  loginCommand  `cmd:"" group:"Account" help:"Sign in, and make that server the default."`
	Logout logoutCommand `cmd:"" group:"Account" help:"End your session and forget its token."`
	Whoami whoamiCommand `cmd:"" group:"Account" help:"Show who is signed in, and where."`

	Agent      agentCommands      `cmd:"" aliases:"agents" group:"Agents and their access" help:"Create, list and deactivate agents."`
	Grant      grantCommands      `cmd:"" aliases:"grants" group:"Agents and their access" help:"Give an agent tools until you take them back."`
	Delegate   delegateCommand    `cmd:"" group:"Agents and their access" help:"Give an agent permissions for a time, with limits."`
	Delegation delegationCommands `cmd:"" aliases:"delegations" group:"Agents and their access" help:"List and revoke delegations."`
	Approval   approvalCommands   `cmd:"" aliases:"approvals" group:"Agents and their access" help:"List and decide held calls."`

	Service serviceCommands `cmd:"" aliases:"services" group:"Tools" help:"Connect built-in services with a token."`
	Server  serverCommands  `cmd:"" aliases:"servers" group:"Tools" help:"Add, list, sync and attach MCP servers."`
	Secret  secretCommands  `cmd:"" aliases:"secrets" group:"Tools" help:"Manage the HTTP proxy's secrets (admin)."`

	Tools   toolsCommand   `cmd:"" group:"As an agent" help:"List the tools that the agent can call."`
	Call    callCommand    `cmd:"" group:"As an agent" help:"Call a tool."`
	Explain explainCommand `cmd:"" group:"As an agent" help:"Say why a call would be allowed or refused, or why an audited one was."`
	MCP     mcpCommand     `cmd:"" name:"mcp" group:"As an agent" help:"Bridge an MCP client on stdio to the gateway."`

	Audit auditCommands `cmd:"" group:"Audit trail" help:"Tail and export the audit trail."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(report(run(ctx, os.Args[1:])))
}

func run(ctx context.Context, args []string) error {
	var cli struct {
		app
		commands
	}
	version := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	parser, err := kong.New(&cli, kong.Name("deeplinq"), kong.Description(description),
		kong.Vars{"version": version, "server": defaultServer, "admin": defaultAdmin},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}))
	if err != nil {
		return err
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		return usagef("%v (add --help for the usage)", err)
	}
	if err := cli.locate(); err != nil {
		return err
	}
	cli.ctx = ctx
	if err = command.Run(&cli.app); ctx.Err() != nil && err != nil {
		return &failure{code: exitInterrupted}
	}
	return errors.Join(err, cli.writeErr)
}
