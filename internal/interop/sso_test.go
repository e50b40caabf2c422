package interop_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/interop/nodetest"
)

// A browser keeps cookies, follows redirects and submits the provider's forms.
type browser struct {
	t      *testing.T
	client http.Client
	at     *url.URL
	page   string
}

var (
	formAction  = regexp.MustCompile(`<form[^>]* action="([^"]+)"`)
	hiddenField = regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`)
)

func (b *browser) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Accept", "text/html")
	return http.DefaultTransport.RoundTrip(r)
}

func (b *browser) load(resp *http.Response, err error) {
	b.t.Helper()
	require.NoError(b.t, err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	require.NoError(b.t, err)
	b.at, b.page = resp.Request.URL, string(page)
}

func (b *browser) open(address string) {
	b.t.Helper()
	b.load(b.client.Get(address))
}

func (b *browser) submit(fields url.Values) {
	b.t.Helper()
	form := formAction.FindStringSubmatch(b.page)
	require.NotNil(b.t, form, "%s has no form: %s", b.at, b.page)
	action, err := b.at.Parse(form[1])
	require.NoError(b.t, err)
	for _, field := range hiddenField.FindAllStringSubmatch(b.page, -1) {
		fields.Set(field[1], field[2])
	}
	b.load(b.client.PostForm(action.String(), fields))
}

// TestSingleSignOnWithOIDCProvider runs the whole cycle against oidc-provider, whose ID tokens
// have no address, and which ends a grant if a rotated refresh token is used again.
func TestSingleSignOnWithOIDCProvider(t *testing.T) {
	t.Parallel()
	cmd := nodetest.Command(t, "oidc-provider.mjs")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = t.Output()
	background(t, cmd)
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan(), "oidc-provider did not start")
	tell := func(line, answer string) {
		fmt.Fprintln(stdin, line)
		require.True(t, lines.Scan())
		require.Equal(t, answer, lines.Text())
	}

	// The provider's clock is the real one, so ours stays within its ID tokens' hour.
	var ahead atomic.Int64
	d := harness.Start(t, deeplinq.Config{
		Now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) },
		SSO: sso.Settings{Providers: map[string]sso.Provider{"corp": {
			Issuer: lines.Text(), ClientID: "deeplinq", ClientSecret: "a secret+/:%",
			Join: sso.Join{Domains: []string{"acme.com"}}, AdminGroup: "admins",
		}}},
	})
	tell(d.API, "ready")
	recheck := func() {
		ahead.Add(int64(15 * time.Minute))
		require.NoError(t, d.Engine.SSO().Recheck(t.Context()))
	}
	b := &browser{t: t}
	b.client.Transport = b
	b.client.Jar, err = cookiejar.New(nil)
	require.NoError(t, err)
	signIn := func() string {
		b.open(d.API + "/api/v1/auth/sso/corp/authorize?response_mode=redirect&post_login_redirect=/welcome")
		b.submit(url.Values{"login": {"sarah"}, "password": {"any"}})
		b.submit(url.Values{})
		require.Equal(t, []string{"/welcome", "sarah@acme.com", "Sarah Chen"}, []string{b.at.Path, b.at.Query().Get("email"), b.at.Query().Get("name")}, b.page)
		return b.at.Query().Get("token")
	}
	me := func(token string) harness.Reply { return d.Do("GET", "/api/v1/users/me", token, nil) }

	token := signIn()
	require.Equal(t, "admin", me(token).Want(200).Get("role"))
	for _, replica := range []*harness.Deployment{d, d.Replica(), d} {
		token = replica.Do("POST", "/api/v1/auth/sso/refresh", token, nil).Want(200).Get("token")
	}

	b.open(d.Do("POST", "/api/v1/auth/sso/logout", token, harness.J{"post_logout_redirect_uri": "/bye"}).Want(200).Get("logout_url"))
	b.submit(url.Values{"logout": {"yes"}})
	require.Equal(t, d.API+"/bye", b.at.String())
	me(token).Want(401)
	recheck()
	require.Equal(t, []string{"active", "active"}, d.Do("GET", "/api/v1/users/", d.Admin, nil).Each("users", "status"), "logging out is not leaving")

	token = signIn()
	tell("sarah", "gone")
	recheck()
	me(token).Want(401)
	require.Equal(t, []string{"active", "suspended"}, d.Do("GET", "/api/v1/users/", d.Admin, nil).Each("users", "status"))
}
