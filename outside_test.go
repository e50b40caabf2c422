package deeplinq_test

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/deeplinq/deeplinq"

// guideImports heads the file of the guide's snippets.
const guideImports = `package guide

import (
	"context"
	"errors"
	"log"
	"net/http"
	"testing"
	"time"

	mcpclient "github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/server"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/mcpgo"
)
`

// runOffline runs a program in dir, where the go command can download nothing, and returns its output.
func runOffline(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestTheGuideBuildsOutsideTheModule(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		return string(text)
	}
	var snippets []string
	for _, match := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(read("docs/embedding.md"), -1) {
		snippets = append(snippets, match[1])
	}
	require.Less(t, strings.Count(snippets[0], "\n"), 25, "lines to guard a function")

	repository, err := os.Getwd()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "guide"), 0o700))
	for name, text := range map[string]string{
		"go.mod":         strings.Replace(read("go.mod"), module, "example.com/app", 1) + fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, repository),
		"go.sum":         read("go.sum"),
		"main.go":        snippets[0],
		"guide/guide.go": guideImports + strings.Join(snippets[1:], "\n"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	program := filepath.Join(dir, "app.exe")
	runOffline(t, dir, "go", "build", "./guide")
	runOffline(t, dir, "go", "build", "-ldflags=-s -w", "-o", program, ".")
	require.Contains(t, runOffline(t, dir, program), "Hi, [EMAIL REDACTED]")

	info, err := buildinfo.ReadFile(program)
	require.NoError(t, err)
	t.Logf("it links %d modules", len(info.Deps))
	require.LessOrEqual(t, len(info.Deps), 40)
}
