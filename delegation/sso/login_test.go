package sso_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
)

func TestUsersAreKnownByIssuerAndSubject(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, sso.Provider{Join: sso.Join{Domains: []string{" @Acme.COM"}}})
	w.idp.SetUser("s", person("Sarah@ACME.com"))
	login := w.login("s")
	require.Equal(t, account.User{Email: sarah, Org: "default", Role: authz.Member, Status: account.Active, CreatedAt: w.now()}, login.User)
	require.True(t, w.works(login.Token))
	_, _, err := w.accounts.Login(w.ctx, account.Credentials{Email: sarah}, "")
	require.ErrorIs(t, err, authz.ErrUnauthenticated)

	w.idp.SetUser("s", person("sarah.married@acme.com"))
	require.Equal(t, sarah, w.login("s").User.Email)
	w.idp.SetUser("successor", person(sarah))
	w.refuses("successor", authz.ErrConflict, "already exists")
	require.EqualValues(t, 1, w.held.Load())

	w.idp = oidcmock.New(t, oidcmock.Keycloak, w.now)
	w.idp.SetUser("s", person(sarah))
	w.configure(acme())
	w.refuses("s", authz.ErrConflict, "already exists")
	require.Equal(t, []int{1, 2, 3}, []int{w.events("user_created"), w.events("user_login"), w.events("user_login_failed")})
}

func TestAddresses(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, sso.Provider{Join: sso.Join{Anyone: true}, TrustedDomains: []string{"trusted.com"}})
	for subject, c := range map[string]claims{
		"no email address":  {"name": "Nobody"},
		"not verified":      person(sarah, "email_verified", false),
		"has not verified":  person(sarah, "email_verified", nil),
		"is not in trusted": person("a@sub.trusted.com", "email_verified", "false"),
		"not a plain one":   person("Eve <eve@acme.com>"),
	} {
		w.idp.SetUser(subject, c)
		w.refuses(subject, authz.ErrForbidden, subject)
	}
	require.Zero(t, w.held.Load())
	w.idp.SetUser("string", person("a@acme.com", "email_verified", "true"))
	w.login("string")
	w.idp.SetUser("trusted", person("a@trusted.com", "email_verified", nil))
	w.login("trusted")
}

func TestEveryJoinConditionMustHold(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, sso.Provider{Join: sso.Join{Domains: []string{"acme.com"}, Groups: []string{"staff"}}})
	w.refuses("s", authz.ErrForbidden, "may not join")
	w.idp.SetUser("s", person("sarah@notacme.com", "groups", "staff"))
	w.refuses("s", authz.ErrForbidden, "may not join")
	w.idp.SetUser("s", person(sarah, "groups", "staff"))
	w.login("s")
	w.idp.SetUser("s", person(sarah))
	w.login("s")
}

func TestTheOperatorDecidesTheOrganization(t *testing.T) {
	p := acme()
	p.Organization = "acme"
	w := newWorld(t, oidcmock.Okta, p)
	w.refuses("s", authz.ErrForbidden, "has not been created")
	_, err := w.accounts.CreateOrganization(w.ctx, operator, account.NewOrganization{ID: "acme", Admin: account.Credentials{Email: "root@acme.com", Password: password}})
	require.NoError(t, err)
	w.idp.SetUser("s", person(sarah, "organization_id", "default"))
	require.Equal(t, "acme", w.login("s").User.Org)

	_, err = w.AllowLink(w.ctx, operator, sarah, "okta")
	require.ErrorIs(t, err, authz.ErrNotFound)
	w.configure(acme())
	w.refuses("s", authz.ErrForbidden, "not in the organization")
	_, err = w.AllowLink(w.ctx, authz.Actor{Org: "acme", Role: authz.Operator}, sarah, "okta")
	require.ErrorIs(t, err, authz.ErrInvalid)
}

func TestLinkingNeedsAnAdmin(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	before := w.withPassword(sarah)
	allow := func() {
		_, err := w.AllowLink(w.ctx, operator, "Sarah@acme.com", "okta")
		require.NoError(t, err)
	}
	w.refuses("s", authz.ErrConflict, "An admin must allow")
	_, err := w.AllowLink(w.ctx, authz.Actor{Org: "default", User: sarah, Role: authz.Member}, sarah, "okta")
	require.ErrorIs(t, err, authz.ErrForbidden)

	allow()
	require.NoError(t, w.WithdrawLink(w.ctx, operator, sarah))
	w.refuses("s", authz.ErrConflict, "An admin must allow")
	allow()
	w.idp.SetUser("unverified", person(sarah, "email_verified", false))
	w.refuses("unverified", authz.ErrForbidden, "not verified")
	require.True(t, w.works(before))

	linked := w.login("s").Token
	require.False(t, w.works(before))
	_, _, err = w.accounts.Login(w.ctx, account.Credentials{Email: sarah, Password: password}, "")
	require.ErrorIs(t, err, authz.ErrUnauthenticated)
	w.idp.SetUser("new", person(sarah))
	w.refuses("new", authz.ErrConflict, "An admin must allow")

	allow()
	w.login("new")
	require.False(t, w.works(linked))
	w.refuses("s", authz.ErrConflict, "An admin must allow")
	require.EqualValues(t, 1, w.held.Load())

	allow()
	w.advance(7 * 24 * time.Hour)
	w.refuses("s", authz.ErrConflict, "An admin must allow")
	require.Equal(t, []int{4, 1, 2}, []int{w.events("sso_link_allowed"), w.events("sso_link_withdrawn"), w.events("user_linked")})
}

