package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
	"github.com/deeplinq/deeplinq/internal/serverproc"
)

// TestQuickStart runs the commands in the manual. Only the ports differ, and npx finds the server
// among the installed packages.
func TestQuickStart(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "npx")
	project, bin := filepath.Dir(nodetest.Modules(t)), t.TempDir()
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	manual, err := os.ReadFile(filepath.Join(root, "docs", "cli.md"))
	require.NoError(t, err)
	var steps [][]string
	script := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(manual)[1]
	for line := range strings.Lines(string(script)) {
		line, _, _ = strings.Cut(line, "#")
		words, quoted, _ := strings.Cut(line, "'")
		steps = append(steps, append(strings.Fields(words), strings.FieldsFunc(strings.TrimSpace(quoted), func(r rune) bool { return r == '\'' })...))
	}
	require.Len(t, steps, 6)

	install := exec.CommandContext(t.Context(), steps[0][0], steps[0][1:]...)
	install.Dir, install.Env = root, append(os.Environ(), "GOBIN="+bin)
	out, err := install.CombinedOutput()
	require.NoError(t, err, "%s", out)
	program := func(step []string) string {
		if runtime.GOOS == "windows" {
			return filepath.Join(bin, step[0]+".exe")
		}
		return filepath.Join(bin, step[0])
	}
	server, err := serverproc.Start(program(steps[1]), project, []string{"DEEPLINQ_DATA=" + t.TempDir()}, steps[1][1], filepath.Join(root, steps[1][2]))
	require.NoError(t, err)
	defer func() { assert.NoError(t, server.Stop(os.Interrupt)) }()

	u := newTerminal(t, server.API).piping(regexp.MustCompile(`Password +(\S+)`).FindStringSubmatch(server.Output())[1] + "\n")
	var outputs []string
	for _, step := range steps[2:] {
		u.program = program(step)
		outputs = append(outputs, u.ok(step[1:]...))
	}
	assert.Equal(t, "Echo: hello\n", outputs[2])
	assert.Regexp(t, `mcp_tool_call +demo +admin@deeplinq.local +mcp/everything/echo {"message":"hello"}\n$`, outputs[3])
}

func TestLinksNoServer(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "deeplinq/client\n")
	assert.NotRegexp(t, `modernc|huma|deeplinq/deeplinq(\n|/(store|mcpgw|delegation|vault|audit|internal/api))`, string(deps))
}
