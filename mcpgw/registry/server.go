package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// A Status says whether a server's tools are offered.
type Status string

// The statuses. Only an active server's tools are offered.
const (
	Active   Status = "active"
	Disabled Status = "disabled"
	// Pending servers have no snapshot yet: an admin must authorize them, or they failed to start.
	Pending Status = "pending"
	// Undeclared is a stdio server that [Config.Stdio] no longer names.
	Undeclared Status = "undeclared"
)

// A Server is an external server as its organization's admins see it. It holds no credential.
type Server struct {
	ID        string `json:"id"`
	Slug      string `json:"slug"`
	Name      string `json:"name"`
	Transport string `json:"transport" enum:"http,stdio"`
	// URL lacks its query, which is sealed because it often carries a key.
	URL        string `json:"url,omitempty"`
	Status     Status `json:"status" enum:"active,disabled,pending,undeclared"`
	Unprefixed bool   `json:"unprefixed"`

	HasBearer   bool     `json:"has_bearer"`
	HeaderNames []string `json:"header_names,omitempty"`
	// OAuthIssuer is set if users authorize the server themselves.
	OAuthIssuer string `json:"oauth_issuer,omitempty"`

	// ToolPolicies holds the policies other than allow, by the upstream's name for the tool.
	ToolPolicies map[string]authz.Effect `json:"tool_policies"`
	Scan         mcpgw.ScanPolicy        `json:"scan"`

	Tools     []Tool    `json:"tools"`
	Prompts   []string  `json:"prompts"`
	Resources bool      `json:"resources"`
	Skipped   []Skipped `json:"skipped,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	SyncedAt  time.Time `json:"synced_at,omitzero"`

	// Only [Registry.Register] fills this in, when it leaves the server pending.
	Authorization
}

// A Tool is one pinned tool of a [Server].
type Tool struct {
	// Name is "mcp/<slug>/<tool>".
	Name        string           `json:"name"`
	Permission  authz.Permission `json:"permission"`
	Description string           `json:"description"`
	Policy      authz.Effect     `json:"policy"`
	Hash        string           `json:"hash"`
	// Definition is the MCP tool object, as the upstream listed it.
	Definition json.RawMessage `json:"definition"`
	// Flag is what the injection scan found in the definition.
	Flag string `json:"flag,omitempty"`
	// Changed marks a tool whose unattended grants are demoted. Previous is its definition from
	// before the changes that no admin has accepted.
	Changed  bool            `json:"changed"`
	Previous json.RawMessage `json:"previous_definition,omitempty"`
}

// List returns the organization's servers, by slug. It is for admins.
func (r *Registry) List(ctx context.Context, by authz.Actor) ([]*Server, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	ids, err := r.serverIDs(ctx, by.Org)
	if err != nil {
		return nil, err
	}
	servers := make([]*Server, 0, len(ids))
	for _, id := range ids {
		s, err := r.Get(ctx, by, id)
		switch {
		case err == nil:
			servers = append(servers, s)
		case !errors.Is(err, authz.ErrNotFound): // deleted meanwhile
			return nil, err
		}
	}
	return servers, nil
}

// Get returns one server. It is for admins.
func (r *Registry) Get(ctx context.Context, by authz.Actor, id string) (*Server, error) {
	rec, err := r.administer(ctx, by, id)
	if err != nil {
		return nil, err
	}
	// Not from the cache, so that an admin reads their own change on any replica.
	snap, err := r.loadSnapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	return r.describe(rec, snap)
}

func (r *Registry) describe(rec *record, snap *snapshot) (*Server, error) {
	s := &Server{
		ID: rec.ID, Slug: rec.Slug, Name: rec.Name, Transport: "http", URL: rec.URL, Status: r.status(rec), Unprefixed: rec.Unprefixed,
		HasBearer: rec.HasBearer, HeaderNames: rec.HeaderNames, ToolPolicies: map[string]authz.Effect{}, Scan: rec.Scan,
		Tools: make([]Tool, len(snap.Tools)), Prompts: make([]string, len(snap.Prompts)), Resources: snap.Resources,
		Skipped: slices.Clone(snap.Skipped), CreatedAt: rec.CreatedAt, UpdatedAt: rec.UpdatedAt, SyncedAt: rec.SyncedAt,
	}
	maps.Copy(s.ToolPolicies, rec.ToolPolicies)
	if rec.Stdio {
		s.Transport = "stdio"
	}
	if rec.perUser() {
		s.OAuthIssuer = rec.OAuth.Issuer
	}
	for i, p := range snap.Tools {
		f, err := readFields(p.Raw)
		if err != nil {
			return nil, err
		}
		s.Tools[i] = Tool{
			Name: toolName(rec.Slug, p.Name), Permission: toolPermission(rec.Slug, p.Name), Description: f.Description,
			Policy: rec.policy(p.Name), Hash: p.Hash, Definition: p.Raw, Flag: p.Flag,
		}
		if p.Accepted != nil {
			s.Tools[i].Changed, s.Tools[i].Previous = true, p.Accepted.Raw
		}
	}
	for i, p := range snap.Prompts {
		s.Prompts[i] = p.Name
	}
	return s, nil
}

func (rec *record) policy(tool string) authz.Effect {
	return cmp.Or(rec.ToolPolicies[tool], authz.Allow)
}
