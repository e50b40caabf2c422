package registry

import (
	"context"
	"fmt"
	"strings"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// An Acceptance names the changed definitions that an admin has reviewed.
type Acceptance struct {
	Tools []ReviewedTool `json:"tools"`
}

// A ReviewedTool is one definition of one tool.
type ReviewedTool struct {
	// Name is "mcp/<slug>/<tool>", or the upstream's own name.
	Name string `json:"name"`
	// Hash is that of the definition that the admin saw.
	Hash string `json:"hash"`
}

// Accept restores the unattended grants that changes to the named tools demoted. It is for
// admins. If any hash is not the pinned one, it accepts nothing.
func (r *Registry) Accept(ctx context.Context, by authz.Actor, id string, in Acceptance) (*Server, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	var rec *record
	var snap *snapshot
	err := r.modify(ctx, by, id, func(tx *store.Txn, current *record) (_ audit.Change, err error) {
		if rec = current; len(in.Tools) == 0 || len(in.Tools) > maxTools {
			return audit.Change{}, authz.Errorf(authz.ErrInvalid, "Name between 1 and %d tools, each with the hash that you reviewed", maxTools)
		}
		if snap, err = r.readSnapshot(ctx, tx, id); err != nil {
			return audit.Change{}, err
		}
		var accepted []ReviewedTool
		for _, reviewed := range in.Tools {
			p, err := snap.resolve(rec.Slug, reviewed.Name)
			if err != nil {
				return audit.Change{}, err
			}
			name := toolName(rec.Slug, p.Name)
			if p.Hash != strings.TrimSpace(reviewed.Hash) {
				return audit.Change{}, authz.Errorf(authz.ErrConflict, "The pinned definition of %q does not have that hash; sync it and review it again", name)
			}
			if p.Accepted != nil {
				p.TrustedFrom, p.Accepted = p.Accepted.TrustedFrom, nil
				accepted = append(accepted, ReviewedTool{Name: name, Hash: p.Hash})
			}
		}
		if len(accepted) == 0 {
			return audit.Change{}, nil
		}
		r.snapshots.Put(tx, snap)
		return audit.Change{
			Type:    "mcp_tools_accepted",
			Summary: fmt.Sprintf("Accepted %d changed tools of the MCP server %s", len(accepted), rec.Slug),
			Details: struct {
				serverDetails
				Acceptance
			}{rec.details(), Acceptance{accepted}},
		}, nil
	})
	if err != nil {
		return nil, err
	}
	return r.describe(rec, snap)
}

// resolve finds a tool by its namespaced name, its permission or the upstream's name, in that
// order, so that no upstream name can capture what was meant for another tool.
func (s *snapshot) resolve(slug, name string) (*pin, error) {
	for _, prefix := range []string{toolName(slug, ""), string(toolPermission(slug, "")), ""} {
		if bare, ok := strings.CutPrefix(name, prefix); ok {
			if p := s.find(bare); p != nil {
				return p, nil
			}
		}
	}
	return nil, authz.Errorf(authz.ErrInvalid, "The MCP server %s has no tool %.100q", slug, name)
}
