package connect_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault/connect"
)

func (w *world) paste(by authz.Actor, service string, token connect.Token) *connect.Connection {
	w.t.Helper()
	c, err := w.Connect(w.ctx, by, service, token)
	require.NoError(w.t, err)
	return c
}

func TestPastedTokens(t *testing.T) {
	w := standardWorld(t)
	require.ErrorIs(t, w.failure("notion", ""), connect.ErrNotConnected)
	for _, pasted := range []string{"ntn_1", " ntn_1\r\n", "Bearer  ntn_1", "\ufeffntn_1\u200b\u00a0"} {
		c := w.paste(sarah, "notion", connect.Token{AccessToken: pasted, Scope: " a, b a,,c\n"})
		require.Equal(t, []string{"a", "b", "c"}, c.Scopes)
		require.Equal(t, "ntn_1", w.token(sarah, "notion", ""))
		require.Equal(t, []*connect.Connection{c}, w.connections(sarah))
	}
	for cause, token := range map[string]connect.Token{
		"access_token is required": {AccessToken: " "},
		"access_token has a space": {AccessToken: "one\r\ntwo"},
		"access_token is longer":   {AccessToken: strings.Repeat("a", 20_000)},
		"refresh_token has":        {AccessToken: "a", RefreshToken: "é"},
		"token_type":               {AccessToken: "a", TokenType: "mac"},
		"A scope has":              {AccessToken: "a", Scope: `["read"]`},
		"scopes are longer":        {AccessToken: "a", Scope: strings.Repeat("a ", 5000)},
		"expires_at":               {AccessToken: "a", ExpiresAt: time.UnixMilli(1).AddDate(50_000, 0, 0)},
	} {
		_, err := w.Connect(w.ctx, sarah, "notion", token)
		require.ErrorIs(t, err, authz.ErrInvalid)
		require.ErrorContains(t, err, cause)
	}
	_, err := w.Connect(w.ctx, sarah, crm, connect.Token{AccessToken: "a"})
	require.ErrorIs(t, err, authz.ErrMalformed)
	require.ErrorContains(t, err, "notion, slack, gdrive, gcalendar, gmail, github")
	_, err = w.Connect(w.ctx, operator, "notion", connect.Token{AccessToken: "a"})
	require.ErrorIs(t, err, authz.ErrForbidden)

	require.Equal(t, "ntn_1", w.token(sarah, "notion", ""))
	require.EqualValues(t, 1, w.secrets.Load(), "replaced versions are deleted")
	require.Len(t, w.events("service_connected"), 4)
	require.Empty(t, w.connections(bob))
	require.Empty(t, w.connections(stranger))
}

func TestAttach(t *testing.T) {
	w := standardWorld(t)
	first, err := w.Attach(w.ctx, sarah, crm, "")
	require.NoError(t, err)
	require.False(t, first.HasCredential)
	require.Empty(t, w.token(sarah, crm, "the server's shared bearer"))

	for _, bearer := range []string{"own\n", ""} {
		again, err := w.Attach(w.ctx, sarah, crm, bearer)
		require.NoError(t, err)
		require.Equal(t, first.ID, again.ID)
		require.True(t, again.HasCredential)
		require.Equal(t, "own", w.token(sarah, crm, ""))
	}
	require.ErrorIs(t, w.failure(crm, "own"), connect.ErrReconnect)
	_, err = w.Attach(w.ctx, sarah, "notion", "")
	require.ErrorIs(t, err, authz.ErrMalformed)
	_, err = w.Attach(w.ctx, sarah, crm, "two words")
	require.ErrorContains(t, err, "bearer has a space")
}

func TestWhoMayRevoke(t *testing.T) {
	w := standardWorld(t)
	for _, by := range []authz.Actor{sarah, admin, operator} {
		id := w.paste(sarah, "slack", connect.Token{AccessToken: "a"}).ID
		require.ErrorIs(t, w.Revoke(w.ctx, bob, id), authz.ErrNotFound)
		require.ErrorIs(t, w.Revoke(w.ctx, stranger, id), authz.ErrNotFound)
		require.ErrorIs(t, w.Disconnect(w.ctx, bob, "slack"), connect.ErrNotConnected)
		require.Equal(t, "a", w.token(sarah, "slack", ""))

		require.NoError(t, w.Revoke(w.ctx, by, id))
		require.ErrorIs(t, w.failure("slack", ""), connect.ErrNotConnected)
		require.ErrorIs(t, w.Revoke(w.ctx, by, id), authz.ErrNotFound)
		require.Equal(t, by.User, w.events("service_disconnected")[0].User)
	}
	require.Zero(t, w.secrets.Load())
}

func TestRemoveService(t *testing.T) {
	w := standardWorld(t)
	tokens := []string{w.authorize(sarah, crm), w.authorize(bob, crm)}
	unfinished := w.consent(admin, w.flow(crm))
	w.paste(sarah, "slack", connect.Token{AccessToken: "a"})
	_, err := w.Attach(w.ctx, stranger, crm, "")
	require.NoError(t, err)

	require.ErrorIs(t, w.RemoveService(w.ctx, sarah, crm), authz.ErrForbidden)
	require.NoError(t, w.RemoveService(w.ctx, admin, crm))
	require.Len(t, w.connections(sarah), 1)
	require.Empty(t, w.connections(bob))
	require.Len(t, w.connections(stranger), 1)
	require.False(t, w.live(tokens[0]) || w.live(tokens[1]))
	require.EqualValues(t, 1, w.secrets.Load())
	_, err = w.Finish(w.ctx, unfinished)
	require.ErrorContains(t, err, "state is unknown")
}

