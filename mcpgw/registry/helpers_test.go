package registry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
)

var (
	admin    = authz.Actor{Org: authz.DefaultOrg, User: "root@example.com", Role: authz.Admin}
	alice    = authz.Actor{Org: authz.DefaultOrg, User: "alice@example.com", Role: authz.Member}
	bob      = authz.Actor{Org: authz.DefaultOrg, User: "bob@example.com", Role: authz.Member}
	operator = authz.Actor{Org: authz.DefaultOrg, Role: authz.Operator}
	outsider = authz.Actor{Org: "other", User: "root@other.example", Role: authz.Admin}
)

// A world is one process's registry over real stores.
type world struct {
	testing.TB
	*registry.Registry
	ctx         context.Context
	path        string
	db          *store.DB
	audit       *audit.Log
	vault       *watchedVault
	connections *connect.Service
}

func newWorld(t testing.TB, adjust ...func(*registry.Config)) *world {
	return openWorld(t, filepath.Join(t.TempDir(), "test.db"), adjust...)
}

func openWorld(t testing.TB, path string, adjust ...func(*registry.Config)) *world {
	w := &world{TB: t, ctx: t.Context(), path: path}
	s, err := sqlite.Open(w.ctx, path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	w.db, err = store.NewDB(w.ctx, store.DBConfig{Store: s})
	require.NoError(t, err)
	t.Cleanup(w.db.Close)
	w.audit = audit.New(w.db)
	t.Cleanup(w.audit.Close)
	sealed, err := vault.NewSealed(w.ctx, w.db, make([]byte, vault.KeySize))
	require.NoError(t, err)
	w.vault = &watchedVault{Vault: sealed, live: map[string]bool{}}
	root, err := vault.RootSecret(w.ctx, w.db, sealed)
	require.NoError(t, err)
	guard, err := egress.New([]string{"127.0.0.1/32"})
	require.NoError(t, err)
	t.Cleanup(guard.Client().CloseIdleConnections)
	w.connections, err = connect.New(connect.Config{
		DB: w.db, Audit: w.audit, Vault: w.vault, Root: root, PublicURL: "http://127.0.0.1:8000", Egress: guard.Client(),
		OnConnect: func(ctx context.Context, by authz.Actor, c *connect.Connection) { _ = w.Connected(ctx, by, c) },
	})
	require.NoError(t, err)
	t.Cleanup(w.connections.Close)
	cfg := registry.Config{DB: w.db, Audit: w.audit, Vault: w.vault, Connections: w.connections, Egress: guard, Reserved: []string{"notion"}}
	for _, f := range adjust {
		f(&cfg)
	}
	w.Registry, err = registry.New(w.ctx, cfg)
	require.NoError(t, err)
	t.Cleanup(w.Close)
	return w
}

func allowOnly(t testing.TB, destinations ...string) func(*registry.Config) {
	guard, err := egress.New(destinations)
	require.NoError(t, err)
	return func(cfg *registry.Config) { cfg.Egress = guard }
}

// A watchedVault counts what it holds, and can fail to read one server's secrets.
type watchedVault struct {
	vault.Vault
	mu     sync.Mutex
	live   map[string]bool
	broken string
}

func (v *watchedVault) Put(ctx context.Context, key vault.Key, value []byte) (string, error) {
	version, err := v.Vault.Put(ctx, key, value)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.live[version] = true
	return version, err
}

func (v *watchedVault) Get(ctx context.Context, key vault.Key, version string) ([]byte, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if key.Name == v.broken {
		return nil, fmt.Errorf("the vault is down")
	}
	return v.Vault.Get(ctx, key, version)
}

func (v *watchedVault) Delete(ctx context.Context, key vault.Key, version string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.live, version)
	return v.Vault.Delete(ctx, key, version)
}

func (v *watchedVault) breakReads(serverID string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.broken = serverID
}

func serve(t testing.TB, h http.Handler) string {
	srv := httptest.NewServer(h)
	t.Cleanup(srv.Close)
	return srv.URL + "/mcp"
}

func tool(name, description string) mcpmock.Tool {
	return mcpmock.Tool{JSON: fmt.Sprintf(`{"name":%s,"description":%s,"inputSchema":{"type":"object"}}`, encode(name), encode(description))}
}

func tools(names ...string) []mcpmock.Tool {
	var all []mcpmock.Tool
	for _, name := range names {
		all = append(all, tool(name, "Does "+name+"."))
	}
	return all
}

func encode(v any) string {
	b, _ := json.Marshal(v)
	return string(b)
}

func only(bearers ...string) func(string) bool {
	return func(bearer string) bool { return slices.Contains(bearers, bearer) }
}

// add starts a mock and registers it.
func (w *world) add(in registry.Registration, cfg mcpmock.Config) (*registry.Server, *mcpmock.Server) {
	w.Helper()
	mock := mcpmock.New(cfg)
	in.URL = serve(w.TB, mock) + in.URL
	server, err := w.Register(w.ctx, admin, in)
	require.NoError(w, err)
	return server, mock
}

func (w *world) addTools(slug string, list ...mcpmock.Tool) (*registry.Server, *mcpmock.Server) {
	w.Helper()
	return w.add(registry.Registration{Slug: slug}, mcpmock.Config{Tools: list})
}

func (w *world) sync(id string) *registry.SyncResult {
	w.Helper()
	result, err := w.Sync(w.ctx, admin, id)
	require.NoError(w, err)
	return result
}

func (w *world) update(id string, p registry.Patch) *registry.Server {
	w.Helper()
	server, err := w.Update(w.ctx, admin, id, p)
	require.NoError(w, err)
	return server
}

// source returns nil for a server that is not offered.
func (w *world) source(slug string) *mcpgw.Source {
	w.Helper()
	sources, err := w.Sources(w.ctx, admin.Org)
	require.NoError(w, err)
	for _, s := range sources {
		if s.Name == slug {
			return &s
		}
	}
	return nil
}

func (w *world) offer(slug, name string) authz.Offer { return w.source(slug).External.Pins[name].Offer }

// call runs a tool as the pipeline would, with the user's credential if they have one.
func (w *world) call(by authz.Actor, slug, name, arguments string) (string, error) {
	w.Helper()
	source := w.source(slug)
	require.NotNil(w, source)
	credential, _ := w.connections.Credential(w.ctx, by.Org, by.User, source.Connection, "")
	result, err := source.Backend.Call(w.ctx, &mcpgw.Call{
		Principal: authz.Principal{Org: by.Org, User: by.User}, Tool: name, Arguments: json.RawMessage(arguments),
		Credential: credential.AccessToken, Relay: mcpgw.Relay{Method: "tools/call", Name: name},
	})
	return string(result), err
}

func (w *world) mustCall(by authz.Actor, slug, name string) string {
	w.Helper()
	result, err := w.call(by, slug, name, "{}")
	require.NoError(w, err)
	return result
}

// events returns the events of a type, or all of them, newest first.
func (w *world) events(eventType string) []audit.Event {
	w.Helper()
	events, _, err := w.audit.Events(w.ctx, admin, audit.Query{Type: eventType})
	require.NoError(w, err)
	return events
}

func last(mock *mcpmock.Server, method string) *mcpmock.Call {
	calls := mock.Calls(method)
	return calls[len(calls)-1]
}

func toolNames(s *registry.Server) (names []string) {
	for _, t := range s.Tools {
		names = append(names, t.Name)
	}
	return names
}

func changeNames(changes []registry.ToolChange) (names []string) {
	for _, c := range changes {
		names = append(names, c.Name)
	}
	return names
}
