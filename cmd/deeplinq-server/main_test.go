package main_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/serverproc"
)

type J = harness.J

// stdioGreeting, if it is set, makes the test binary a stdio MCP server.
const stdioGreeting = "TEST_STDIO_GREETING"

var binary string

func TestMain(m *testing.M) {
	work := func() error { return buildAndRun(m) }
	if os.Getenv(stdioGreeting) != "" {
		work = serveStdio
	}
	if err := work(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "deeplinq-server")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if binary, err = serverproc.Build(dir); err == nil {
		m.Run() // its result becomes the exit status when TestMain returns
	}
	return err
}

func serveStdio() error {
	s := mcpserver.NewMCPServer("greeter", "1")
	s.AddTool(mcp.NewTool("greet"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_, inherited := os.LookupEnv("DEEPLINQ_API_TOKEN")
		_, err := os.Stat("marker")
		return mcp.NewToolResultText(fmt.Sprintf("%s %s, in cwd: %t, inherited: %t", os.Getenv(stdioGreeting), os.Args[1], err == nil, inherited)), nil
	})
	return mcpserver.ServeStdio(s)
}

// start runs the server in dir with only the given settings.
func start(t *testing.T, dir string, env []string, args ...string) (*harness.Client, *serverproc.Process) {
	t.Helper()
	p, err := serverproc.Start(binary, dir, env, args...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Stop(os.Kill) }) // a killed process reports an error
	return &harness.Client{T: t, API: p.API, Gateway: p.Gateway}, p
}

// refusal returns the output of a server that must not start.
func refusal(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	p, err := serverproc.Start(binary, dir, env, args...)
	if err == nil {
		_ = p.Stop(os.Kill) // the test fails below
	}
	require.ErrorAs(t, err, new(*exec.ExitError), "with %q and %q", env, args)
	require.NotContains(t, err.Error(), "goroutine")
	return err.Error()
}

// stop ends the server as a service manager would, and requires a clean exit.
func stop(t *testing.T, p *serverproc.Process) {
	t.Helper()
	needSignals(t)
	require.NoError(t, p.Stop(syscall.SIGTERM), p.Output())
}

func needSignals(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
}

func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "no %s in %s", pattern, text)
	return match[1]
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// stored returns the contents of every file in the default data directory.
func stored(t *testing.T, dir string) (all string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "deeplinq-data", "*"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		all += string(data)
	}
	return all
}

func login(c *harness.Client, email, password string) harness.Reply {
	return c.Do("POST", "/api/v1/auth/login", "", J{"email": email, "password": password})
}
