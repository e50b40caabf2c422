package connect_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const googleScope = "https://www.googleapis.com/auth/"

// The fakes answer only at the providers' real URLs, so this also pins those.
func TestEachProvider(t *testing.T) {
	for _, c := range []struct {
		service string
		fake    fake
		scopes  []string
	}{
		{"notion", oauthmock.Notion, []string{"read_content"}},
		{"slack", oauthmock.Slack, []string{"channels:read", "channels:history", "search:read", "users:read", "chat:write", "reactions:write"}},
		{"gdrive", oauthmock.Google, []string{googleScope + "drive.readonly"}},
		{"gcalendar", oauthmock.Google, []string{googleScope + "calendar.readonly"}},
		{"gmail", oauthmock.Google, []string{googleScope + "gmail.readonly"}},
		{"github", oauthmock.GitHub, []string{"public_repo"}},
		{crm, oauthmock.New, []string{}},
	} {
		t.Run(c.service, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, c.fake, oauthmock.Config{Lifetime: time.Hour})
			callback := w.consent(sarah, w.flow(c.service))
			callback.Code = "wrong"
			_, err := w.Finish(w.ctx, callback)
			require.ErrorIs(t, err, authz.ErrMalformed)
			require.Equal(t, 1, w.provider.Counts().Exchanges, "a code is posted once")

			token := w.authorize(sarah, c.service)
			for range 2 { // the second needs the refresh token that the first left
				w.provider.DropAccessTokens()
				credential, err := w.Credential(w.ctx, sarah.Org, sarah.User, c.service, token)
				require.NoError(t, err)
				token = credential.AccessToken
				require.True(t, w.live(token))
				require.Equal(t, c.scopes, credential.Scopes)
				require.Regexp(t, "^[Bb]earer$", credential.TokenType)
				require.Equal(t, c.service == "notion", credential.ExpiresAt.IsZero())
			}
			require.NoError(t, w.Disconnect(w.ctx, sarah, c.service))
			require.False(t, w.live(token))
			require.Zero(t, w.secrets.Load())

			token = w.authorize(sarah, c.service)
			w.provider.RevokeAll()
			require.ErrorIs(t, w.failure(c.service, token), connect.ErrReconnect)
		})
	}
}

func TestScopesAreWhatWasGranted(t *testing.T) {
	for _, c := range []struct {
		name, service   string
		fake            fake
		cfg             oauthmock.Config
		requested, want []string
	}{
		{"capabilities", "notion", oauthmock.Notion, oauthmock.Config{Grantable: []string{"insert_content", "update_content"}}, nil, []string{"insert_content", "update_content"}},
		{"a subset", "gmail", oauthmock.Google, oauthmock.Config{Grantable: []string{googleScope + "gmail.labels"}}, []string{"gmail.labels", "https://mail.google.com/"}, []string{googleScope + "gmail.labels"}},
		{"commas", "github", oauthmock.GitHub, oauthmock.Config{}, []string{"repo", "read:org"}, []string{"repo", "read:org"}},
		{"none", "github", oauthmock.GitHub, oauthmock.Config{Grantable: []string{}}, []string{"repo"}, []string{}},
		{"a GitHub App", "github", oauthmock.GitHub, oauthmock.Config{App: true}, []string{"repo"}, []string{"repo"}},
		{"no rotation", "slack", oauthmock.Slack, oauthmock.Config{}, []string{"im:read im:history"}, []string{"im:read", "im:history"}},
	} {
		w := newWorld(t, c.fake, c.cfg)
		w.authorize(sarah, c.service, c.requested...)
		require.Equal(t, c.want, w.connections(sarah)[0].Scopes, c.name)
	}
}

func TestFailedIntrospectionKeepsTheToken(t *testing.T) {
	w := newWorld(t, oauthmock.Notion, oauthmock.Config{Grantable: []string{"read_content", "update_content"}})
	w.provider.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { return r.URL.Path == "/v1/oauth/introspect" })
	require.True(t, w.live(w.authorize(sarah, "notion")))
	require.Equal(t, []string{"read_content"}, w.connections(sarah)[0].Scopes)
}

