package connect_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const nearExpiry = time.Hour - 30*time.Second

func TestParallelCallsOnTwoReplicasRefreshOnce(t *testing.T) {
	w := standardWorld(t)
	replicas := []*replica{w.replica, w.newReplica()}
	current := w.authorize(sarah, crm)
	for round := 1; round <= 4; round++ {
		rejected := ""
		if round%2 == 0 {
			w.provider.DropAccessTokens()
			rejected = current
		} else {
			w.advance(time.Hour)
		}
		var wg sync.WaitGroup
		for i := range 20 {
			wg.Go(func() {
				c, err := replicas[i%2].Credential(w.ctx, sarah.Org, sarah.User, crm, rejected)
				assert.NoError(t, err)
				assert.True(t, w.live(c.AccessToken))
			})
		}
		wg.Wait()
		current = w.token(sarah, crm, current)
		require.Equal(t, round, w.provider.Counts().Refreshes)
	}
	require.EqualValues(t, 1, w.secrets.Load())
	require.Len(t, w.events("token_refreshed"), 4)
}

func TestEveryReplicaMovesToTheNewToken(t *testing.T) {
	w := standardWorld(t)
	other := w.newReplica()
	serves := func(token string) {
		require.Eventually(t, func() bool {
			c, _ := other.Credential(w.ctx, sarah.Org, sarah.User, crm, "")
			return c.AccessToken == token
		}, 10*time.Second, time.Millisecond)
	}
	old := w.authorize(sarah, crm)
	serves(old)
	fresh := w.token(sarah, crm, old)
	require.NotEqual(t, old, fresh)
	require.Equal(t, fresh, w.token(sarah, crm, ""))
	serves(fresh)
}

func TestReplyWithoutRefreshTokenKeepsTheOldOne(t *testing.T) {
	w := newWorld(t, oauthmock.Google, oauthmock.Config{})
	w.authorize(sarah, "gmail")
	for range 3 {
		w.advance(time.Hour)
		require.True(t, w.live(w.token(sarah, "gmail", "")))
	}
}

func TestRefreshAheadOfExpiry(t *testing.T) {
	for lifetime, due := range map[time.Duration]time.Duration{time.Hour: 59 * time.Minute, 20 * time.Second: 10 * time.Second} {
		w := newWorld(t, oauthmock.New, oauthmock.Config{Lifetime: lifetime})
		first := w.authorize(sarah, crm)
		w.advance(due - time.Second)
		require.Equal(t, first, w.token(sarah, crm, ""))
		w.advance(time.Second)
		require.Eventually(t, func() bool { return w.token(sarah, crm, "") != first }, 10*time.Second, time.Millisecond)
		require.Equal(t, 1, w.provider.Counts().Refreshes)
	}
}

func TestPassingFailuresKeepTheConnection(t *testing.T) {
	w := standardWorld(t)
	token := w.authorize(sarah, crm)
	w.advance(nearExpiry)
	w.answer(503, "")
	require.Equal(t, token, w.token(sarah, crm, ""), "a valid token stays in use")
	require.ErrorIs(t, w.failure(crm, token), authz.ErrUpstream)
	w.provider.Intercept(nil)
	require.Equal(t, token, w.token(sarah, crm, ""), "the provider gets a rest")

	w.advance(time.Minute)
	for _, reply := range []struct {
		status int
		body   string
	}{
		{500, `{"error":"invalid_grant"}`}, {429, ""}, {401, "<html>"}, {307, ""}, {200, "<html>"}, {200, "{}"},
		{200, `{"ok":false,"error":"ratelimited"}`}, {200, `{"access_token":"a\nb"}`}, {200, strings.Repeat(" ", 1<<20)},
	} {
		w.answer(reply.status, reply.body)
		require.ErrorIs(t, w.failure(crm, ""), authz.ErrUpstream, "%d %.40s", reply.status, reply.body)
	}
	w.provider.Intercept(nil)
	require.True(t, w.live(w.token(sarah, crm, "")))
}

func TestRedirectsOfTheTokenEndpointAreNotFollowed(t *testing.T) {
	w := newWorld(t, oauthmock.Google, oauthmock.Config{})
	token := w.authorize(sarah, "gmail")
	w.provider.Intercept(func(rw http.ResponseWriter, r *http.Request) bool {
		w.provider.Intercept(nil)
		http.Redirect(rw, r, w.provider.TokenURL, http.StatusTemporaryRedirect)
		return true
	})
	require.ErrorIs(t, w.failure("gmail", token), authz.ErrUpstream)
}

func TestRefusedRefreshTokenIsNotSentAgain(t *testing.T) {
	w := standardWorld(t)
	token := w.authorize(sarah, crm)
	w.provider.RevokeAll()
	w.advance(nearExpiry)
	require.Equal(t, token, w.token(sarah, crm, ""), "the access token is tried until it expires")
	w.advance(time.Minute)
	for range 2 {
		require.ErrorIs(t, w.failure(crm, ""), connect.ErrReconnect)
	}
	require.Equal(t, 1, w.provider.Counts().Refreshes)
	require.False(t, w.connections(sarah)[0].Refreshable)
	require.Len(t, w.events("token_refresh_refused"), 1)
	require.True(t, w.live(w.authorize(sarah, crm)))
}

