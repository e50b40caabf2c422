package sso_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
)

func TestKeycloakGroupPaths(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, sso.Provider{Join: sso.Join{Groups: []string{"/staff/sales", "admins"}}, AdminGroup: "admins"})
	require.Contains(t, w.begin().URL, "/realms/acme/protocol/openid-connect/auth?")

	w.idp.SetUser("s", person(sarah, "groups", []string{"/staff", "/contractors/admins", "/staff/sales/interns"}))
	w.refuses("s", authz.ErrForbidden, "may not join")
	w.idp.SetUser("s", person(sarah, "groups", []string{"/staff/sales", "/contractors/admins"}))
	require.Equal(t, authz.Member, w.login("s").User.Role)
	w.idp.SetUser("s", person(sarah, "groups", []string{"/admins"}))
	require.Equal(t, authz.Admin, w.login("s").User.Role)
}

func TestKeycloakRealmRolesComeFromTheAccessToken(t *testing.T) {
	p := acme()
	p.GroupsClaim, p.AdminGroup = "realm_access.roles", "deeplinq-admin"
	w := newWorld(t, oidcmock.Keycloak, p)
	w.idp.SetUser("s", person(sarah, "realm_access", claims{"roles": []string{"offline_access", "deeplinq-admin"}}))
	require.Equal(t, authz.Admin, w.login("s").User.Role)

	w.idp.SetUser("s", person(sarah, "realm_access", claims{"roles": []string{"offline_access"}}))
	require.NoError(t, w.recheckAfter(interval))
	require.Equal(t, authz.Member, w.user(sarah).Role)
}

func TestGoogle(t *testing.T) {
	w := newWorld(t, oidcmock.Google, sso.Provider{})
	w.idp.SetUser("gmail", person("someone@gmail.com"))
	w.idp.SetUser("personal", person("eve@acme.com"))
	w.idp.SetUser("elsewhere", person("mallory@acme.com", "hd", "evil.example"))
	w.idp.SetUser("s", person(sarah, "hd", "acme.com"))
	w.refuses("gmail", authz.ErrForbidden, "may not join")
	w.refuses("s", authz.ErrForbidden, "may not join")

	p := acme()
	p.TrustedDomains = []string{"acme.com"}
	w.configure(p)
	asked := query(t, w.begin().URL)
	require.Equal(t, []string{"offline", "acme.com", "openid email profile"}, []string{asked.Get("access_type"), asked.Get("hd"), asked.Get("scope")})
	w.refuses("gmail", authz.ErrForbidden, "may not join")
	w.refuses("personal", authz.ErrForbidden, "personal Google account")
	w.refuses("elsewhere", authz.ErrForbidden, "may not join")

	token := w.login("s").Token
	for range 2 { // Google sends no new refresh token, so the first must be kept
		_, _, err := w.Refresh(w.ctx, token)
		require.NoError(t, err)
	}
	page, err := w.Logout(w.ctx, token, "")
	require.NoError(t, err)
	require.Empty(t, page)
}

func TestOktaClaimsComeFromUserInfo(t *testing.T) {
	p := acme()
	p.AdminGroup = "Deeplinq Admins"
	w := newWorld(t, oidcmock.Okta, p)
	require.Equal(t, "openid email profile offline_access groups", query(t, w.begin().URL).Get("scope"))
	w.idp.SetUser("s", person(sarah, "groups", []string{"Everyone", "/Deeplinq Admins"}))
	require.Equal(t, authz.Member, w.login("s").User.Role)
	w.idp.SetUser("s", person(sarah, "groups", []string{"Everyone", "Deeplinq Admins"}))
	require.Equal(t, authz.Admin, w.login("s").User.Role)

	w.idp.SetFaults(oidcmock.Faults{UserInfo: claims{"sub": "another"}})
	w.refuses("s", authz.ErrUpstream, "claims")
	w.idp.SetFaults(oidcmock.Faults{UserInfo: claims{"groups": 7}})
	w.refuses("s", authz.ErrUpstream, "claims")
	w.idp.SetFaults(oidcmock.Faults{UserInfo: claims{"email": "other@acme.com"}})
	w.refuses("s", authz.ErrForbidden, "not verified")
}

func TestSettingsAreChecked(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	cfg := w.config()
	for message, change := range map[string]func(*sso.Provider){
		"issuer must be a URL":      func(p *sso.Provider) { p.Issuer += "/.well-known/openid-configuration" },
		"issuer must use https":     func(p *sso.Provider) { p.Issuer = "http://id.test" },
		"client_id is required":     func(p *sso.Provider) { p.ClientID = " " },
		"type must be":              func(p *sso.Provider) { p.Type = "saml" },
		"scopes must include":       func(p *sso.Provider) { p.Scopes = []string{"email"} },
		"organization:":             func(p *sso.Provider) { p.Organization = "Acme Inc" },
		"join.anyone cannot":        func(p *sso.Provider) { p.Join.Anyone = true },
		`join.domains: "*.acme.com`: func(p *sso.Provider) { p.Join.Domains = []string{"*.acme.com"} },
		`trusted_domains: "sarah@`:  func(p *sso.Provider) { p.TrustedDomains = []string{sarah} },
		"groups cannot be used":     func(p *sso.Provider) { p.Type, p.AdminGroup = "google", "admins" },
	} {
		p := w.settings.Providers["okta"]
		change(&p)
		cfg.Providers = map[string]sso.Provider{"corp": p}
		_, err := sso.New(cfg)
		require.ErrorContains(t, err, "sso.providers.corp: "+message)
	}
	good := w.settings.Providers["okta"]
	for message, settings := range map[string]sso.Settings{
		"needs a provider":    {DisablePasswordLogin: true},
		"recheck_seconds":     {RecheckSeconds: -1},
		`is not "password"`:   {Providers: map[string]sso.Provider{"password": good}},
		"a and b have the sa": {Providers: map[string]sso.Provider{"a": good, "b": good}},
	} {
		cfg.Settings = settings
		_, err := sso.New(cfg)
		require.ErrorContains(t, err, message)
	}
}

func TestOperatorsParametersCannotWeakenTheRequest(t *testing.T) {
	p := acme()
	p.Type, p.Parameters = "oidc", map[string]string{"acr_values": "mfa", "code_challenge_method": "plain"}
	w := newWorld(t, oidcmock.Okta, p)
	asked := query(t, w.begin().URL)
	require.Equal(t, []string{"mfa", "S256", "consent"}, []string{asked.Get("acr_values"), asked.Get("code_challenge_method"), asked.Get("prompt")})

	p.Parameters = map[string]string{"prompt": ""}
	w.configure(p)
	require.NotContains(t, query(t, w.begin().URL), "prompt")
}
