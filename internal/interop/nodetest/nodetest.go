// Package nodetest runs Node scripts in tests, with the packages of internal/interop/package.json.
package nodetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/deeplinq/deeplinq/internal/harness"
)

// Modules returns the directory of the installed packages. Without it or Node, it skips the test,
// or in CI fails it.
func Modules(t testing.TB) string {
	t.Helper()
	harness.NeedProgram(t, "node")
	_, source, _, _ := runtime.Caller(0)
	modules := filepath.Join(filepath.Dir(source), "..", "node_modules")
	_, err := os.Stat(modules)
	harness.Need(t, err == nil, "the npm packages: run npm ci in internal/interop")
	return modules
}

// Command returns a command that runs the script file, and is killed when the test ends. A script
// anywhere can require the packages; only one under internal/interop can import them.
func Command(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	modules := Modules(t)
	cmd := exec.CommandContext(t.Context(), "node", append([]string{script}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+modules)
	return cmd
}
