package interop_test

import (
	"bufio"
	"io"
	"net"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

// inBrowser returns a command for a script that drives Chromium as the user.
func inBrowser(t *testing.T, email, script string, args ...string) *exec.Cmd {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	harness.Need(t, err == nil, "chromium on PATH")
	cmd := nodetest.Command(t, script, args...)
	cmd.Env = append(cmd.Env, "CHROMIUM="+chromium, "EMAIL="+email, "PASSWORD="+harness.Password)
	return cmd
}

func TestSignInFromTheBareURL(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"1.x", "2.x"} {
		t.Run(client, func(t *testing.T) {
			crm := mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{
				{JSON: `{"name":"find","description":"Find a customer by name.","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`, Handler: mcpmock.Echo},
				{JSON: `{"name":"refund","description":"Refund an order. <script>document.write(1)</script>","inputSchema":{"type":"object"}}`, Handler: mcpmock.Echo},
				mcpmock.Named("erase", mcpmock.Echo),
			}})
			upstream := httptest.NewServer(crm)
			t.Cleanup(upstream.Close)
			d := harness.Start(t, deeplinq.Config{Services: &deeplinq.Services{}})
			d.AddServer("crm", upstream.URL, nil)
			d.NewUser("ann@example.com", "member")

			output(t, inBrowser(t, "ann@example.com", "signin.mjs", client, d.Gateway+"/mcp", d.API+"/mcp"))
			assert.Len(t, crm.Calls("tools/call"), 4, "two finds and two refunds, and neither the held call nor the one after the revocation")
		})
	}
}

func TestConformanceOfTheAuthorizationServer(t *testing.T) {
	t.Parallel()
	suite, person := npmScript(t, "conformance"), inBrowser(t, harness.AdminEmail, "consent.mjs")
	harness.Need(t, exec.Command("node", "-e", "require('fs').globSync.name").Run() == nil, "a newer Node on PATH, such as 24")
	d := harness.Start(t, deeplinq.Config{})
	client := d.Do("POST", oauth.RegisterPath, "", `{"redirect_uris":["http://127.0.0.1/callback"]}`).Want(201).Get("client_id")
	// The suite puts the port that it was given in its redirect URI, so that cannot be 0.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)

	cmd := nodetest.Command(t, suite, "authorization", "--url", d.API, "--client-id", client, "--resource", d.Gateway+"/mcp", "--port", port)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	var printed strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(stdout, &printed)); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), d.API+oauth.AuthorizePath) {
			person.Args = append(person.Args, lines.Text())
			output(t, person)
		}
	}
	require.NoError(t, cmd.Wait(), "%s", &printed)
	// A skipped or warned check is not counted as passed.
	assert.Contains(t, printed.String(), "authorization-server-metadata-endpoint: 2 passed, 0 failed")
	assert.Contains(t, printed.String(), "authorization-code-grant: 1 passed, 0 failed")
}
