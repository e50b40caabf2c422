// Package registry keeps each organization's external MCP servers: where they are, their sealed
// credentials, and a pinned snapshot of their tools.
//
// What a server offers changes only when an admin calls [Registry.Sync]. A tool whose definition
// has moved takes a new revision, which the grants made earlier do not trust, so its calls need
// approval until [Registry.Accept]. The gateway reads the result through [Registry.Sources].
//
// Methods that take an [authz.Actor] check it, and commit each change with its audit event.
package registry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/connect"
)

const (
	maxServers         = 100 // in one organization
	maxTools           = 10_000
	maxDefinitionBytes = 512 << 10
	maxGoneBytes       = 32 << 20
	cachedServers      = 4096
)

// Config configures a [Registry].
type Config struct {
	// DB, Audit, Vault, Connections and Egress are required.
	DB          *store.DB
	Audit       *audit.Log
	Vault       vault.Vault
	Connections *connect.Service
	Egress      *egress.Guard

	// Reserved lists the names that a slug cannot take.
	Reserved []string
	// Stdio holds the operator's stdio servers, by slug.
	Stdio map[string]StdioServer
	// MaxResult caps a call's reply, in bytes. The default is 4 MiB.
	MaxResult int
	// SyncTimeout bounds one listing of a server, and one OAuth discovery. The default is 30 s.
	SyncTimeout time.Duration
}

// A Registry holds the external servers. It is safe for concurrent use, and several processes
// may share its store.
type Registry struct {
	db          *store.DB
	audit       *audit.Log
	vault       vault.Vault
	connections *connect.Service
	egress      *egress.Guard
	reserved    []string
	stdio       map[string]StdioServer
	maxResult   int
	syncTimeout time.Duration

	records   *store.Table[record]
	snapshots *store.Table[snapshot]
	rosters   *store.Table[roster]
	sources   *store.Cache[*mcpgw.Source]
	clients   clientSet
	retries   retrySet
}

// New opens the registry. It pins each stdio server that has no snapshot yet, and waits for that;
// one that fails to start is logged and stays [Pending].
func New(ctx context.Context, cfg Config) (*Registry, error) {
	if cfg.DB == nil || cfg.Audit == nil || cfg.Vault == nil || cfg.Connections == nil || cfg.Egress == nil {
		return nil, errors.New("registry: DB, Audit, Vault, Connections and Egress are required")
	}
	r := &Registry{
		db: cfg.DB, audit: cfg.Audit, vault: cfg.Vault, connections: cfg.Connections, egress: cfg.Egress,
		reserved: cfg.Reserved, maxResult: cfg.MaxResult, syncTimeout: cmp.Or(cfg.SyncTimeout, 30*time.Second),
		records:   store.NewTable(cfg.DB, recordSchema),
		snapshots: store.NewTable(cfg.DB, snapshotSchema),
		rosters:   store.NewTable(cfg.DB, rosterSchema),
	}
	r.sources = store.NewCache(cachedServers, r.loadSource)
	if err := r.declareStdio(ctx, cfg.Stdio); err != nil {
		return nil, err
	}
	return r, nil
}

// Close ends every upstream session and stdio process.
func (r *Registry) Close() {
	r.retries.close()
	r.clients.close()
}
