package sso_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
)

func TestRefreshHasAGracePeriodAndAnEnd(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	began, first := w.now(), w.login("s").Token
	w.advance(account.FederatedLifetime + account.Grace - time.Second)
	require.False(t, w.works(first))
	token, idp, err := w.Refresh(w.ctx, first)
	require.NoError(t, err)
	require.Equal(t, "okta", idp)
	require.True(t, w.works(token))

	w.advance(time.Second)
	_, _, err = w.Refresh(w.ctx, first)
	require.ErrorIs(t, err, authz.ErrUnauthenticated)

	for w.advance(23 * time.Hour); w.now().Sub(began) < account.MaxSession; w.advance(24 * time.Hour) {
		token, _, err = w.Refresh(w.ctx, token)
		require.NoError(t, err)
	}
	_, _, err = w.Refresh(w.ctx, token)
	require.ErrorContains(t, err, "session has ended")
	require.EqualValues(t, 1, w.held.Load())
}

func TestRefreshNeedsARefreshToken(t *testing.T) {
	p := acme()
	p.Scopes = []string{"openid email"}
	w := newWorld(t, oidcmock.Okta, p)
	login := w.login("s")
	require.False(t, login.Refreshable)
	for _, token := range []string{login.Token, w.withPassword("bob@acme.com")} {
		_, _, err := w.Refresh(w.ctx, token)
		require.ErrorIs(t, err, authz.ErrMalformed)
	}
	p.RequireRecheck = true
	w.configure(p)
	w.refuses("s", authz.ErrForbidden, "require_recheck")
}

// The provider rotates, so two refreshes that overlapped would suspend the user.
func TestOneRefreshAtATimeAcrossReplicas(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	token, other := w.login("s").Token, w.newReplica()
	var inside sync.Mutex
	w.idp.SetFaults(oidcmock.Faults{OnToken: func() {
		if assert.True(t, inside.TryLock(), "two refreshes at once") {
			time.Sleep(20 * time.Millisecond)
			inside.Unlock()
		}
	}})
	w.advance(interval)
	var all sync.WaitGroup
	for range 4 {
		for _, r := range []*replica{w.replica, other} {
			all.Go(func() { assert.NoError(t, r.Recheck(w.ctx)) })
			all.Go(func() {
				_, _, err := r.Refresh(w.ctx, token)
				assert.NoError(t, err)
			})
		}
	}
	all.Wait()
	require.True(t, w.works(token))
	require.EqualValues(t, 1, w.held.Load())
}

func TestASignInDuringARefreshWins(t *testing.T) {
	w := newWorld(t, oidcmock.Okta, acme())
	w.login("s")
	w.advance(interval)
	callback := w.visit(w.begin(), "s")
	w.idp.SetFaults(oidcmock.Faults{OnToken: func() {
		w.idp.SetFaults(oidcmock.Faults{})
		_, err := w.Finish(w.ctx, callback)
		assert.NoError(t, err)
		w.idp.SetFaults(oidcmock.Faults{TokenError: "invalid_grant"})
	}})
	require.NoError(t, w.Recheck(w.ctx))
	require.Equal(t, account.Active, w.user(sarah).Status)
	require.EqualValues(t, 1, w.held.Load())
}

func TestLogoutEndsEveryTokenOfOneSession(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	elsewhere, first := w.login("s").Token, w.login("s").Token
	second, _, err := w.Refresh(w.ctx, first)
	require.NoError(t, err)
	require.True(t, w.works(first) && w.works(second))

	page, err := w.Logout(w.ctx, first, "/bye")
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(page, w.idp.Issuer+"/protocol/openid-connect/logout?"), page)
	require.Equal(t, "https://deeplinq.test/bye", query(t, page).Get("post_logout_redirect_uri"))
	require.Equal(t, 2, strings.Count(query(t, page).Get("id_token_hint"), "."))
	require.Equal(t, []bool{false, false, true}, []bool{w.works(first), w.works(second), w.works(elsewhere)})

	w.advance(account.FederatedLifetime + account.Grace - time.Second)
	require.NoError(t, w.db.Store().Sweep(w.ctx, w.now()))
	_, _, err = w.Refresh(w.ctx, second)
	require.ErrorContains(t, err, "session has ended")
	_, err = w.Logout(w.ctx, elsewhere, "")
	require.NoError(t, err, "a token within its grace period can still be ended")

	w.idp.SetUser("s", nil)
	require.NoError(t, w.Recheck(w.ctx))
	require.Equal(t, account.Suspended, w.user(sarah).Status, "logging out must not end the rechecks")
}

func TestLogoutRevokesATokenThatIsBoundToTheSession(t *testing.T) {
	p := acme()
	p.Scopes = []string{"openid", "email", "profile"}
	w := newWorld(t, oidcmock.Keycloak, p)
	_, err := w.Logout(w.ctx, w.login("s").Token, "")
	require.NoError(t, err)
	_, live, _ := w.idp.Tokens()
	require.Zero(t, live)
	require.Zero(t, w.held.Load())
	require.NoError(t, w.recheckAfter(interval))
	require.Equal(t, account.Active, w.user(sarah).Status)
}

func TestLogoutNeedsNoProvider(t *testing.T) {
	w := newWorld(t, oidcmock.Keycloak, acme())
	tokens := []string{w.login("s").Token, w.withPassword("bob@acme.com")}
	w.idp.SetFaults(oidcmock.Faults{Status: http.StatusServiceUnavailable})
	w.configure(acme())
	for _, token := range tokens {
		require.True(t, w.works(token))
		page, err := w.Logout(w.ctx, token, "")
		require.NoError(t, err)
		require.Empty(t, page)
		require.False(t, w.works(token))
	}
	require.Equal(t, 2, w.events("user_logout"))
}
