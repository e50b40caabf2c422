package egress_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/egress"
)

func newGuard(t *testing.T, allow ...string) *egress.Guard {
	t.Helper()
	g, err := egress.New(allow)
	require.NoError(t, err)
	t.Cleanup(g.Client().CloseIdleConnections)
	return g
}

func get(g *egress.Guard, url string) (int, error) {
	resp, err := g.Client().Get(url)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func assertRefused(t *testing.T, err error, what string) {
	t.Helper()
	assert.ErrorIs(t, err, egress.ErrRefused, what)
	assert.ErrorContains(t, err, "--allow-egress", what)
}

func TestCheckAddr(t *testing.T) {
	g := newGuard(t)
	for _, addr := range []string{
		"127.0.0.1:443", "0.0.0.0:443", "10.1.2.3:443", "172.16.0.1:443", "192.168.1.1:443", "100.64.0.1:443",
		"169.254.169.254:80", "224.0.0.1:443", "255.255.255.255:443", "[::1]:443", "[::]:443", "[fd00:ec2::254]:80",
		"[fe80::1%eth0]:443", "[::ffff:10.0.0.1]:443", "[64:ff9b::a00:1]:443", "[2002:a00:1::]:443",
	} {
		assertRefused(t, g.CheckAddr(netip.MustParseAddrPort(addr)), addr)
	}
	assertRefused(t, g.CheckAddr(netip.AddrPort{}), "the zero address")
	for _, addr := range []string{"93.184.216.34:443", "93.184.216.34:8443", "[::ffff:93.184.216.34]:443", "[2606:2800::1]:443"} {
		assert.NoError(t, g.CheckAddr(netip.MustParseAddrPort(addr)), addr)
	}
}

func TestAllowList(t *testing.T) {
	for _, tc := range []struct{ entry, in, out string }{
		{"10.0.0.0/8", "10.9.9.9:1", "172.16.0.1:1"},
		{" 10.1.2.3/16\n", "10.1.0.1:1", "10.2.0.1:1"},
		{"10.0.0.1", "[::ffff:10.0.0.1]:9", "10.0.0.2:9"},
		{"::ffff:10.0.0.0/104", "10.0.0.1:9", "172.16.0.1:9"},
		{"[::1]", "[::1]:9", "127.0.0.1:9"},
		{"10.0.0.1:80", "10.0.0.1:80", "10.0.0.1:81"},
		{"[fd00::1]:80", "[fd00::1]:80", "[fd00::1]:81"},
		{"https://10.0.0.1/", "10.0.0.1:443", "10.0.0.1:80"},
	} {
		g := newGuard(t, tc.entry, "")
		assert.NoError(t, g.CheckAddr(netip.MustParseAddrPort(tc.in)), tc.entry)
		assertRefused(t, g.CheckAddr(netip.MustParseAddrPort(tc.out)), tc.entry)
	}
	for entry, want := range map[string]string{
		"localhost":                      "HOST:PORT",
		"10.0.0.0/33":                    "CIDR",
		"localhost:0":                    "1 to 65535",
		"localhost:http":                 "1 to 65535",
		":8080":                          "not a host name",
		"*.corp:443":                     "wildcards",
		"a.*.corp:443":                   "wildcards",
		"http://localhost:3000/mcp":      "write localhost:3000",
		"http://me:secret@localhost:300": "write localhost:300",
		"ftp://localhost":                "HOST:PORT",
	} {
		_, err := egress.New([]string{entry})
		require.ErrorContains(t, err, want, entry)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestCheckURL(t *testing.T) {
	g := newGuard(t, "Tools.Corp:80")
	for _, u := range []string{"https://example.com/mcp?x=1", "HTTPS://example.com:8443", "https://93.184.216.34", "http://tools.corp/mcp"} {
		assert.NoError(t, g.CheckURL(u), u)
	}
	for _, u := range []string{
		"http://example.com", "http://93.184.216.34", "http://tools.corp:81", "https://169.254.169.254/",
		"https://[::1]/", "file:///etc/hosts", "example.com/mcp", "",
	} {
		assertRefused(t, g.CheckURL(u), u)
	}
	for u, want := range map[string]string{
		"https://me:secret@example.com": "password",
		"https:///secret":               "no host",
		"https://example.com:99999/":    "port",
		"https://exa mple.com/?secret":  "malformed",
	} {
		err := g.CheckURL(u)
		require.ErrorContains(t, err, want, u)
		assert.NotContains(t, err.Error(), "secret")
	}

	g = newGuard(t, "10.0.0.0/8")
	assert.NoError(t, g.CheckURL("http://tools.corp"), "the name may resolve into the range")
	assertRefused(t, g.CheckURL("http://93.184.216.34"), "plain HTTP outside the range")
}

func TestClientChecksEachConnection(t *testing.T) {
	var hits atomic.Int32
	count := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hits.Add(1) })
	plain, other, secure := httptest.NewServer(count), httptest.NewServer(count), httptest.NewTLSServer(count)
	defer plain.Close()
	defer other.Close()
	defer secure.Close()
	byName := func(s string) string { return strings.Replace(s, "127.0.0.1", "localhost", 1) }
	addr := plain.Listener.Addr().String()

	for _, tc := range []struct{ allow, url string }{
		{"", plain.URL}, {"", secure.URL}, {"", byName(plain.URL)}, {"", byName(secure.URL)},
		{addr, other.URL}, {byName(addr), byName(other.URL)}, {byName(addr), plain.URL}, {"10.0.0.0/8", byName(plain.URL)},
	} {
		_, err := get(newGuard(t, tc.allow), tc.url)
		assertRefused(t, err, tc.allow+" "+tc.url)
	}
	assert.Zero(t, hits.Load())

	for _, tc := range []struct{ allow, url string }{
		{addr, plain.URL}, {addr, byName(plain.URL)}, {"127.0.0.0/8", byName(plain.URL)}, {byName(addr), byName(plain.URL)},
	} {
		status, err := get(newGuard(t, tc.allow), tc.url)
		require.NoError(t, err, tc)
		assert.Equal(t, http.StatusOK, status)
	}

	_, err := get(newGuard(t, "127.0.0.1"), secure.URL)
	var untrusted *tls.CertificateVerificationError
	assert.ErrorAs(t, err, &untrusted, "the allow-list does not relax certificate checks")
}

func TestClientFollowsNoRedirect(t *testing.T) {
	srv := httptest.NewServer(http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect))
	defer srv.Close()
	status, err := get(newGuard(t, "127.0.0.1"), srv.URL)
	require.NoError(t, err)
	assert.Equal(t, http.StatusTemporaryRedirect, status)
}
