package registry

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
	"github.com/deeplinq/deeplinq/store"
)

// retryDelay is how long a server that could not be loaded stays out of its callers' caches.
const retryDelay = time.Second

// Sources returns an organization's active servers, by slug, without contacting them. Within a
// [store.Cache] fill, the value is dropped when any of them changes. The sources are shared, so
// callers do not modify them.
//
// A server that cannot be loaded, say because the vault is down, is logged and left out for now.
func (r *Registry) Sources(ctx context.Context, org string) ([]mcpgw.Source, error) {
	connected := r.clients.servers(org) // first, so that none is newer than the ids
	ids, err := r.serverIDs(ctx, org)
	if err != nil {
		return nil, err
	}
	var sources []mcpgw.Source
	var inUse []string
	for _, id := range ids {
		source, err := r.sources.Get(ctx, id)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			r.db.Logger().Error("an MCP server cannot be loaded, so its tools are not offered", "server", id, "error", err)
			r.retries.schedule(ctx, r.db, "mcp-server-retry/"+id)
			inUse = append(inUse, id)
		case source != nil:
			sources, inUse = append(sources, *source), append(inUse, id)
		}
	}
	// This is how a process learns that another one deleted or disabled a server.
	for _, id := range connected {
		if !slices.Contains(inUse, id) {
			r.clients.drop(org, id)
		}
	}
	return sources, nil
}

// loadSource returns nil for a server that is not offered.
func (r *Registry) loadSource(ctx context.Context, id string) (*mcpgw.Source, error) {
	rec, err := r.records.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && r.status(rec) != Active {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	snap, err := r.loadSnapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	sealed, err := r.unseal(ctx, rec)
	if err != nil {
		return nil, err
	}
	b := &backend{registry: r, rec: rec, secrets: sealed, tools: make([]mcpgw.Tool, len(snap.Tools)), routes: make(map[string]route, len(snap.Tools))}
	external := &mcpgw.External{
		ServerID: id, Unprefixed: rec.Unprefixed, Resources: snap.Resources, Completions: snap.Completions,
		Pins: make(map[string]mcpgw.Pin, len(snap.Tools)), Prompts: make(map[string]json.RawMessage, len(snap.Prompts)),
	}
	for i, p := range snap.Tools {
		f, err := readFields(p.Raw)
		if err != nil {
			return nil, err
		}
		tool := mcpgw.Tool{
			Name: p.Name, Description: f.Description, Permission: toolPermission(rec.Slug, p.Name), Definition: p.Raw,
			InputSchema: json.RawMessage(f.InputSchema), OutputSchema: json.RawMessage(f.OutputSchema),
		}
		tool.ReadOnly, tool.Idempotent = f.hints()
		to := route{idempotent: tool.Idempotent}
		if tool.InputSchema == nil {
			tool.InputSchema = json.RawMessage(`{"type":"object"}`)
		}
		if to.headers, err = upstream.CompileParamHeaders(tool.InputSchema); err != nil {
			return nil, err
		}
		b.tools[i], b.routes[p.Name] = tool, to
		external.Pins[p.Name] = mcpgw.Pin{
			Hash:  p.Hash,
			Offer: authz.Offer{Binding: id, Effect: rec.policy(p.Name), Revision: p.Revision, TrustedFrom: p.TrustedFrom},
		}
	}
	for _, p := range snap.Prompts {
		external.Prompts[p.Name] = p.Raw
	}
	return &mcpgw.Source{
		Name: rec.Slug, Backend: b, Tools: b.tools, Connection: rec.service(),
		Secrets: r.secretValues(rec, sealed), Scan: rec.Scan, External: external,
	}, nil
}

// A retrySet expires the cached values that lack a server because of a passing fault. No record
// changes when such a fault ends, so nothing else would.
type retrySet struct {
	mu      sync.Mutex
	pending map[string]*time.Timer
}

func (s *retrySet) schedule(ctx context.Context, db *store.DB, topic string) {
	db.Depend(ctx, topic)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		s.pending = make(map[string]*time.Timer)
	}
	if s.pending[topic] != nil {
		return
	}
	s.pending[topic] = time.AfterFunc(retryDelay, func() {
		s.mu.Lock()
		delete(s.pending, topic)
		s.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), retryDelay)
		defer cancel()
		// Even a commit that fails invalidates this process's caches.
		_, _ = db.Commit(ctx, []*store.Tx{{Topics: []string{topic}}})
	})
}

func (s *retrySet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, timer := range s.pending {
		timer.Stop()
	}
}
