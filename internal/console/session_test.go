package console_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestSignInAndOut(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, deeplinq.Config{})
	b := newBrowser(t, d.API)
	assert.Equal(t, "/console/sign-in", b.get(d.API).want(200, "Sign in").url.Path)
	assert.Contains(t, b.post("/sign-in", "email", harness.AdminEmail, "password", "wrong").want(401).html, `value="admin@example.com"`)
	b.post("/sign-in", "email", " Admin@example.com ", "password", harness.Password).want(200, d.Gateway+"/mcp")
	b.get("/missing/").want(404, "no such page")

	site, err := url.Parse(d.API + "/console/")
	require.NoError(t, err)
	assert.Empty(t, b.client.Jar.Cookies(&url.URL{Scheme: "http", Host: site.Hostname() + ":33418", Path: "/callback"}), "a client's callback gets no session")
	cookies := b.client.Jar.Cookies(site)
	require.Len(t, cookies, 1)
	b.get(d.API + "/api/v1/users/me").want(401)
	d.Do("GET", "/api/v1/users/me", cookies[0].Value, nil).Want(401)

	b.post("/sign-out").want(200, "You have signed out")
	b.client.Jar.SetCookies(site, cookies)
	assert.Equal(t, "/console/sign-in", b.get("/").url.Path, "a copy of the cookie has ended too")
}
