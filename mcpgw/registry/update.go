package registry

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
	"github.com/deeplinq/deeplinq/store"
)

// A Patch changes a server. What it leaves out stays as it is. Tools are named as
// "mcp/<slug>/<tool>" or as the upstream names them.
type Patch struct {
	Name       *string `json:"name,omitempty"`
	Status     Status  `json:"status,omitempty" enum:"active,disabled"`
	Unprefixed *bool   `json:"unprefixed,omitempty"`
	// Bearer replaces the shared bearer. An empty one removes it.
	Bearer *string `json:"bearer,omitzero"`
	// Headers, unless nil, replaces all of the extra headers.
	Headers map[string]string `json:"headers,omitzero"`
	// ToolPolicies sets the policy of the tools that it names, and leaves the others'.
	ToolPolicies map[string]authz.Effect `json:"tool_policies,omitempty"`
	// Scan replaces all of the scanner settings.
	Scan *mcpgw.ScanPolicy `json:"scan,omitzero"`
}

// patchDetails is a [Patch] as the audit trail keeps it.
type patchDetails struct {
	serverDetails
	Patch
	BearerChanged  bool `json:"bearer_changed,omitzero"`
	HeadersChanged bool `json:"headers_changed,omitzero"`
}

// Update applies a patch, all or nothing, without contacting the server. It is for admins.
func (r *Registry) Update(ctx context.Context, by authz.Actor, id string, p Patch) (*Server, error) {
	rec, err := r.administer(ctx, by, id)
	if err != nil {
		return nil, err
	}
	details := patchDetails{serverDetails: rec.details(), Patch: p, BearerChanged: p.Bearer != nil, HeadersChanged: p.Headers != nil}
	details.Bearer, details.Headers = nil, nil
	var updated *record
	var snap *snapshot
	edit := func(tx *store.Txn, current *record) (_ audit.Change, err error) {
		if snap, err = r.readSnapshot(ctx, tx, id); err != nil {
			return audit.Change{}, err
		}
		updated = current
		return audit.Change{Type: "mcp_server_updated", Summary: "Updated the MCP server " + rec.Slug, Details: details}, p.apply(current, snap)
	}
	if p.Bearer == nil && p.Headers == nil {
		err = r.modify(ctx, by, id, edit)
	} else {
		var sealed *secrets
		if sealed, err = r.patchSecrets(ctx, rec, p); err == nil {
			err = r.reseal(ctx, by, rec, sealed, edit)
		}
	}
	if err != nil {
		return nil, err
	}
	if p.Headers != nil || p.Status == Disabled {
		r.clients.drop(rec.Org, id)
	}
	return r.describe(updated, snap)
}

func (r *Registry) patchSecrets(ctx context.Context, rec *record, p Patch) (*secrets, error) {
	if rec.Stdio {
		return nil, authz.Errorf(authz.ErrInvalid, "A stdio server takes no bearer or headers")
	}
	s, err := r.unseal(ctx, rec)
	if err == nil && p.Bearer != nil {
		s.Bearer, err = cleanBearer(*p.Bearer)
	}
	if err == nil && p.Headers != nil {
		s.Headers, err = cleanHeaders(p.Headers)
	}
	if err != nil {
		return nil, err
	}
	return s, r.checkSecrets(rec, s)
}

func (p Patch) apply(rec *record, snap *snapshot) (err error) {
	if p.Name != nil {
		if rec.Name, err = cleanName(*p.Name); err != nil {
			return err
		}
	}
	switch {
	case p.Status == "":
	case p.Status != Active && p.Status != Disabled:
		return authz.Errorf(authz.ErrInvalid, "Unknown status %.64q: use active or disabled", p.Status)
	case rec.Status == Pending:
		return authz.Errorf(authz.ErrConflict, "The server is pending; it becomes active when its tools are first synced")
	default:
		rec.Status = p.Status
	}
	if p.Unprefixed != nil {
		rec.Unprefixed = *p.Unprefixed
	}
	if p.Headers != nil {
		rec.HeaderChanges++
	}
	policies, err := byUpstreamName(rec.Slug, snap, p.ToolPolicies, rec.ToolPolicies, func(e authz.Effect) (authz.Effect, error) { return e, e.Validate() })
	if err != nil {
		return err
	}
	for name, effect := range rec.ToolPolicies {
		policies[name] = cmp.Or(policies[name], effect)
	}
	maps.DeleteFunc(policies, func(_ string, e authz.Effect) bool { return e == authz.Allow })
	rec.ToolPolicies = policies
	if p.Scan == nil {
		return nil
	}
	if rec.Scan.ScanSettings, err = cleanScan(p.Scan.ScanSettings); err == nil {
		rec.Scan.Tools, err = byUpstreamName(rec.Slug, snap, p.Scan.Tools, rec.Scan.Tools, cleanScan)
	}
	return err
}

// byUpstreamName checks per-tool settings and gives each tool one spelling. A misspelt name is an
// error, since a deny that matched nothing would protect nothing. A tool that has vanished keeps
// its stored setting, and may still be named.
func byUpstreamName[T any](slug string, snap *snapshot, given, stored map[string]T, clean func(T) (T, error)) (map[string]T, error) {
	settings := make(map[string]T, len(given))
	for name, value := range given {
		p, err := snap.resolve(slug, name)
		if _, known := stored[name]; err == nil {
			name = p.Name
		} else if !known {
			return nil, err
		}
		if _, repeated := settings[name]; repeated {
			return nil, authz.Errorf(authz.ErrInvalid, "The tool %.100q is named twice", name)
		}
		if settings[name], err = clean(value); err != nil {
			return nil, err
		}
	}
	return settings, nil
}

func cleanScan(s mcpgw.ScanSettings) (mcpgw.ScanSettings, error) {
	if !slices.Contains([]mcpgw.InjectionMode{"", mcpgw.InjectionBlock, mcpgw.InjectionFlag, mcpgw.InjectionOff}, s.Injection) {
		return s, authz.Errorf(authz.ErrInvalid, "Unknown injection mode %.64q: use block, flag or off", s.Injection)
	}
	var exempt scan.Kind
	for _, name := range s.ExemptPII {
		kind, err := scan.ParseKind(name)
		if err != nil {
			return s, authz.Errorf(authz.ErrInvalid, "Invalid exempt_pii: %.200s", err)
		}
		exempt |= kind
	}
	s.ExemptPII = exempt.Names()
	return s, nil
}
