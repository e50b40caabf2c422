package sso_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/oidcmock"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
)

const (
	sarah    = "sarah@acme.com"
	password = "a long password"
	interval = 15 * time.Minute
)

type claims = oidcmock.Claims

var operator = authz.Actor{Org: authz.DefaultOrg, Role: authz.Operator}

func person(email string, extra ...any) claims {
	c := claims{"email": email, "email_verified": true, "name": "Sarah Chen"}
	for i := 0; i < len(extra); i += 2 {
		c[extra[i].(string)] = extra[i+1]
	}
	return c
}

// A world is one store and one provider, which knows Sarah as the subject "s". Its clock stands still.
type world struct {
	*replica
	t        *testing.T
	ctx      context.Context
	dir      string
	name     string
	idp      *oidcmock.Server
	settings sso.Settings

	elapsed atomic.Int64
	held    atomic.Int64 // refresh tokens in the vault
}

type replica struct {
	*sso.Service
	accounts *account.Service
	db       *store.DB
}

func newWorld(t *testing.T, flavour oidcmock.Flavour, p sso.Provider) *world {
	t.Parallel()
	w := &world{t: t, ctx: t.Context(), dir: t.TempDir(), name: string(flavour)}
	w.idp = oidcmock.New(t, flavour, w.now)
	w.idp.SetUser("s", person(sarah))
	t.Cleanup(w.requireNoTokenOnDisk)
	w.configure(p)
	return w
}

func acme() sso.Provider { return sso.Provider{Join: sso.Join{Domains: []string{"acme.com"}}} }

// configure carries on in a new process, with another configuration of the provider.
func (w *world) configure(p sso.Provider) {
	if p.Issuer == "" {
		p.Issuer = w.idp.Issuer
	}
	if p.ClientID == "" {
		p.ClientID, p.ClientSecret = oidcmock.ClientID, oidcmock.ClientSecret
	}
	w.settings.Providers = map[string]sso.Provider{w.name: p}
	w.replica = w.newReplica()
}

func (w *world) now() time.Time {
	return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(w.elapsed.Load()))
}

func (w *world) advance(d time.Duration) { w.elapsed.Add(int64(d)) }

func (w *world) config() sso.Config {
	t := w.t
	logged, err := os.OpenFile(filepath.Join(w.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	data, err := sqlite.Open(w.ctx, filepath.Join(w.dir, "store.db"))
	require.NoError(t, err)
	db, err := store.NewDB(w.ctx, store.DBConfig{Store: data, Now: w.now, Logger: slog.New(slog.NewTextHandler(logged, nil))})
	require.NoError(t, err)
	trail := audit.New(db)
	t.Cleanup(func() {
		trail.Close()
		db.Close()
		data.Close()
		logged.Close()
	})
	sealed, err := vault.NewSealed(w.ctx, db, make([]byte, vault.KeySize))
	require.NoError(t, err)
	keys, err := delegation.OpenKeys(w.ctx, db, trail, sealed)
	require.NoError(t, err)
	root, err := vault.RootSecret(w.ctx, db, sealed)
	require.NoError(t, err)
	return sso.Config{
		Settings: w.settings, DB: db, Audit: trail, Vault: countingVault{sealed, &w.held}, Root: root,
		Accounts:  account.New(account.Config{DB: db, Audit: trail, Keys: keys, NoPasswordLogin: w.settings.DisablePasswordLogin}),
		PublicURL: "https://deeplinq.test", AllowedRedirects: []string{"https://app.test/in"},
	}
}

func (w *world) newReplica() *replica {
	cfg := w.config()
	s, err := sso.New(cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(s.Close)
	return &replica{s, cfg.Accounts, cfg.DB}
}

type countingVault struct {
	vault.Vault
	held *atomic.Int64
}

func (v countingVault) Put(ctx context.Context, key vault.Key, value []byte) (string, error) {
	v.held.Add(1)
	return v.Vault.Put(ctx, key, value)
}

func (v countingVault) Delete(ctx context.Context, key vault.Key, version string) error {
	v.held.Add(-1)
	return v.Vault.Delete(ctx, key, version)
}

// requireNoTokenOnDisk searches the database, with its audit trail, and the log after every test.
func (w *world) requireNoTokenOnDisk() {
	files, err := filepath.Glob(filepath.Join(w.dir, "*"))
	require.NoError(w.t, err)
	issued, _, _ := w.idp.Tokens()
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(w.t, err)
		for _, secret := range append(issued, oidcmock.ClientSecret) {
			require.False(w.t, bytes.Contains(text, []byte(secret)), "%s holds a credential", file)
		}
	}
}

func (w *world) begin() sso.Started {
	w.t.Helper()
	started, err := w.Begin(w.ctx, sso.Request{Provider: w.name})
	require.NoError(w.t, err)
	return started
}

// visit returns the callback of the browser that began a flow.
func (w *world) visit(started sso.Started, subject string) sso.Callback {
	w.t.Helper()
	q := w.idp.SignIn(started.URL, subject).Query()
	return sso.Callback{Provider: w.name, Code: q.Get("code"), State: q.Get("state"), Issuer: q.Get("iss"), Navigation: true, Cookie: started.Cookie}
}

func (w *world) try(subject string) (sso.Login, error) {
	w.t.Helper()
	return w.Finish(w.ctx, w.visit(w.begin(), subject))
}

func (w *world) login(subject string) sso.Login {
	w.t.Helper()
	login, err := w.try(subject)
	require.NoError(w.t, err)
	return login
}

func (w *world) refuses(subject string, kind error, message string) {
	w.t.Helper()
	_, err := w.try(subject)
	require.ErrorIs(w.t, err, kind)
	require.ErrorContains(w.t, err, message)
}

func (w *world) works(token string) bool {
	w.t.Helper()
	_, err := w.accounts.Authenticate(w.ctx, token)
	if err != nil {
		require.ErrorIs(w.t, err, authz.ErrUnauthenticated)
	}
	return err == nil
}

func (w *world) user(email string) account.User {
	w.t.Helper()
	u, err := w.accounts.User(w.ctx, operator, email)
	require.NoError(w.t, err)
	return u
}

func (w *world) withPassword(email string) (token string) {
	w.t.Helper()
	c := account.Credentials{Email: email, Password: password}
	_, err := w.accounts.CreateUser(w.ctx, operator, account.NewUser{Credentials: c})
	require.NoError(w.t, err)
	token, _, err = w.accounts.Login(w.ctx, c, "")
	require.NoError(w.t, err)
	return token
}

func (w *world) events(kind string) int {
	w.t.Helper()
	_, total, err := w.db.Store().Events(w.ctx, store.EventFilter{Org: authz.DefaultOrg, Type: kind}, 0, 1)
	require.NoError(w.t, err)
	return total
}

func (w *world) recheckAfter(d time.Duration) error {
	w.advance(d)
	return w.Recheck(w.ctx)
}

func (w *world) refreshes() int {
	_, _, n := w.idp.Tokens()
	return n
}

func query(t *testing.T, raw string) url.Values {
	t.Helper()
	u, err := url.Parse(raw)
	require.NoError(t, err)
	return u.Query()
}
