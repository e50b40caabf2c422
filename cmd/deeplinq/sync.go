package main

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

type diff struct {
	Added     []toolChange `json:"added"`
	Changed   []toolChange `json:"changed"`
	Removed   []toolChange `json:"removed"`
	Flagged   []toolChange `json:"flagged"`
	Skipped   []toolChange `json:"skipped"`
	Unchanged int          `json:"unchanged"`
	// Prompts has the names that were added, changed and removed.
	Prompts map[string][]string `json:"prompts"`
}

type toolChange struct {
	Name       string                    `json:"name"`
	Definition map[string]jsontext.Value `json:"definition"`
	Previous   map[string]jsontext.Value `json:"previous_definition"`
	Rule       string                    `json:"rule"`
	Reason     string                    `json:"reason"`
}

// print shows in full each member of the definition that differs.
func (t toolChange) print(a *app, verb string) {
	a.linef("%s %s", verb, t.Name)
	members := slices.AppendSeq(slices.Collect(maps.Keys(t.Definition)), maps.Keys(t.Previous))
	slices.Sort(members)
	for _, name := range slices.Compact(members) {
		before, _ := jsonx.Canonical(t.Previous[name]) // nothing, if it is absent
		after, _ := jsonx.Canonical(t.Definition[name])
		if name == "name" || slices.Equal(before, after) {
			continue
		}
		if t.Previous[name] != nil {
			a.linef("  - %s: %s", name, t.Previous[name])
		}
		if t.Definition[name] != nil {
			a.linef("  + %s: %s", name, t.Definition[name])
		}
	}
}

func (d diff) print(a *app) {
	for _, t := range d.Added {
		t.print(a, "added")
	}
	for _, t := range d.Changed {
		t.print(a, "changed")
	}
	for _, t := range d.Removed {
		a.linef("removed %s", t.Name)
	}
	for _, t := range d.Flagged {
		a.linef("flagged %s: possible prompt injection (%s)", t.Name, t.Rule)
	}
	for _, t := range d.Skipped {
		a.linef("skipped %s: %s", t.Name, t.Reason)
	}
	for _, verb := range slices.Sorted(maps.Keys(d.Prompts)) {
		for _, name := range d.Prompts[verb] {
			a.linef("%s the prompt %s", verb, name)
		}
	}
	a.linef("%d added, %d changed, %d removed, %d unchanged.", len(d.Added), len(d.Changed), len(d.Removed), d.Unchanged)
}

type serverSync struct {
	serverName
	DryRun bool `short:"n" help:"Show the changes, and pin nothing."`
}

func (c serverSync) Run(a *app) error {
	s, err := c.find(a)
	if err != nil {
		return err
	}
	r, err := request[server](a, http.MethodPost, client.Route("/v1/mcp-servers/{}/sync-tools?dry_run=", s.ID)+strconv.FormatBool(c.DryRun), nil)
	if err != nil {
		return err
	} else if a.JSON {
		return a.printJSON(r.raw)
	}
	if r.view.Diff.print(a); c.DryRun {
		a.linef("Nothing was pinned.")
		return nil
	}
	// The command names hashes, because a tool's name is its server's text and unsafe to paste.
	for _, t := range r.view.Tools {
		if t.Changed {
			a.linef("Calls of %s need approval until you run:", t.Name)
			a.linef("  deeplinq server accept %s %s", s.Slug, t.Hash)
		}
	}
	return nil
}

type serverAccept struct {
	serverName
	Hashes []string `arg:"" help:"The hashes of the definitions that you reviewed, as sync printed them."`
}

func (c serverAccept) Run(a *app) error {
	s, err := c.find(a)
	if err != nil {
		return err
	}
	var reviewed []map[string]string
	var names []string
	for _, hash := range c.Hashes {
		i := slices.IndexFunc(s.Tools, func(t pinnedTool) bool { return t.Hash == strings.TrimSpace(hash) })
		if i < 0 {
			return &failure{exitFailed, "No tool of " + s.Slug + " is pinned at " + hash + ", so nothing was accepted"}
		}
		reviewed, names = append(reviewed, map[string]string{"name": s.Tools[i].Name, "hash": s.Tools[i].Hash}), append(names, s.Tools[i].Name)
	}
	r, err := request[server](a, http.MethodPost, client.Route("/v1/mcp-servers/{}/accept-tools", s.ID), map[string][]map[string]string{"tools": reviewed})
	if err != nil {
		return err
	}
	return a.done(r.raw, "Accepted %s.", some(names))
}
