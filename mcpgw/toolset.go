package mcpgw

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
)

// A Toolset is everything that one organization's agents might call, indexed by name. It is not
// modified once it is made.
type Toolset struct {
	tools, prompts directory
	// resources holds one entry for each external server that has resources.
	resources []*entry
}

// NewSource lists the tools of a backend that the operator supplies, and checks them.
func NewSource(ctx context.Context, backend ToolBackend, scan ScanPolicy) (Source, error) {
	s := Source{Name: backend.Name(), Backend: backend, Scan: scan}
	if !isBackendName(s.Name) {
		return s, fmt.Errorf("%q cannot name a backend: use lower-case letters, digits and hyphens, and none of %q", s.Name, ReservedNames())
	}
	if _, ok := backend.(Service); ok {
		s.Connection = s.Name
	}
	tools, err := backend.Tools(ctx)
	if err != nil {
		return s, fmt.Errorf("listing the tools of %s: %w", s.Name, err)
	}
	s.Tools = slices.Clone(tools)
	names := map[string]bool{}
	for i := range s.Tools {
		t := &s.Tools[i]
		if t.Permission == "" {
			t.Permission = authz.Permission(s.Name + ":tools:" + t.Name)
		}
		if t.Name == "" || names[t.Name] {
			return s, fmt.Errorf("backend %s has a tool with no name, or two named %q", s.Name, t.Name)
		}
		names[t.Name] = true
		if err := newTool(&s, t).check(); err != nil {
			return s, fmt.Errorf("tool %s.%s: %w", s.Name, t.Name, err)
		}
	}
	for name := range scan.Tools {
		if !names[name] {
			return s, fmt.Errorf("the scanner settings of %s name %q, which is not one of its tools", s.Name, name)
		}
	}
	return s, scan.Validate()
}

// NewToolset indexes sources, whose names must differ. Tools are listed in the sources' order.
func NewToolset(sources []Source) *Toolset {
	t := &Toolset{tools: directory{byName: map[string]*entry{}}, prompts: directory{byName: map[string]*entry{}}}
	for _, s := range sources {
		for i := range s.Tools {
			t.tools.add(newTool(&s, &s.Tools[i]))
		}
		if s.External == nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(s.External.Prompts)) {
			t.prompts.add(newPrompt(&s, name))
		}
		if s.External.Resources {
			t.resources = append(t.resources, newResources(&s))
		}
	}
	t.tools.unprefix()
	t.prompts.unprefix()
	return t
}

// Permission implements [authz.Tools].
func (t *Toolset) Permission(name string) (authz.Permission, bool) {
	if e := t.tools.byName[name]; e != nil {
		return e.tool.Permission, true
	}
	return "", false
}

// Offers returns what a user may delegate, given the scopes of each of their connections. They may
// also delegate extra, which are permissions that no tool has. A ceiling that is not nil keeps
// only the permissions that it matches, by pattern or by tool name.
func (t *Toolset) Offers(scopes map[string][]string, extra, ceiling []authz.Permission) *authz.Offers {
	offers := map[authz.Permission]authz.Offer{}
	for _, p := range extra {
		offers[p] = authz.Offer{Effect: authz.Allow}
	}
	reach := map[*Source][]authz.Permission{}
	for _, e := range slices.Concat(t.tools.entries, t.prompts.entries, t.resources) {
		granted, connected := scopes[e.source.Connection]
		if e.source.Connection != "" && !connected || e.offer.Effect == authz.Deny {
			continue
		}
		if service, ok := e.source.Backend.(Service); ok {
			if reach[e.source] == nil {
				reach[e.source] = service.Permissions(granted)
			}
			if !slices.Contains(reach[e.source], e.tool.Permission) {
				continue
			}
		}
		offers[e.tool.Permission] = e.offer
	}
	all := authz.NewOffers(offers, t)
	if ceiling == nil {
		return all
	}
	return all.Within(ceiling)
}

// Version identifies the present definition of a tool, prompt or server's resources, by the name
// that audit events give it. It is empty if there is no such thing.
func (t *Toolset) Version(name string) string {
	if e := t.named(name); e != nil {
		return e.version
	}
	return ""
}

func (t *Toolset) named(name string) *entry {
	for _, e := range [...]*entry{t.tools.byName[name], t.prompts.byName[name]} {
		if e != nil && e.name == name {
			return e
		}
	}
	if i := slices.IndexFunc(t.resources, func(e *entry) bool { return e.name == name }); i >= 0 {
		return t.resources[i]
	}
	return nil
}
