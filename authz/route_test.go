package authz_test

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
)

const proxyOrigin = "https://api.example.com"

func proxyRule(effect authz.Effect, resource, action string) authz.Rule {
	return authz.Rule{Name: string(effect) + " " + resource, Effect: effect, Resources: []string{resource}, Actions: []string{action}}
}

// routed returns an agent that may reach /v1, with further rules.
func routed(t testing.TB, rules ...authz.Rule) *authz.Authority {
	compiled, err := authz.CompileRules("agent", append(rules, proxyRule(authz.Allow, proxyOrigin+"/v1", "*")))
	require.NoError(t, err)
	return &authz.Authority{Rules: []*authz.Rules{compiled}}
}

func TestADenyOnTheProxysPermissionWins(t *testing.T) {
	to, err := authz.ParseLocation(proxyOrigin + "/v1/items")
	require.NoError(t, err)
	for _, c := range []struct {
		rule    authz.Rule
		allowed bool
	}{
		{proxyRule(authz.Deny, "*", "*"), false},
		{proxyRule(authz.Deny, "*", "delete"), false},
		{proxyRule(authz.Deny, "proxy", "*"), false},
		{proxyRule(authz.Deny, "proxy:http", "delete"), false},
		{proxyRule(authz.Deny, "proxy:http", "post"), true},
		{proxyRule(authz.Deny, "notion", "*"), true},
		{proxyRule(authz.Allow, "notion", "*"), true},
	} {
		d, _ := routed(t, c.rule).Route("DELETE", to, "")
		assert.Equal(t, c.allowed, d.Allowed, "%+v", c.rule)
	}
}

func FuzzParseLocation(f *testing.F) {
	for _, seed := range []string{
		"HTTPS://API.example.com.:443//v1/a%2Fb/", "http://[::ffff:10.0.0.1]:080/a b", "https://example.com../", `http://h/a\b%5C/é`,
		"https://u@h/", "https://h/%252e%252e", "https://h:65536", "http://[fe80::1%25eth0]/", "https://h/100%25",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		l, err := authz.ParseLocation(raw)
		if err != nil || len(l.String()) > 8<<10 { // escaping can take it past the limit
			return
		}
		// What is sent must be what was matched.
		again, err := authz.ParseLocation(l.String())
		require.NoError(t, err)
		require.Equal(t, l, again)
		require.True(t, l.Contains(again))
		sent, err := url.Parse(l.String())
		require.NoError(t, err)
		require.Equal(t, l.String(), sent.Scheme+"://"+sent.Host+sent.RequestURI())
	})
}

// FuzzProxyRules checks that no server reads an allowed path as one that is denied or not granted.
func FuzzProxyRules(f *testing.F) {
	for _, seed := range []string{
		"v1/items", "v1/admin/keys", "v1/ADMIN//keys/1", "v1/admin;a/keys", "v1/admin;a%2Fb/keys", "v1/;a%2Fb/admin/keys", "v1/admin/keys%3Fa",
		"v1/admin/keys%23", "v1/admin/key%C5%BF", "v1/admin%255Ckeys", "v1/..%3F", "v1/a/..;/../v2", "v1/admin/keysets", "v10",
	} {
		f.Add(seed)
	}
	agent := routed(f, proxyRule(authz.Deny, proxyOrigin+"/v1/admin/keys", "*"))
	parameters, query := regexp.MustCompile(`;[^/]*`), regexp.MustCompile(`[?#].*`)
	unescape := func(p string) string {
		if decoded, err := url.PathUnescape(p); err == nil {
			return decoded
		}
		return p
	}
	// A server takes any of these steps, in this order.
	steps := []func(string) string{
		func(p string) string { return parameters.ReplaceAllString(p, "") },
		unescape,
		func(p string) string { return query.ReplaceAllString(p, "") },
		unescape,
		func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
		func(p string) string { return parameters.ReplaceAllString(p, "") },
	}
	f.Fuzz(func(t *testing.T, typed string) {
		to, err := authz.ParseLocation(proxyOrigin + "/" + typed)
		if err != nil {
			return
		}
		if d, _ := agent.Route("GET", to, ""); !d.Allowed {
			return
		}
		for taken := range 1 << len(steps) {
			read := strings.TrimPrefix(to.String(), proxyOrigin)
			for i, step := range steps {
				if taken>>i&1 == 1 {
					read = step(read)
				}
			}
			first, rest, _ := strings.Cut(path.Clean(read)[1:]+"/", "/")
			require.Equal(t, "v1", unescape(first), read)
			require.False(t, strings.HasPrefix(strings.ToUpper(rest), "ADMIN/KEYS/"), read)
		}
	})
}
