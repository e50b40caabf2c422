package interop_test

import (
	"maps"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
)

// TestConformance pins the scores in docs/conformance.md. A gain fails it too, until both are updated.
func TestConformance(t *testing.T) {
	t.Parallel()
	suite := npmScript(t, "conformance")
	harness.Need(t, exec.Command("node", "-e", "require('fs').globSync.name").Run() == nil, "a newer Node on PATH, such as 24")
	d := harness.Start(t, deeplinq.Config{})
	// The suite calls fixed names, so the server is unprefixed.
	endpoint := withToken(t, d.Gateway, grantAll(d, d.AddServer("fixture", startFixture(t), harness.J{"unprefixed": true}))) + "/mcp"

	for _, want := range []struct {
		revision string
		passes   int
		misses   []string
	}{
		{"2026-07-28", 37, nil},
		{"2025-11-25", 22, []string{
			"logging-set-level", "tools-call-with-logging", "resources-subscribe", "resources-unsubscribe",
			"tools-call-sampling", "tools-call-elicitation", "elicitation-sep1034-defaults", "elicitation-sep1330-enums",
		}},
	} {
		t.Run(want.revision, func(t *testing.T) {
			printed, err := onLoopback(nodetest.Command(t, suite, "server", "--url", endpoint, "--requirements", want.revision)).CombinedOutput()
			passes, misses := score(string(printed))
			t.Logf("%d of %d scored scenarios pass", len(passes), len(passes)+len(misses))
			assert.Len(t, passes, want.passes)
			assert.ElementsMatch(t, want.misses, misses)
			assert.Equal(t, want.misses == nil, err == nil, "the suite's own verdict: %v", err)
			if t.Failed() {
				t.Logf("%s", printed)
			}
		})
	}

	// A client that subscribes regardless must be able to tell that it is not supported.
	reply := d.Do("POST", endpoint, "", `{"jsonrpc":"2.0","id":1,"method":"resources/subscribe","params":{"uri":"test://watched-resource"}}`)
	assert.Equal(t, "-32601", reply.Get("error.code"))
}

// withToken returns the URL of a proxy that adds the bearer token, which the suite cannot send, and
// changes nothing else.
func withToken(t *testing.T, gateway, token string) string {
	target, err := url.Parse(gateway)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Host = r.In.Host
		r.Out.Header.Set("Authorization", "Bearer "+token)
	}})
	t.Cleanup(proxy.Close)
	return proxy.URL
}

// verdict matches a scenario in the suite's summary, or, indented, in its list of unscored ones.
var verdict = regexp.MustCompile(`(?m)^( *)([✓✗]) ([\w-]+)`)

// score returns the scored scenarios that passed and those that did not.
func score(printed string) (passes, misses []string) {
	_, summary, _ := strings.Cut(printed, "=== SUMMARY ===")
	passed := map[string]bool{}
	for _, match := range verdict.FindAllStringSubmatch(summary, -1) {
		if passed[match[3]] = match[2] == "✓"; match[1] != "" {
			delete(passed, match[3])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(passed)) {
		if passed[name] {
			passes = append(passes, name)
		} else {
			misses = append(misses, name)
		}
	}
	return passes, misses
}