func TestCachesFollowConnections(t *testing.T) {
	w := standardWorld(t)
	other := w.newReplica()
	watch := func(r *replica) func() string {
		cache := store.NewCache(1, func(ctx context.Context, user string) (scopes string, err error) {
			connections, err := r.Connections(ctx, sarah.Org, user)
			for _, c := range connections {
				scopes += strings.Join(c.Scopes, " ")
			}
			return scopes, err
		})
		return func() string {
			scopes, _ := cache.Get(w.ctx, sarah.User)
			return scopes
		}
	}
	here, there := watch(w.replica), watch(other)
	expect := func(scopes string) {
		require.Equal(t, scopes, here())
		require.Eventually(t, func() bool { return there() == scopes }, 10*time.Second, 5*time.Millisecond)
	}
	expect("")
	for _, scopes := range []string{"a b", "a"} {
		w.paste(sarah, "slack", connect.Token{AccessToken: "t", Scope: scopes})
		expect(scopes)
	}
	require.NoError(t, w.Disconnect(w.ctx, sarah, "slack"))
	expect("")
}

func TestReveal(t *testing.T) {
	w := standardWorld(t, func(c *connect.Config) { c.Apps = nil })
	w.paste(sarah, "notion", connect.Token{AccessToken: "old", RefreshToken: "r", ExpiresAt: w.now()})
	require.NoError(t, w.failure("notion", ""), "the provider judges a pasted token that cannot be renewed")
	require.ErrorIs(t, w.failure("notion", "old"), connect.ErrReconnect)

	c, err := w.Reveal(w.ctx, operator, sarah.User, "notion", "agent-1")
	require.NoError(t, err)
	require.Equal(t, connect.Credential{AccessToken: "old", TokenType: "bearer", Scopes: []string{}, ExpiresAt: w.now()}, c)
	for _, by := range []authz.Actor{bob, admin} {
		_, err = w.Reveal(w.ctx, by, sarah.User, "notion", "")
		require.ErrorIs(t, err, authz.ErrForbidden)
	}
	_, err = w.Reveal(w.ctx, stranger, sarah.User, "notion", "")
	require.ErrorIs(t, err, connect.ErrNotConnected)
	events := w.events("token_revealed")
	require.Len(t, events, 1)
	require.Equal(t, []string{sarah.User, "agent-1"}, []string{events[0].User, events[0].Agent})

	w.log.Close()
	c, err = w.Reveal(w.ctx, operator, sarah.User, "notion", "")
	require.Error(t, err, "no record, no token")
	require.Empty(t, c.AccessToken)
}

func TestSecretsAreNowhereInTheClear(t *testing.T) {
	w := standardWorld(t)
	pending := w.consent(bob, w.flow(crm))
	first := w.authorize(sarah, crm)
	second := w.token(sarah, crm, first)
	w.answer(400, `{"error":"`+second+`","error_description":"`+second+`"}`)
	seen := w.failure(crm, second).Error() + w.logged.String()

	files, err := filepath.Glob(w.path + "*")
	require.NoError(t, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		seen += string(data)
	}
	require.True(t, strings.Contains(seen, "token_refreshed"), "the files are readable")
	for _, secret := range []string{first, second, "refresh-", w.provider.ClientSecret, pending.State, pending.Cookie} {
		require.False(t, strings.Contains(seen, secret), secret)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	w := standardWorld(t)
	good := w.config()
	app := func(service string, app connect.App) func(*connect.Config) {
		return func(c *connect.Config) {
			c.Services, c.Apps = []string{"gmail", "crm"}, map[string]connect.App{service: app}
		}
	}
	for cause, adjust := range map[string]func(*connect.Config){
		"Vault and Root are required": func(c *connect.Config) { c.Vault = nil },
		"public URL":                  func(c *connect.Config) { c.PublicURL = "deeplinq.test" },
		"allowed redirect":            func(c *connect.Config) { c.AllowedRedirects = []string{"*"} },
		"providers.google: there is":  app("google", connect.App{ClientID: "a", ClientSecret: "b"}),
		"providers.gmail needs":       app("gmail", connect.App{ClientID: "a"}),
		"providers.gmail.token_url":   app("gmail", connect.App{ClientID: "a", ClientSecret: "b", TokenURL: "/token"}),
		"providers.crm.auth_url":      app("crm", connect.App{ClientID: "a", ClientSecret: "b"}),
	} {
		cfg := good
		adjust(&cfg)
		_, err := connect.New(cfg)
		require.ErrorContains(t, err, cause)
	}
}

func TestCredentialIsServedFromMemory(t *testing.T) {
	w := standardWorld(t)
	token := w.authorize(sarah, crm)
	w.db.Close() // or the feed would bring this process's own commits round again
	w.token(sarah, crm, "")
	require.NoError(t, w.db.Store().Close())
	require.Equal(t, token, w.token(sarah, crm, ""))
}

func BenchmarkCredential(b *testing.B) {
	w := standardWorld(b)
	by := authz.Actor{Org: "default", User: "sarah.connor@example.com"}
	const service = "mcp:srv-65819f41-5fd0-4a14-bc46-9fed5431eb0e"
	w.authorize(by, service)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := w.Credential(w.ctx, by.Org, by.User, service, ""); err != nil {
			b.Fatal(err)
		}
	}
}
