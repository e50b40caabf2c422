package registry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
)

// A record is a stored server. Its snapshot is stored apart, and its secrets are in the vault.
type record struct {
	ID         string `json:"id"`
	Org        string `json:"org"`
	Slug       string `json:"slug"`
	Name       string `json:"name"`
	Stdio      bool   `json:"stdio,omitzero"`
	URL        string `json:"url,omitzero"`
	Status     Status `json:"status"`
	Unprefixed bool   `json:"unprefixed,omitzero"`

	ToolPolicies map[string]authz.Effect `json:"tool_policies,omitempty"`
	Scan         mcpgw.ScanPolicy        `json:"scan"`

	// Sealed is the vault's version of the secrets.
	Sealed      string   `json:"sealed,omitzero"`
	HasBearer   bool     `json:"has_bearer,omitzero"`
	HeaderNames []string `json:"header_names,omitempty"`
	// HeaderChanges counts replacements of the headers, each of which needs a new client.
	HeaderChanges int `json:"header_changes,omitzero"`

	OAuth *authServer `json:"oauth,omitzero"`
	// SyncUser is the admin whose own credential last listed the tools.
	SyncUser string `json:"sync_user,omitzero"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	SyncedAt  time.Time `json:"synced_at,omitzero"`
}

// A roster names an organization's servers. Every addition rewrites it, so the limit on their
// number holds across replicas.
type roster struct {
	Org    string            `json:"org"`
	BySlug map[string]string `json:"by_slug"`
}

var (
	recordSchema = store.Schema[record]{
		Kind: "mcp-server",
		ID:   func(rec *record) string { return rec.ID },
		Unique: func(rec *record) []string {
			if !rec.Unprefixed {
				return nil
			}
			return []string{store.Key("unprefixed", rec.Org)}
		},
	}
	snapshotSchema = store.Schema[snapshot]{Kind: "mcp-snapshot", ID: func(s *snapshot) string { return s.ServerID }}
	rosterSchema   = store.Schema[roster]{Kind: "mcp-roster", ID: func(r *roster) string { return r.Org }}
)

const servicePrefix = "mcp:"

// service names the server among a user's connections.
func (rec *record) service() string { return servicePrefix + rec.ID }

// perUser reports whether attaching runs the OAuth flow. A shared bearer takes its place.
func (rec *record) perUser() bool { return rec.OAuth != nil && !rec.HasBearer }

func (rec *record) details() serverDetails { return serverDetails{ServerID: rec.ID, Slug: rec.Slug} }

func (r *Registry) status(rec *record) Status {
	if rec.Stdio && r.stdio[rec.Slug].Organization != rec.Org {
		return Undeclared
	}
	return rec.Status
}

// orEmpty turns a missing record into the given one.
func orEmpty[T any](empty *T) func(*T, error) (*T, error) {
	return func(v *T, err error) (*T, error) {
		if errors.Is(err, store.ErrNotFound) {
			return empty, nil
		}
		return v, err
	}
}

func emptyRoster(org string) *roster { return &roster{Org: org, BySlug: map[string]string{}} }

func (r *Registry) loadRoster(ctx context.Context, org string) (*roster, error) {
	return orEmpty(emptyRoster(org))(r.rosters.Get(ctx, org))
}

func (r *Registry) readRoster(ctx context.Context, tx *store.Txn, org string) (*roster, error) {
	return orEmpty(emptyRoster(org))(r.rosters.Read(ctx, tx, org))
}

func (r *Registry) loadSnapshot(ctx context.Context, id string) (*snapshot, error) {
	return orEmpty(&snapshot{ServerID: id})(r.snapshots.Get(ctx, id))
}

func (r *Registry) readSnapshot(ctx context.Context, tx *store.Txn, id string) (*snapshot, error) {
	return orEmpty(&snapshot{ServerID: id})(r.snapshots.Read(ctx, tx, id))
}

// serverIDs returns the ids of an organization's servers, ordered by slug.
func (r *Registry) serverIDs(ctx context.Context, org string) ([]string, error) {
	known, err := r.loadRoster(ctx, org)
	if err != nil {
		return nil, err
	}
	ids := slices.Sorted(maps.Keys(known.BySlug))
	for i, slug := range ids {
		ids[i] = known.BySlug[slug]
	}
	return ids, nil
}

func errNoServer() error { return authz.Errorf(authz.ErrNotFound, "MCP server not found") }

// within makes another organization's server look like a missing one.
func within(org string, rec *record, err error) (*record, error) {
	if errors.Is(err, store.ErrNotFound) || err == nil && rec.Org != org {
		return nil, errNoServer()
	}
	return rec, err
}

func (r *Registry) find(ctx context.Context, org, id string) (*record, error) {
	rec, err := r.records.Get(ctx, id)
	return within(org, rec, err)
}

func (r *Registry) administer(ctx context.Context, by authz.Actor, id string) (*record, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	return r.find(ctx, by.Org, id)
}

// commit is [audit.Log.Change], with the one unique key explained.
func (r *Registry) commit(ctx context.Context, by authz.Actor, build func(*store.Txn) (audit.Change, error)) error {
	err := r.audit.Change(ctx, by, build)
	if conflict, ok := errors.AsType[*store.ConflictError](err); ok && conflict.Unique != "" {
		return authz.Errorf(authz.ErrConflict, "Another server is already unprefixed; an organization can have only one")
	}
	return err
}

// modify commits what edit does to a server, with its event. If edit returns the zero Change,
// the server is left as it was. It may run more than once.
func (r *Registry) modify(ctx context.Context, by authz.Actor, id string, edit func(*store.Txn, *record) (audit.Change, error)) error {
	return r.commit(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		rec, err := r.records.Read(ctx, tx, id)
		if rec, err = within(by.Org, rec, err); err != nil {
			return audit.Change{}, err
		}
		change, err := edit(tx, rec)
		if err == nil && change.Type != "" {
			rec.UpdatedAt = r.db.Now()
			r.records.Put(tx, rec)
		}
		return change, err
	})
}
