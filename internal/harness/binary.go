package harness

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/serverproc"
)

// Run starts a binary from [serverproc.Build] in dir, with an admin, the operator's tokens and
// leave to reach Loopback. It is killed when the test ends. Running it again in dir is a restart.
func Run(t testing.TB, binary, dir string, args ...string) (*Client, *serverproc.Process) {
	t.Helper()
	p, err := serverproc.Start(binary, dir, []string{
		"DEEPLINQ_ADMIN_EMAIL=" + AdminEmail, "DEEPLINQ_ADMIN_PASSWORD=" + Password, "DEEPLINQ_ALLOW_EGRESS=" + Loopback,
		"DEEPLINQ_API_TOKEN=" + APIToken, "DEEPLINQ_INTERNAL_TOKEN=" + InternalToken,
	}, args...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Stop(os.Kill) }) // a killed process reports an error
	c := &Client{T: t, API: p.API, Gateway: p.Gateway}
	c.Admin = c.Login(AdminEmail)
	return c, p
}

// Need skips the test with a message unless something that it needs beside Go is present. In CI,
// which installs everything, it fails instead.
func Need(t testing.TB, present bool, what string) {
	t.Helper()
	switch {
	case present:
	case os.Getenv("CI") == "true":
		t.Fatalf("this test needs %s", what)
	default:
		t.Skipf("this test needs %s", what)
	}
}

// NeedProgram is Need for a program on PATH.
func NeedProgram(t testing.TB, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	Need(t, err == nil, name+" on PATH")
}
