package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/deeplinq/deeplinq/authz"
)

// A StdioServer is an MCP server that runs as a child process, one for each user who calls it.
type StdioServer struct {
	// Command is looked up in PATH. No shell is involved.
	Command string   `json:"command"`
	Args    []string `json:"args,omitempty"`
	// Env is added to PATH and HOME, which are all that the process inherits.
	Env map[string]string `json:"env,omitempty"`
	Dir string            `json:"cwd,omitempty"`
	// Organization is the one to which the server is offered. The default is "default".
	Organization string `json:"organization,omitempty"`
}

// declareStdio checks the operator's servers, then pins the new ones side by side.
func (r *Registry) declareStdio(ctx context.Context, declared map[string]StdioServer) error {
	r.stdio = make(map[string]StdioServer, len(declared))
	for slug, server := range declared {
		err := r.checkSlug(slug)
		if server.Command == "" {
			err = errors.New("it has no command; register an HTTP server through the API")
		}
		if err != nil {
			return fmt.Errorf("the stdio server %q: %w", slug, err)
		}
		server.Organization = cmp.Or(server.Organization, authz.DefaultOrg)
		r.stdio[slug] = server
	}
	var pinning sync.WaitGroup
	for slug, server := range r.stdio {
		pinning.Go(func() {
			if err := r.pinStdio(ctx, authz.Actor{Org: server.Organization, Role: authz.Operator}, slug); err != nil {
				r.db.Logger().Error("a stdio server is not offered", "mcp_server", slug, "error", err)
			}
		})
	}
	pinning.Wait()
	return ctx.Err()
}

func (r *Registry) pinStdio(ctx context.Context, operator authz.Actor, slug string) error {
	rec := r.newRecord(operator.Org, slug, Pending)
	rec.Stdio = true
	// A conflict is the usual case: an earlier start, or another replica, has made the record.
	refusal := r.create(ctx, operator, rec, &snapshot{ServerID: rec.ID}, &Diff{})
	known, err := r.loadRoster(ctx, operator.Org)
	if err != nil {
		return err
	}
	rec, err = r.find(ctx, operator.Org, known.BySlug[slug])
	switch {
	case err != nil || !rec.Stdio:
		return cmp.Or(refusal, err)
	case rec.Status == Pending:
		_, err = r.Sync(ctx, operator, rec.ID)
	}
	return err
}
