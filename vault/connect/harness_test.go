package connect_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const (
	publicURL = "https://deeplinq.test"
	crm       = "mcp:crm"
)

var (
	sarah    = authz.Actor{Org: "acme", User: "sarah", Role: authz.Member}
	bob      = authz.Actor{Org: "acme", User: "bob", Role: authz.Member}
	admin    = authz.Actor{Org: "acme", User: "ada", Role: authz.Admin}
	operator = authz.Actor{Org: "acme", Role: authz.Operator}
	stranger = authz.Actor{Org: "other", User: "sarah", Role: authz.Admin}

	services = []string{"notion", "slack", "gdrive", "gcalendar", "gmail", "github"}
)

type fake func(testing.TB, oauthmock.Config) *oauthmock.Server

// A world is one store and one fake provider, which serves every service. Its clock stands still.
type world struct {
	*replica
	t        testing.TB
	ctx      context.Context
	path     string
	provider *oauthmock.Server
	adjust   []func(*connect.Config)

	elapsed       atomic.Int64
	secrets       atomic.Int64 // connections' versions in the vault
	vaultFailures atomic.Int64 // how many of the next writes fail
	logged        syncBuffer
}

type replica struct {
	*connect.Service
	db  *store.DB
	log *audit.Log
}

func newWorld(t testing.TB, start fake, cfg oauthmock.Config, adjust ...func(*connect.Config)) *world {
	w := &world{t: t, ctx: t.Context(), path: filepath.Join(t.TempDir(), "store.db"), adjust: adjust}
	cfg.Now = w.now
	w.provider = start(t, cfg)
	w.replica = w.newReplica()
	return w
}

func standardWorld(t testing.TB, adjust ...func(*connect.Config)) *world {
	return newWorld(t, oauthmock.New, oauthmock.Config{}, adjust...)
}

func (w *world) now() time.Time {
	return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(w.elapsed.Load()))
}

func (w *world) advance(d time.Duration) { w.elapsed.Add(int64(d)) }

func (w *world) config() connect.Config {
	s, err := sqlite.Open(w.ctx, w.path)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { s.Close() })
	db, err := store.NewDB(w.ctx, store.DBConfig{Store: s, Now: w.now, Logger: slog.New(slog.NewTextHandler(&w.logged, nil))})
	require.NoError(w.t, err)
	w.t.Cleanup(db.Close)
	log := audit.New(db)
	w.t.Cleanup(log.Close)
	sealed, err := vault.NewSealed(w.ctx, db, make([]byte, vault.KeySize))
	require.NoError(w.t, err)
	root, err := vault.RootSecret(w.ctx, db, sealed)
	require.NoError(w.t, err)
	guard, err := egress.New([]string{strings.TrimPrefix(w.provider.URL, "http://")})
	require.NoError(w.t, err)

	cfg := connect.Config{
		DB: db, Audit: log, Vault: watchedVault{sealed, w}, Root: root, Services: services, Apps: map[string]connect.App{},
		PublicURL: publicURL + "/", AllowedRedirects: []string{"https://app.test/done", "http://localhost:3000"},
		Client: &http.Client{Transport: w.provider}, Egress: guard.Client(),
	}
	for _, service := range services {
		cfg.Apps[service] = connect.App{ClientID: w.provider.ClientID, ClientSecret: w.provider.ClientSecret}
	}
	for _, adjust := range w.adjust {
		adjust(&cfg)
	}
	return cfg
}

func (w *world) newReplica() *replica {
	cfg := w.config()
	s, err := connect.New(cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(s.Close)
	return &replica{s, cfg.DB, cfg.Audit}
}

func (w *world) flow(service string, scopes ...string) connect.Flow {
	f, p := connect.Flow{Service: service, Scopes: scopes}, w.provider
	if strings.HasPrefix(service, "mcp:") {
		f.Provider = &connect.Provider{
			AuthURL: p.AuthURL, TokenURL: p.TokenURL, RevokeURL: p.RevokeURL, Issuer: p.URL, RequireIssuer: true,
			ClientID: p.ClientID, ClientSecret: p.ClientSecret, Resource: "https://crm.test/mcp",
		}
	}
	return f
}

// consent begins a flow and returns its callback, as the user's own browser would deliver it.
func (w *world) consent(by authz.Actor, f connect.Flow) connect.Callback {
	w.t.Helper()
	started, err := w.Begin(w.ctx, by, f)
	require.NoError(w.t, err)
	u := w.provider.Consent(started.URL)
	q := u.Query()
	require.Equal(w.t, w.CallbackURL(f.Service), (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String())
	return connect.Callback{
		Service: strings.Split(u.Path, "/")[4], Code: q.Get("code"), State: q.Get("state"), Issuer: q.Get("iss"),
		Navigation: true, Cookie: started.Cookie,
	}
}

// authorize runs a whole flow and returns the access token.
func (w *world) authorize(by authz.Actor, service string, scopes ...string) string {
	w.t.Helper()
	_, err := w.Finish(w.ctx, w.consent(by, w.flow(service, scopes...)))
	require.NoError(w.t, err)
	return w.token(by, service, "")
}

func (w *world) token(by authz.Actor, service, rejected string) string {
	w.t.Helper()
	c, err := w.Credential(w.ctx, by.Org, by.User, service, rejected)
	require.NoError(w.t, err)
	return c.AccessToken
}

// failure returns the error of asking for Sarah's token.
func (w *world) failure(service, rejected string) error {
	_, err := w.Credential(w.ctx, sarah.Org, sarah.User, service, rejected)
	return err
}

func (w *world) live(token string) bool {
	_, live := w.provider.Check(token)
	return live
}

func (w *world) connections(by authz.Actor) []*connect.Connection {
	connections, err := w.Connections(w.ctx, by.Org, by.User)
	require.NoError(w.t, err)
	return connections
}

func (w *world) events(eventType string) []audit.Event {
	events, _, err := w.log.Events(w.ctx, admin, audit.Query{Type: eventType})
	require.NoError(w.t, err)
	return events
}

// answer makes the provider give every request this reply.
func (w *world) answer(status int, body string) {
	w.provider.Intercept(func(rw http.ResponseWriter, _ *http.Request) bool {
		rw.Header().Set("Location", w.provider.URL+"/elsewhere")
		rw.WriteHeader(status)
		_, _ = rw.Write([]byte(body))
		return true
	})
}

// stall holds the provider's next request until release is called.
func (w *world) stall() (arrived <-chan struct{}, release func()) {
	in, out := make(chan struct{}), make(chan struct{})
	w.provider.Intercept(func(http.ResponseWriter, *http.Request) bool {
		w.provider.Intercept(nil)
		close(in)
		<-out
		return false
	})
	release = sync.OnceFunc(func() { close(out) })
	w.t.Cleanup(release)
	return in, release
}

type watchedVault struct {
	vault.Vault
	w *world
}

func (v watchedVault) Put(ctx context.Context, key vault.Key, value []byte) (string, error) {
	if v.w.vaultFailures.Add(-1) >= 0 {
		return "", errors.New("the vault is away")
	}
	v.w.secrets.Add(1)
	return v.Vault.Put(ctx, key, value)
}

func (v watchedVault) Delete(ctx context.Context, key vault.Key, version string) error {
	if _, err := v.Get(ctx, key, version); err == nil {
		v.w.secrets.Add(-1)
	}
	return v.Vault.Delete(ctx, key, version)
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