func TestSlackBotTokenIsNeverTaken(t *testing.T) {
	w := newWorld(t, oauthmock.Slack, oauthmock.Config{})
	callback := w.consent(sarah, w.flow("slack"))
	w.answer(200, `{"ok":true,"access_token":"xoxb-1","token_type":"bot","authed_user":{"id":"U1"}}`)
	_, err := w.Finish(w.ctx, callback)
	require.ErrorIs(t, err, authz.ErrUpstream)
}

func TestGoogleIsRevokedWithTheLastConnection(t *testing.T) {
	w := newWorld(t, oauthmock.Google, oauthmock.Config{})
	w.authorize(sarah, "gmail")
	drive := w.authorize(sarah, "gdrive")
	w.provider.SignIn("U2")
	bobs := w.authorize(bob, "gdrive")

	require.NoError(t, w.Disconnect(w.ctx, sarah, "gmail"))
	require.True(t, w.live(drive))
	require.NoError(t, w.Disconnect(w.ctx, sarah, "gdrive"))
	require.False(t, w.live(drive))
	require.True(t, w.live(bobs))
}

func TestSharedAccountIsRevokedWithItsLastUser(t *testing.T) {
	for service, fake := range map[string]fake{"slack": oauthmock.Slack, "notion": oauthmock.Notion} {
		w := newWorld(t, fake, oauthmock.Config{})
		w.authorize(sarah, service)
		token := w.authorize(bob, service)
		require.NoError(t, w.Disconnect(w.ctx, sarah, service))
		require.True(t, w.live(token))
		require.NoError(t, w.Disconnect(w.ctx, bob, service))
		require.False(t, w.live(token))
	}
}

func TestDisconnectWithoutRevocation(t *testing.T) {
	w := newWorld(t, oauthmock.GitHub, oauthmock.Config{})
	token := w.authorize(sarah, "github")
	w.paste(bob, "github", connect.Token{AccessToken: token})
	require.NoError(t, w.Disconnect(w.ctx, bob, "github"))
	require.True(t, w.live(token), "a pasted token is left alone")

	w.answer(503, "")
	require.NoError(t, w.Disconnect(w.ctx, sarah, "github"), "a failing provider stops no disconnect")
	require.Zero(t, w.secrets.Load())
	require.Contains(t, w.logged.String(), "not revoked")
}

func TestAppSettings(t *testing.T) {
	w := newWorld(t, oauthmock.Google, oauthmock.Config{})
	p := w.provider
	use := func(app connect.App) {
		w.adjust = []func(*connect.Config){func(c *connect.Config) { c.Apps["gmail"] = app }}
		w.replica = w.newReplica()
	}
	for _, app := range []connect.App{{KeepGrant: true}, {AuthURL: p.AuthURL, TokenURL: p.TokenURL}} {
		app.ClientID, app.ClientSecret, app.Scopes = p.ClientID, p.ClientSecret+"\n", []string{"gmail.labels"}
		use(app)
		token := w.authorize(sarah, "gmail")
		require.Equal(t, []string{googleScope + "gmail.labels"}, w.connections(sarah)[0].Scopes)
		require.NoError(t, w.Disconnect(w.ctx, sarah, "gmail"))
		require.True(t, w.live(token))
	}

	token := w.authorize(sarah, "gmail")
	use(connect.App{ClientID: p.ClientID, ClientSecret: "mistyped"})
	err := w.failure("gmail", token)
	require.ErrorIs(t, err, authz.ErrUpstream)
	require.ErrorContains(t, err, "client_secret under providers.gmail")
	use(connect.App{ClientID: p.ClientID, ClientSecret: p.ClientSecret})
	require.NotEqual(t, token, w.token(sarah, "gmail", token), "the operator's mistake costs no connection")
}
