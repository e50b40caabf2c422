package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

const grantRoute = "/v1/agents/{}/tools"

type grantCommands struct {
	Add    grantAdd    `cmd:"" help:"Add tools to your standing grant, and attach their servers if need be."`
	List   grantList   `cmd:"" help:"Show your standing grant to an agent."`
	Remove grantRemove `cmd:"" help:"Take tools out of your standing grant."`
}

type grantEntry struct {
	Tool          string           `json:"tool_name"`
	Policy        string           `json:"policy,omitempty"`
	Arguments     json.RawMessage  `json:"arguments,omitzero"`
	ApproveUnless json.RawMessage  `json:"approve_unless,omitzero"`
	Permission    authz.Permission `json:"permission,omitempty"`
}

func (e grantEntry) columns() []string {
	return []string{"GRANTED", string(e.Permission), "POLICY", e.Policy, "ARGUMENTS", string(e.Arguments), "APPROVE UNLESS", string(e.ApproveUnless)}
}

func (e grantEntry) is(name authz.Permission) bool {
	return e.Permission == name || e.Tool == string(name)
}

type grantTerms struct {
	Auto          bool   `xor:"policy" help:"Let calls run unattended. Without it, each call of an MCP server's tool waits for approval."`
	Ask           bool   `xor:"policy" help:"Make every call wait for approval."`
	Arguments     string `placeholder:"SCHEMA" help:"Refuse calls whose arguments fail this JSON Schema."`
	ApproveUnless string `placeholder:"SCHEMA" help:"Hold calls whose arguments fail this JSON Schema."`
}

// entries returns an entry for each tool that the names and patterns stand for now.
func (t grantTerms) entries(a *app, names []string) (entries []grantEntry, err error) {
	if names == nil {
		return nil, nil
	}
	var terms grantEntry
	if t.Auto {
		terms.Policy = "auto"
	} else if t.Ask {
		terms.Policy = "requires_approval"
	}
	if terms.Arguments, err = a.object("--arguments", t.Arguments); err != nil {
		return nil, err
	}
	if terms.ApproveUnless, err = a.object("--approve-unless", t.ApproveUnless); err != nil {
		return nil, err
	}
	requested, err := a.attachFor(names)
	if err != nil {
		return nil, err
	}
	available, err := request[[]authz.Permission](a, http.MethodGet, "/api/v1/users/me/available-permissions", nil, "all_permissions")
	if err != nil {
		return nil, err
	}
	slices.Sort(available.view)
	matched, others := authz.Expand(requested, available.view)
	// What is left may be a tool's name, which only the server can resolve.
	if invalid := slices.DeleteFunc(slices.Clone(others), func(p authz.Permission) bool { return !strings.ContainsAny(string(p), ":*") }); len(invalid) > 0 {
		return nil, &authz.ExcessError{Invalid: invalid}
	}
	for _, p := range append(matched, others...) {
		terms.Tool = string(p)
		entries = append(entries, terms)
	}
	return entries, nil
}

// permissionsOf rewrites the names of external tools, and patterns such as notion.*, as permissions.
func permissionsOf(names []string, catalog []server) (permissions []authz.Permission) {
	for _, name := range names {
		name = strings.TrimSpace(name)
		slug, tool, portable := strings.Cut(name, "__")
		if rest, ok := strings.CutPrefix(name, "mcp/"); ok {
			name = "mcp:" + strings.Replace(rest, "/", ":", 1)
		} else if portable && slices.ContainsFunc(catalog, func(s server) bool { return s.Slug == slug && (tool == "*" || s.has(tool)) }) {
			name = "mcp:" + slug + ":" + tool
		} else if service, ok := strings.CutSuffix(name, ".*"); ok && !strings.Contains(name, ":") {
			name = service + ":*"
		}
		permissions = append(permissions, authz.Permission(name))
	}
	return permissions
}

