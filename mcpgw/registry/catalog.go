package registry

import (
	"context"

	"github.com/deeplinq/deeplinq/authz"
)

// A CatalogEntry is a server as any member may see it.
type CatalogEntry struct {
	ID    string        `json:"id"`
	Slug  string        `json:"slug"`
	Name  string        `json:"name"`
	Tools []CatalogTool `json:"tools"`
	// Attached and ConnectionID are the caller's own.
	Attached     bool    `json:"attached"`
	ConnectionID *string `json:"connection_id"`
}

// A CatalogTool is a tool that the organization does not deny.
type CatalogTool struct {
	// Name is "mcp/<slug>/<tool>".
	Name        string       `json:"name"`
	Description string       `json:"description"`
	Policy      authz.Effect `json:"policy"`
}

// Catalog returns the active servers that have a tool which is not denied, by slug.
func (r *Registry) Catalog(ctx context.Context, by authz.Actor) ([]CatalogEntry, error) {
	sources, err := r.Sources(ctx, by.Org)
	if err != nil {
		return nil, err
	}
	connections, err := r.connections.Connections(ctx, by.Org, by.User)
	if err != nil {
		return nil, err
	}
	attached := make(map[string]*string, len(connections))
	for _, c := range connections {
		attached[c.Service] = new(c.ID)
	}
	entries := []CatalogEntry{}
	for _, source := range sources {
		rec, id := source.Backend.(*backend).rec, attached[source.Connection]
		entry := CatalogEntry{ID: rec.ID, Slug: rec.Slug, Name: rec.Name, Attached: id != nil, ConnectionID: id}
		for _, tool := range source.Tools {
			if policy := rec.policy(tool.Name); policy != authz.Deny {
				entry.Tools = append(entry.Tools, CatalogTool{Name: toolName(rec.Slug, tool.Name), Description: tool.Description, Policy: policy})
			}
		}
		if len(entry.Tools) > 0 {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}
