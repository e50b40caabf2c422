package api_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
)

const (
	ssoRoutes = "/api/v1/auth/sso/"
	joiner    = "joiner@sso.example"
)

// identityProvider starts a fake Keycloak, through which anyone may join.
func identityProvider(t *testing.T, now func() time.Time) (*oidcmock.Server, sso.Settings) {
	idp := oidcmock.New(t, oidcmock.Keycloak, now)
	return idp, sso.Settings{Providers: map[string]sso.Provider{
		"keycloak": {Issuer: idp.Issuer, ClientID: oidcmock.ClientID, ClientSecret: oidcmock.ClientSecret, Join: sso.Join{Anyone: true}},
	}}
}

// beginSignIn returns the callback of a joiner who has signed in at the provider.
func (s site) beginSignIn(query string) (callback *url.URL, started harness.Reply) {
	s.idp.SetUser("joiner", oidcmock.Claims{"email": joiner, "email_verified": true, "name": "Jo Iner"})
	started = s.Do("GET", ssoRoutes+"keycloak/authorize"+query, "", nil)
	return s.idp.SignIn(started.Get("authorization_url"), "joiner"), started
}

func (s site) signIn() harness.Reply {
	callback, _ := s.beginSignIn("")
	return s.Do("GET", callback.String(), "", nil).Want(200)
}

func TestSingleSignOnShapes(t *testing.T) {
	s := start(t)
	callback, started := s.beginSignIn("")
	require.Equal(t, []string{"300", callback.Query().Get("state")}, []string{started.Want(200).Get("expires_in"), started.Get("state")})
	login := s.Do("GET", callback.String(), "", nil).Want(200)
	for path, want := range map[string]string{
		"user.email": joiner, "user.name": "Jo Iner", "user.organization_id": "default", "idp": "keycloak", "expires_in": "86400", "refresh_available": "true",
	} {
		require.Equal(t, want, login.Get(path), path)
	}
	s.Do("GET", callback.String(), "", nil).Want(400)
	s.Do("GET", ssoRoutes+"other/authorize", "", nil).Want(400)
	s.Do("GET", ssoRoutes+"keycloak/authorize?response_mode=form", "", nil).Want(422)

	s.Engine.Clock.Advance(24*time.Hour + time.Minute)
	s.Do("GET", "/api/v1/users/me", login.Get("token"), nil).Want(401)
	renewed := s.Do("POST", ssoRoutes+"refresh", login.Get("token"), nil).Want(200)
	require.Equal(t, []string{"keycloak", "86400", s.Engine.Clock.Now().Format(time.RFC3339Nano)},
		[]string{renewed.Get("idp"), renewed.Get("expires_in"), renewed.Get("refreshed_at")})
	token := renewed.Get("token")
	s.Do("GET", "/api/v1/users/me", token, nil).Want(200)

	out := s.Do("POST", ssoRoutes+"logout", token, J{"post_logout_redirect_uri": "/bye"}).Want(200)
	require.Contains(t, out.Get("logout_url"), s.idp.Issuer+"/protocol/openid-connect/logout?")
	require.Equal(t, "Session revoked. Redirect to logout_url to complete IdP logout.", out.Get("message"))
	s.Do("GET", "/api/v1/users/me", token, nil).Want(401)
	s.Do("POST", ssoRoutes+"refresh", token, nil).Want(401)
}

func TestSingleSignOnInABrowser(t *testing.T) {
	s := start(t)
	const query = "?response_mode=redirect&post_login_redirect=/welcome"
	forwarded, _ := s.beginSignIn(query)
	s.Do("GET", forwarded.String(), "", nil, "Sec-Fetch-Dest", "document").Want(403)

	callback, started := s.beginSignIn(query)
	require.Equal(t, started.Get("authorization_url"), started.Want(302).Header.Get("Location"))
	cookie, _, _ := strings.Cut(started.Header.Get("Set-Cookie"), ";")
	done := s.Do("GET", callback.String(), "", nil, "Sec-Fetch-Dest", "document", "Cookie", cookie).Want(302)
	require.Equal(t, s.API+"/welcome?"+url.Values{"token": {done.Get("token")}, "email": {joiner}, "name": {"Jo Iner"}}.Encode(), done.Header.Get("Location"))
}

func TestLogoutEndsAPasswordSession(t *testing.T) {
	s := start(t)
	token := s.Login(harness.AdminEmail)
	s.Do("POST", ssoRoutes+"refresh", token, nil).Want(400)
	require.Equal(t, "null", s.Do("POST", ssoRoutes+"logout", token, nil).Want(200).Get("logout_url"))
	s.Do("GET", "/api/v1/users/me", token, nil).Want(401)
	s.Do("GET", "/api/v1/users/me", s.Admin, nil).Want(200)
}

func TestALeaversAgentsStop(t *testing.T) {
	s := start(t)
	token := s.signIn().Get("token")
	s.Connect(token, "notion", "ntn_joiner", "read_pages")
	a := s.NewAgent(s.Admin, "shared")
	s.Delegate(token, a, nil, search)
	before := s.Token(a, nil)
	decide := func(token string) harness.Reply {
		return s.Do("POST", "/api/v1/authorize", token, J{"tool": "notion.search_pages", "arguments": J{"query": "x"}})
	}
	require.Equal(t, "true", decide(before).Want(200).Get("allowed"))

	s.idp.SetUser("joiner", nil)
	s.Engine.Clock.Advance(15 * time.Minute)
	require.NoError(t, s.Engine.SSO().Recheck(t.Context()))
	require.NotEqual(t, "true", decide(before).Get("allowed"))
	require.NotEqual(t, "true", decide(s.Verify(a, nil).Get("access_token")).Get("allowed"))
	require.Contains(t, s.Do("GET", "/api/v1/users/", s.Admin, nil).Each("users", "status"), "suspended")

	s.signIn()
	require.NotEqual(t, "true", decide(before).Get("allowed"))
	require.Equal(t, "true", decide(s.Token(a, nil)).Want(200).Get("allowed"))
}
