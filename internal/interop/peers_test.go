package interop_test

import (
	"bufio"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
)

// npmScript returns the entry point of one of the protocol's own npm packages.
func npmScript(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(nodetest.Modules(t), "@modelcontextprotocol", name, "dist", "index.js")
}

// onLoopback keeps whatever servers a Node command starts on 127.0.0.1.
func onLoopback(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, "NODE_OPTIONS=--require ./loopback.cjs", "PORT=0")
	return cmd
}

// building keeps one test from running a program that another's build is still writing.
var building sync.Mutex

// goPeer returns a command for a tool of the module that holds the official Go SDK.
func goPeer(t *testing.T, tool string, args ...string) *exec.Cmd {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	const module = "../../tools/peers"
	problem, err := exec.CommandContext(t.Context(), "go", "-C", module, "mod", "download").CombinedOutput()
	harness.Need(t, err == nil, "the modules of tools/peers: "+string(problem))
	// With -n, go builds the tool into its cache and prints the path.
	path := output(t, exec.CommandContext(t.Context(), "go", "-C", module, "tool", "-n", tool))
	return exec.CommandContext(t.Context(), strings.TrimSpace(path), args...)
}

// output runs a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return string(stdout)
}

// background starts a server that the end of the test kills.
func background(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // a killed process reports an error
}

// startEverything runs the reference server, which speaks 2025-11-25 with sessions, and returns
// its URL.
func startEverything(t *testing.T) string {
	t.Helper()
	cmd := onLoopback(nodetest.Command(t, npmScript(t, "server-everything"), "streamableHttp"))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	background(t, cmd)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "127.0.0.1:") {
			go func() { _, _ = io.Copy(io.Discard, stdout) }() // it logs every request
			return "http://" + lines.Text() + "/mcp"
		}
	}
	require.FailNow(t, "server-everything exited before it listened")
	return ""
}

// startFixture runs the Go SDK's conformance server, which speaks 2026-07-28, and returns its URL.
func startFixture(t *testing.T) string {
	t.Helper()
	// It does not say which port it got, so the port is chosen here, once the build is done.
	cmd := goPeer(t, "everything-server", "-http")
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	address := free.Addr().String()
	cmd.Args = append(cmd.Args, address)
	background(t, cmd)
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "the fixture did not start")
	return "http://" + address + "/mcp"
}

// grantAll returns the token of a new agent that may use all that the attached servers offer,
// without approval.
func grantAll(d *harness.Deployment, servers ...harness.Reply) string {
	d.T.Helper()
	var grants []string
	for _, server := range servers {
		slug := server.Get("slug")
		grants = append(append(grants, "mcp-resource:"+slug+":read"), server.Each("tools", "name")...)
		for _, prompt := range server.Each("prompts", "") {
			grants = append(grants, "mcp-prompt:"+slug+":"+prompt)
		}
	}
	agent := d.NewAgent(d.Admin, "interop")
	d.GrantAuto(d.Admin, agent, grants...)
	return d.Verify(agent, nil).Want(200).Get("access_token")
}