// attachFor attaches the servers that are named by slug, and returns the names as permissions.
func (a *app) attachFor(names []string) ([]authz.Permission, error) {
	catalog, err := a.catalog()
	if err != nil {
		return nil, err
	}
	permissions := permissionsOf(names, catalog.view)
	for _, s := range catalog.view {
		named := func(p authz.Permission) bool {
			kind, rest, _ := strings.Cut(string(p), ":")
			return (kind == "mcp" || kind == "mcp-prompt" || kind == "mcp-resource") && strings.HasPrefix(rest, s.Slug+":")
		}
		if s.Attached || !slices.ContainsFunc(permissions, named) {
			continue
		}
		attached, err := a.attach(s, "")
		if err != nil {
			return nil, err
		} else if attached.view.Link != "" {
			return nil, errors.New(s.Slug + " needs your consent first: " + consent(attached.view.Link))
		}
		notef("Attached the server %s.", s.Slug)
	}
	return permissions, nil
}

func (a *app) grant(agent string) (reply[[]grantEntry], error) {
	return request[[]grantEntry](a, http.MethodGet, client.Route(grantRoute, agent), nil, "tools")
}

func (a *app) setGrant(agent string, entries []grantEntry) (reply[[]grantEntry], error) {
	for i := range entries {
		entries[i].Permission = "" // which is the server's to fill in
	}
	return request[[]grantEntry](a, http.MethodPut, client.Route(grantRoute, agent), map[string][]grantEntry{"tools": entries}, "tools")
}

func showGrant(a *app, r reply[[]grantEntry]) error {
	return list(a, r, "The agent has no standing grant from you. Give it one with: deeplinq grant add AGENT TOOL")
}

// editGrant replaces the standing grant with what edit makes of it.
func (a *app) editGrant(agent string, edit func([]grantEntry) ([]grantEntry, error)) error {
	r, err := a.grant(agent)
	if err == nil {
		r.view, err = edit(r.view)
	}
	if err == nil {
		r, err = a.setGrant(agent, r.view)
	}
	if err != nil {
		return err
	}
	return showGrant(a, r)
}

type grantAdd struct {
	Agent string   `arg:"" help:"The agent's id."`
	Tools []string `arg:"" help:"Tools, permissions or patterns: mcp/crm/search, notion:pages:read, 'mcp/crm/*'."`
	grantTerms
}

func (grantAdd) Help() string {
	return "A pattern stands for the tools that exist now. A tool that is already granted keeps the terms that you do not give again."
}

func (c grantAdd) Run(a *app) error {
	return a.editGrant(c.Agent, func(entries []grantEntry) ([]grantEntry, error) {
		wanted, err := c.entries(a, c.Tools)
		held := map[string]int{}
		for i, e := range entries {
			held[e.Tool], held[string(e.Permission)] = i, i
		}
		for _, w := range wanted {
			i, ok := held[w.Tool]
			if !ok {
				entries = append(entries, w)
				continue
			}
			e := &entries[i]
			e.Policy = cmp.Or(w.Policy, e.Policy)
			if w.Arguments != nil {
				e.Arguments = w.Arguments
			}
			if w.ApproveUnless != nil {
				e.ApproveUnless = w.ApproveUnless
			}
		}
		return entries, err
	})
}

type grantList struct {
	Agent string `arg:"" help:"The agent's id."`
}

func (c grantList) Run(a *app) error {
	r, err := a.grant(c.Agent)
	if err != nil {
		return err
	}
	return showGrant(a, r)
}

type grantRemove struct {
	Agent string   `arg:"" help:"The agent's id."`
	Tools []string `arg:"" help:"Tools, permissions or patterns. '*:*' is all."`
}

func (c grantRemove) Run(a *app) error {
	return a.editGrant(c.Agent, func(entries []grantEntry) ([]grantEntry, error) {
		catalog, err := a.catalog()
		if err != nil {
			return nil, err
		}
		var held []authz.Permission
		requested := permissionsOf(c.Tools, catalog.view)
		for _, e := range entries {
			held = append(held, e.Permission)
			if i := slices.IndexFunc(requested, e.is); i >= 0 {
				requested[i] = e.Permission
			}
		}
		slices.Sort(held)
		matched, others := authz.Expand(requested, held)
		if len(others) > 0 {
			return nil, errors.New("nothing was removed, because the grant does not have " + string(others[0]) + ": see deeplinq grant list")
		}
		return slices.DeleteFunc(entries, func(e grantEntry) bool {
			_, found := slices.BinarySearch(matched, e.Permission)
			return found
		}), nil
	})
}
