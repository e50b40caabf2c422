package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

// asProgram makes the test binary the CLI, so that tests drive a real process, under -race too.
const asProgram = "RUN_AS_DEEPLINQ"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// A terminal is one person's shell.
type terminal struct {
	t       *testing.T
	program string
	home    string
	env     []string
	stdin   string
}

func newTerminal(t *testing.T, url string) terminal {
	home := t.TempDir()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DEEPLINQ_") })
	return terminal{t: t, program: os.Args[0], home: home, env: append(env, asProgram+"=1", "GORACE=atexit_sleep_ms=0", "DEEPLINQ_HOME="+home, "DEEPLINQ_URL="+url)}
}

func (u terminal) with(variables ...string) terminal {
	u.env = slices.Concat(u.env, variables)
	return u
}

func (u terminal) piping(stdin string) terminal {
	u.stdin = stdin
	return u
}

func (u terminal) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), u.program, args...)
	cmd.Env = u.env
	return cmd
}

// exits runs a command that must end with the code, and returns its output and its notes.
func (u terminal) exits(code int, args ...string) (stdout, stderr string) {
	u.t.Helper()
	var out, notes strings.Builder
	cmd := u.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(u.stdin), &out, &notes
	err := cmd.Run()
	require.Equal(u.t, code, cmd.ProcessState.ExitCode(), "%v: %v\n%s%s", args, err, &out, &notes)
	return out.String(), notes.String()
}

func (u terminal) ok(args ...string) string {
	u.t.Helper()
	out, _ := u.exits(0, args...)
	return out
}

func (u terminal) fails(code int, args ...string) string {
	u.t.Helper()
	out, notes := u.exits(code, args...)
	return out + notes
}

// get returns the value at a path in a command's JSON.
func (u terminal) get(path string, args ...string) string {
	u.t.Helper()
	return harness.Reply{Body: []byte(u.ok(append(args, "--json")...))}.Get(path)
}

// start leaves a command running, and returns its input and a function that reads its next line.
func (u terminal) start(args ...string) (*exec.Cmd, io.WriteCloser, func() string) {
	cmd := u.command(args...)
	in, err := cmd.StdinPipe()
	require.NoError(u.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(u.t, err)
	cmd.Stderr = os.Stderr
	require.NoError(u.t, cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	lines := bufio.NewReader(out)
	return cmd, in, func() string {
		line, _ := lines.ReadString('\n') // which is empty at the end
		return strings.TrimSuffix(line, "\n")
	}
}

// A world is a deployment with a signed-in admin, and an upstream that is registered as "up".
type world struct {
	*harness.Deployment
	terminal
}

func newWorld(t *testing.T, tools ...mcpmock.Tool) world {
	t.Parallel()
	notion := httptest.NewServer(http.NotFoundHandler()) // no call is to get that far
	t.Cleanup(notion.Close)
	d := harness.Start(t, deeplinq.Config{Services: &deeplinq.Services{URLs: map[string]string{"notion": notion.URL}}})
	w := world{d, newTerminal(t, d.API)}
	w.piping(d.Admin).ok("login", "--token")
	upstream := httptest.NewServer(mcpmock.New(mcpmock.Config{Tools: append(tools,
		mcpmock.Named("echo", mcpmock.Echo),
		mcpmock.Named("fail", mcpmock.Result(`{"content":[{"type":"text","text":"out of stock"}],"isError":true}`)),
	)}))
	t.Cleanup(upstream.Close)
	w.ok("server", "add", "up", upstream.URL)
	return w
}

// A gate is a tool that reports progress, and then waits to be released or cancelled.
type gate struct{ entered, release, cancelled chan struct{} }

func newGate() gate {
	return gate{make(chan struct{}, 10), make(chan struct{}, 10), make(chan struct{}, 10)}
}

func (g gate) tool() mcpmock.Tool {
	return mcpmock.Named("wait", func(ctx context.Context, call *mcpmock.Call) (json.RawMessage, error) {
		call.Progress(1, 2, "halfway")
		g.entered <- struct{}{}
		select {
		case <-g.release:
			return mcpmock.Text("released"), nil
		case <-ctx.Done():
			g.cancelled <- struct{}{}
			return nil, errors.New("cancelled")
		}
	})
}