func TestRefreshOnlyNarrowsScopes(t *testing.T) {
	w := standardWorld(t)
	token := w.authorize(sarah, crm, "read", "write")
	w.answer(200, `{"access_token":"new","expires_in":"120","scope":"read admin"}`)
	c, err := w.Credential(w.ctx, sarah.Org, sarah.User, crm, token)
	require.NoError(t, err)
	require.Equal(t, connect.Credential{AccessToken: "new", TokenType: "Bearer", Scopes: []string{"read"}, ExpiresAt: w.now().Add(2 * time.Minute)}, c)
	require.Equal(t, []string{"read"}, w.connections(sarah)[0].Scopes)
}

func TestRefreshKeepsThePastedScopes(t *testing.T) {
	w := newWorld(t, oauthmock.GitHub, oauthmock.Config{})
	w.paste(sarah, "github", connect.Token{AccessToken: "old", RefreshToken: "r", Scope: "public_repo"})
	w.answer(200, `{"access_token":"new","scope":"repo"}`)
	require.Equal(t, "new", w.token(sarah, "github", "old"))
	require.Equal(t, []string{"public_repo"}, w.connections(sarah)[0].Scopes)
}

func TestRotatedTokenSurvivesCancellationVaultFailureAndShutdown(t *testing.T) {
	w := standardWorld(t)
	token := w.authorize(sarah, crm)
	arrived, release := w.stall()
	ctx, cancel := context.WithCancel(w.ctx)
	go func() {
		<-arrived
		cancel()
	}()
	_, err := w.Credential(ctx, sarah.Org, sarah.User, crm, token)
	require.ErrorIs(t, err, context.Canceled)
	w.vaultFailures.Store(2)
	release()
	w.Close()
	require.Len(t, w.events("token_refreshed"), 1)

	w.replica = w.newReplica()
	w.advance(time.Hour)
	require.True(t, w.live(w.token(sarah, crm, "")))
}

// refreshing starts a refresh of Sarah's token that the provider holds up, and returns a
// function that lets it go on and waits for its outcome.
func (w *world) refreshing(token string) (finish func() (connect.Credential, error)) {
	arrived, release := w.stall()
	var c connect.Credential
	var err error
	var wg sync.WaitGroup
	wg.Go(func() { c, err = w.Credential(w.ctx, sarah.Org, sarah.User, crm, token) })
	<-arrived
	return func() (connect.Credential, error) {
		release()
		wg.Wait()
		return c, err
	}
}

func TestDisconnectDuringRefresh(t *testing.T) {
	for _, providerRevokes := range []bool{true, false} {
		w := standardWorld(t)
		token := w.authorize(sarah, crm)
		finish := w.refreshing(token)
		if !providerRevokes {
			w.answer(503, "")
		}
		require.NoError(t, w.Disconnect(w.ctx, sarah, crm))
		w.provider.Intercept(nil)
		_, err := finish()
		require.ErrorIs(t, err, connect.ErrNotConnected)
		require.False(t, w.live(token))
		require.Zero(t, w.secrets.Load())
	}
}

func TestNewConnectionWinsOverARefresh(t *testing.T) {
	w := standardWorld(t)
	finish := w.refreshing(w.authorize(sarah, crm))
	_, err := w.Attach(w.ctx, sarah, crm, "newer")
	require.NoError(t, err)
	c, err := finish()
	require.NoError(t, err)
	require.Equal(t, "newer", c.AccessToken)
	require.EqualValues(t, 1, w.secrets.Load())
}

func TestLockOfAStuckReplicaLapses(t *testing.T) {
	w := standardWorld(t)
	other := w.newReplica()
	token := w.authorize(sarah, crm)
	w.advance(nearExpiry)
	finish := w.refreshing(token)
	c, err := other.Credential(w.ctx, sarah.Org, sarah.User, crm, "")
	require.NoError(t, err)
	require.Equal(t, token, c.AccessToken)

	w.advance(time.Minute)
	c, err = other.Credential(w.ctx, sarah.Org, sarah.User, crm, "")
	require.NoError(t, err)
	require.True(t, w.live(c.AccessToken))
	late, err := finish()
	require.NoError(t, err)
	require.Equal(t, c, late, "the late refusal overwrites nothing")
}

func TestManualRefresh(t *testing.T) {
	w := standardWorld(t)
	token := w.authorize(sarah, crm)
	w.paste(sarah, "notion", connect.Token{AccessToken: token})
	for _, c := range []struct {
		by          authz.Actor
		service     string
		force, want bool
	}{{operator, crm, false, false}, {sarah, "notion", true, false}, {sarah, crm, true, true}} {
		credential, refreshed, err := w.Refresh(w.ctx, c.by, sarah.User, c.service, c.force)
		require.NoError(t, err)
		require.Equal(t, c.want, refreshed)
		require.Equal(t, c.want, credential.AccessToken != token)
	}
	require.Len(t, w.events("token_revealed"), 1)
	_, _, err := w.Refresh(w.ctx, bob, sarah.User, crm, true)
	require.ErrorIs(t, err, authz.ErrForbidden)
	_, _, err = w.Refresh(w.ctx, sarah, sarah.User, "slack", true)
	require.ErrorIs(t, err, connect.ErrNotConnected)
}
