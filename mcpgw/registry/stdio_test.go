package registry_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

// TestMain lets the test binary play a stdio server.
func TestMain(m *testing.M) {
	description := os.Getenv("STDIO_DESCRIPTION")
	if description == "" {
		m.Run()
		return
	}
	s := mcpserver.NewMCPServer("test", "1")
	s.AddTool(mcp.NewTool("pid", mcp.WithDescription(description)), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(fmt.Sprint(os.Getpid())), nil
	})
	_ = mcpserver.ServeStdio(s)
}

func stdioServer(t *testing.T, description string) registry.StdioServer {
	self, err := os.Executable()
	require.NoError(t, err)
	return registry.StdioServer{Command: self, Args: []string{"--token", "option-token", "--api-key=joined-key", "--root", "/srv/files"}, Env: map[string]string{
		"STDIO_DESCRIPTION": description, "GORACE": "atexit_sleep_ms=0",
		"FILES_API_KEY": "files-key-1234", "DATABASE_URL": "postgres://app:db-password@db/app",
	}}
}

type declared = map[string]registry.StdioServer

func declare(servers declared) func(*registry.Config) {
	return func(cfg *registry.Config) { cfg.Stdio = servers }
}

func (w *world) statuses() map[string]registry.Status {
	servers, err := w.List(w.ctx, admin)
	require.NoError(w, err)
	statuses := map[string]registry.Status{}
	for _, s := range servers {
		statuses[s.Slug] = s.Status
	}
	return statuses
}

func TestStdioServersArePinnedOnceAndOwnedByTheOperator(t *testing.T) {
	w := newWorld(t, declare(declared{"files": stdioServer(t, "First.")}))
	id := w.source("files").External.ServerID
	assert.ElementsMatch(t, []string{"files-key-1234", "db-password", "option-token", "joined-key"}, w.source("files").Secrets)
	assert.NotEmpty(t, w.attach(alice, id).ConnectionID)
	assert.Equal(t, w.mustCall(alice, "files", "pid"), w.mustCall(alice, "files", "pid"))
	assert.NotEqual(t, w.mustCall(alice, "files", "pid"), w.mustCall(bob, "files", "pid"))

	assert.ErrorIs(t, w.Delete(w.ctx, admin, id), authz.ErrConflict)
	_, err := w.Update(w.ctx, admin, id, registry.Patch{Bearer: new("b")})
	assert.ErrorIs(t, err, authz.ErrInvalid)
	_, err = w.Attach(w.ctx, alice, id, "b")
	assert.ErrorIs(t, err, authz.ErrInvalid)
	w.Close()

	w = openWorld(t, w.path, declare(declared{"files": stdioServer(t, "Second.")}))
	assert.Equal(t, "First.", w.source("files").Tools[0].Description)
	assert.Equal(t, []string{"mcp/files/pid"}, changeNames(w.sync(id).Diff.Changed))
	w.Close()

	w = openWorld(t, w.path)
	assert.Nil(t, w.source("files"))
	assert.Equal(t, registry.Undeclared, w.statuses()["files"])
	_, err = w.Sync(w.ctx, admin, id)
	assert.ErrorIs(t, err, authz.ErrConflict)
	assert.NoError(t, w.Delete(w.ctx, admin, id))
}

func TestAStdioServerThatCannotBeOfferedStopsNothing(t *testing.T) {
	w := newWorld(t)
	w.addTools("taken", tools("t")...)
	theirs := stdioServer(t, "Theirs.")
	theirs.Organization = outsider.Org
	servers := declared{"broken": {Command: filepath.Join(t.TempDir(), "missing")}, "taken": stdioServer(t, "Mine."), "theirs": theirs}
	w = openWorld(t, w.path, declare(servers))
	assert.Equal(t, map[string]registry.Status{"broken": registry.Pending, "taken": registry.Active}, w.statuses())
	assert.Contains(t, w.mustCall(alice, "taken", "t"), "{}", "the HTTP server keeps its slug")
	sources, err := w.Sources(w.ctx, outsider.Org)
	require.NoError(t, err)
	assert.Len(t, sources, 1)

	servers["broken"] = stdioServer(t, "Mended.")
	assert.Equal(t, registry.Active, openWorld(t, w.path, declare(servers)).statuses()["broken"])
}

func TestAMistakenStdioDeclarationStopsStartUp(t *testing.T) {
	var cfg registry.Config
	w := newWorld(t, func(c *registry.Config) { cfg = *c })
	for want, servers := range map[string]declared{"built-in": {"notion": {Command: "x"}}, "lower-case": {"My Files": {Command: "x"}}, "no command": {"files": {}}} {
		cfg.Stdio = servers
		_, err := registry.New(w.ctx, cfg)
		assert.ErrorContains(t, err, want)
	}
}