func TestPasswordLoginCanBeTurnedOff(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	token := w.withPassword("bob@acme.com")
	w.settings.DisablePasswordLogin = true
	w.configure(acme())
	_, _, err := w.accounts.Login(w.ctx, account.Credentials{Email: "bob@acme.com", Password: password}, "")
	require.ErrorIs(t, err, authz.ErrForbidden)
	require.False(t, w.works(token))
	require.True(t, w.works(w.login("s").Token))
}

func TestBadIDTokensAreRefused(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	for name, faults := range map[string]oidcmock.Faults{
		"issuer":        {IDToken: claims{"iss": w.idp.Issuer + "2"}},
		"audience":      {IDToken: claims{"aud": "other"}},
		"party":         {IDToken: claims{"azp": "other"}},
		"two audiences": {IDToken: claims{"aud": []string{oidcmock.ClientID, "other"}, "azp": nil}},
		"expired":       {IDToken: claims{"exp": w.now().Unix() - 1}},
		"nonce":         {IDToken: claims{"nonce": "other"}},
		"no nonce":      {IDToken: claims{"nonce": nil}},
		"no subject":    {IDToken: claims{"sub": nil}},
		"signature":     {WrongKey: true},
		"missing":       {Reply: claims{"id_token": nil}},
	} {
		w.idp.SetFaults(faults)
		_, err := w.try("s")
		require.ErrorContains(t, err, "ID token that is not valid", name)
	}
	w.idp.SetFaults(oidcmock.Faults{Reply: claims{"padding": strings.Repeat("x", 1<<20)}})
	w.refuses("s", authz.ErrUpstream, "did not exchange")
	require.Zero(t, w.events("user_created"))
}

func TestBadCallbacksUseUpTheState(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	for message, change := range map[string]func(*sso.Callback){
		"not started in this browser": func(c *sso.Callback) { c.Cookie = w.begin().Cookie },
		"Start it again here":         func(c *sso.Callback) { c.Cookie = "" },
		"another identity provider":   func(c *sso.Callback) { c.Provider = "google" },
		"belongs to another":          func(c *sso.Callback) { c.Issuer = "https://other.test" },
		"access_denied: No":           func(c *sso.Callback) { c.Error, c.ErrorDescription = "access_denied", "No" },
		"code is missing":             func(c *sso.Callback) { c.Code = "" },
		"refused the code":            func(c *sso.Callback) { c.Code = w.visit(w.begin(), "s").Code },
	} {
		good := w.visit(w.begin(), "s")
		bad := good
		change(&bad)
		_, err := w.Finish(w.ctx, bad)
		require.ErrorContains(t, err, message)
		_, err = w.Finish(w.ctx, good)
		require.ErrorContains(t, err, "already used")
	}
	late := w.visit(w.begin(), "s")
	w.advance(sso.FlowLifetime)
	_, err := w.Finish(w.ctx, late)
	require.ErrorContains(t, err, "expired")
}

func TestAStateWorksOnceAcrossReplicas(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	callback, other := w.visit(w.begin(), "s"), w.newReplica()
	var wins atomic.Int64
	var all sync.WaitGroup
	for _, r := range []*replica{other, w.replica, other, w.replica} {
		all.Go(func() {
			if _, err := r.Finish(w.ctx, callback); err == nil {
				wins.Add(1)
			} else {
				assert.ErrorContains(t, err, "already used")
			}
		})
	}
	all.Wait()
	require.EqualValues(t, 1, wins.Load())
}

func TestRedirects(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	token := w.login("s").Token
	for _, place := range []string{"https://evil.test/in", "//evil.test", "https://app.test/inside", "https://app.test/in/../out", "javascript:alert(1)"} {
		_, err := w.Begin(w.ctx, sso.Request{Provider: w.name, AfterLogin: place})
		require.ErrorContains(t, err, "post_login_redirect must be")
		_, err = w.Begin(w.ctx, sso.Request{Provider: w.name, RedirectURI: place})
		require.ErrorContains(t, err, "redirect_uri must be")
		_, err = w.Logout(w.ctx, token, place)
		require.ErrorContains(t, err, "post_logout_redirect_uri must be")
	}
	w.idp.SetUser("s", person(sarah, "name", "S&token=x <b>"))
	started, err := w.Begin(w.ctx, sso.Request{Provider: w.name, RedirectURI: "https://app.test/in/code", AfterLogin: "https://app.test/in?tab=2&token=planted"})
	require.NoError(t, err)
	require.Equal(t, "https://app.test/in/code", query(t, started.URL).Get("redirect_uri"))
	login, err := w.Finish(w.ctx, w.visit(started, "s"))
	require.NoError(t, err)
	require.EqualValues(t, map[string][]string{"tab": {"2"}, "token": {login.Token}, "email": {sarah}, "name": {"S&token=x <b>"}}, query(t, login.Redirect))
}

func TestAnIssuerThatIsDownDoesNotStopAStart(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	w.idp.SetFaults(oidcmock.Faults{Status: http.StatusServiceUnavailable})
	w.configure(acme())
	_, err := w.Begin(w.ctx, sso.Request{Provider: w.name})
	require.ErrorIs(t, err, authz.ErrUpstream)
	w.idp.SetFaults(oidcmock.Faults{})
	w.login("s")
}

func TestStartingSignInsIsThrottled(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	var throttled atomic.Int64
	var all sync.WaitGroup
	for range 1005 {
		all.Go(func() {
			if _, err := w.Begin(w.ctx, sso.Request{Provider: w.name, Client: "busy"}); err != nil && assert.ErrorIs(t, err, authz.ErrThrottled) {
				throttled.Add(1)
			}
		})
	}
	all.Wait()
	require.EqualValues(t, 5, throttled.Load())
	w.login("s")
}
