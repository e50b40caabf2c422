// Command deeplinq-server runs the control plane and the MCP gateway in one process.
//
// It needs no arguments: it keeps its data and keys in ./deeplinq-data, and on the first start it
// makes an admin. See docs/server.md.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/deeplinq/deeplinq"
)

func main() {
	var cli struct {
		settings
		Version kong.VersionFlag `help:"Print the version." env:"-"`

		Serve         serveCommand  `cmd:"" default:"1" help:"Run the control plane and the gateway (the default)."`
		ResetPassword resetCommand  `cmd:"" help:"Give a user a new, generated password, and enable their account."`
		RotateKeys    rotateCommand `cmd:"" help:"Replace the generated master and gateway keys, and re-seal the data."`
	}
	// A compose file passes an unset variable as an empty one, and an empty address means every interface.
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "DEEPLINQ_") && strings.TrimSpace(value) == "" {
			_ = os.Unsetenv(name) // a name from the environment is valid
		}
	}
	command := kong.Parse(&cli, kong.Name("deeplinq-server"), kong.Description(description), kong.DefaultEnvars("DEEPLINQ"), kong.Vars{"version": deeplinq.Version})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	command.BindTo(ctx, (*context.Context)(nil))
	if err := command.Run(&cli.settings, slog.New(slog.NewTextHandler(os.Stderr, nil))); err != nil {
		fmt.Fprintln(os.Stderr, "deeplinq-server:", strings.TrimPrefix(err.Error(), "deeplinq: "))
		os.Exit(1)
	}
}
