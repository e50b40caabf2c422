package sso_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
)

func TestALeaverIsSuspended(t *testing.T) {
	for _, flavour := range []oidcmock.Flavour{oidcmock.Keycloak, oidcmock.Google, oidcmock.Okta} {
		t.Run(string(flavour), func(t *testing.T) {
			w := newWorld(t, flavour, acme())
			employed := person(sarah, "hd", "acme.com")
			w.idp.SetUser("s", employed)
			token := w.login("s").Token
			require.NoError(t, w.recheckAfter(interval))
			w.idp.SetUser("s", nil)
			require.NoError(t, w.recheckAfter(interval-time.Second))
			require.Equal(t, 1, w.refreshes())
			require.True(t, w.works(token))

			require.NoError(t, w.recheckAfter(time.Second))
			member, err := w.accounts.Member(w.ctx, "default", sarah)
			require.NoError(t, err)
			require.True(t, member.Disabled)
			require.Equal(t, 1, w.events("user_suspended"))
			require.Zero(t, w.held.Load())

			w.idp.SetUser("s", employed)
			require.Equal(t, account.Active, w.login("s").User.Status)
			require.False(t, w.works(token), "coming back revives no token")
		})
	}
}

func TestRechecksRunByThemselves(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	w.settings.RecheckSeconds = 1
	w.configure(acme())
	w.login("s")
	w.idp.SetUser("s", nil)
	w.advance(time.Second)
	require.Eventually(t, func() bool { return w.user(sarah).Status == account.Suspended }, time.Minute, 50*time.Millisecond)
}

func TestASignInDoesNotUndoAnAdminsDecision(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	token := w.login("s").Token
	w.idp.SetUser("s", nil)
	_, _, err := w.Refresh(w.ctx, token)
	require.ErrorIs(t, err, authz.ErrUnauthenticated)
	u, err := w.accounts.UpdateUser(w.ctx, operator, sarah, account.UserPatch{Role: authz.Admin})
	require.NoError(t, err)
	require.Equal(t, account.Suspended, u.Status)

	w.idp.SetUser("s", person(sarah))
	require.Equal(t, authz.Admin, w.login("s").User.Role, "without admin_group, roles are set here")
	_, err = w.accounts.UpdateUser(w.ctx, operator, sarah, account.UserPatch{Status: account.Disabled})
	require.NoError(t, err)
	w.idp.SetUser("s", nil)
	require.NoError(t, w.recheckAfter(interval))
	w.idp.SetUser("s", person(sarah))
	w.refuses("s", authz.ErrForbidden, "disabled")
}

func TestAnOutageSuspendsNobody(t *testing.T) {
	p := acme()
	p.RequiredGroup, p.AdminGroup = "staff", "staff"
	w := newWorld(t, oidcmock.Okta, p)
	w.idp.SetUser("s", person(sarah, "groups", []string{"staff"}))
	token := w.login("s").Token
	for _, faults := range []oidcmock.Faults{
		{Status: 500}, {Status: 502}, {Status: 503}, {Status: 429}, {Status: 404}, {Status: 401}, {Status: 400}, {Status: 200},
		{TokenError: "invalid_client"}, {TokenError: "temporarily_unavailable"},
		{UserInfoStatus: 503}, {UserInfoStatus: 401}, {WrongKey: true}, {IDToken: claims{"sub": "another"}},
	} {
		w.idp.SetFaults(faults)
		require.ErrorIs(t, w.recheckAfter(interval), authz.ErrUpstream, "%+v", faults)
		_, _, err := w.Refresh(w.ctx, token)
		require.ErrorIs(t, err, authz.ErrUpstream, "%+v", faults)
		w.idp.SetFaults(oidcmock.Faults{})
		require.NoError(t, w.recheckAfter(time.Minute), "%+v", faults)
		require.True(t, w.works(token), "%+v", faults)
	}
	w.idp.SetFaults(oidcmock.Faults{Reply: claims{"id_token": nil}, UserInfo: claims{"groups": nil}})
	require.NoError(t, w.recheckAfter(interval))
	require.Zero(t, w.events("user_updated")+w.events("user_suspended"))

	w.idp.SetFaults(oidcmock.Faults{})
	w.idp.SetUser("s", person(sarah))
	require.NoError(t, w.recheckAfter(interval))
	require.Equal(t, account.Suspended, w.user(sarah).Status)
	w.refuses("s", authz.ErrForbidden, "not in the group")
}

func TestARefusalAfterALostReplyLeavesADayToSignIn(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	lose := func() {
		token := w.login("s").Token
		w.idp.SetFaults(oidcmock.Faults{LoseReply: true})
		require.Error(t, w.recheckAfter(interval))
		w.idp.SetFaults(oidcmock.Faults{})
		require.NoError(t, w.recheckAfter(time.Minute))
		require.NoError(t, w.recheckAfter(24*time.Hour-time.Second))
		require.False(t, w.works(token))
		require.Equal(t, account.Active, w.user(sarah).Status)
	}
	lose()
	lose()
	require.Equal(t, 2, w.events("user_signed_out"))

	w.idp.SetFaults(oidcmock.Faults{Status: http.StatusGatewayTimeout})
	require.Error(t, w.recheckAfter(time.Second))
	w.idp.SetFaults(oidcmock.Faults{})
	require.NoError(t, w.recheckAfter(time.Minute))
	require.Equal(t, account.Suspended, w.user(sarah).Status)
}

func TestAnotherClientGetsNoOldToken(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	w.login("s")
	p := acme()
	p.ClientID = "replacement"
	w.configure(p)
	require.NoError(t, w.recheckAfter(interval))
	require.Equal(t, account.Active, w.user(sarah).Status)
}

func TestAskingForLessDoesNotEndTheRechecks(t *testing.T) {
	for _, flavour := range []oidcmock.Flavour{oidcmock.Keycloak, oidcmock.Okta} {
		t.Run(string(flavour), func(t *testing.T) {
			w := newWorld(t, flavour, acme())
			w.login("s")
			edited := w.begin()
			edited.URL = strings.Replace(edited.URL, "+offline_access", "", 1)
			login, err := w.Finish(w.ctx, w.visit(edited, "s"))
			require.NoError(t, err)
			_, err = w.Logout(w.ctx, login.Token, "")
			require.NoError(t, err)
			w.idp.SetUser("s", nil)
			require.NoError(t, w.recheckAfter(interval))
			require.Equal(t, account.Suspended, w.user(sarah).Status)
			require.Zero(t, w.held.Load())
		})
	}
}

func TestAShortLivedRefreshTokenIsKeptAlive(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	w.idp.SetFaults(oidcmock.Faults{Reply: claims{"refresh_expires_in": 600}})
	w.login("s")
	require.NoError(t, w.recheckAfter(5*time.Minute))
	require.Equal(t, 1, w.refreshes())
}
