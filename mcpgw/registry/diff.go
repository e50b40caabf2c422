package registry

import "encoding/json"

// A Diff says how a server's listing differs from its snapshot. Each list is sorted by name.
type Diff struct {
	Added []ToolChange `json:"added"`
	// Changed tools lose their unattended grants until [Registry.Accept].
	Changed   []ToolChange `json:"changed"`
	Removed   []ToolChange `json:"removed"`
	Unchanged int          `json:"unchanged"`
	// Flagged covers the whole listing, changed or not. Flagged tools are still offered.
	Flagged []Flag `json:"flagged"`
	// Skipped tools and prompts are not.
	Skipped []Skipped  `json:"skipped"`
	Prompts PromptDiff `json:"prompts"`
}

// A ToolChange is one tool's part of a [Diff].
type ToolChange struct {
	// Name is "mcp/<slug>/<tool>".
	Name         string          `json:"name"`
	Hash         string          `json:"hash,omitempty"`
	Definition   json.RawMessage `json:"definition,omitempty"`
	PreviousHash string          `json:"previous_hash,omitempty"`
	Previous     json.RawMessage `json:"previous_definition,omitempty"`
	// Returned marks a tool that had vanished. It counts as changed even if its hash is the same.
	Returned bool `json:"returned,omitzero"`
}

// A PromptDiff names prompts as the upstream does.
type PromptDiff struct {
	Added   []string `json:"added"`
	Changed []string `json:"changed"`
	Removed []string `json:"removed"`
}

// A Flag is a finding of the injection scan in a definition.
type Flag struct {
	Name string `json:"name"`
	Rule string `json:"rule"`
}

// Skipped is a listed tool or prompt that cannot be offered.
type Skipped struct {
	Kind string `json:"kind" enum:"tool,prompt"`
	// Name is the upstream's own, cut short if it is long.
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// newDiff starts a diff with everything but the tools. No list is nil, so none encodes as null.
func newDiff(skipped []Skipped, oldPrompts, prompts []definition) *Diff {
	d := &Diff{
		Added: []ToolChange{}, Changed: []ToolChange{}, Removed: []ToolChange{},
		Flagged: []Flag{}, Skipped: append([]Skipped{}, skipped...),
		Prompts: PromptDiff{Added: []string{}, Changed: []string{}, Removed: []string{}},
	}
	unseen := make(map[string]string, len(oldPrompts))
	for _, p := range oldPrompts {
		unseen[p.Name] = p.Hash
	}
	for _, p := range prompts {
		if hash, known := unseen[p.Name]; !known {
			d.Prompts.Added = append(d.Prompts.Added, p.Name)
		} else if hash != p.Hash {
			d.Prompts.Changed = append(d.Prompts.Changed, p.Name)
		}
		delete(unseen, p.Name)
	}
	for _, p := range oldPrompts {
		if _, removed := unseen[p.Name]; removed {
			d.Prompts.Removed = append(d.Prompts.Removed, p.Name)
		}
	}
	return d
}

// serverDetails begins the extra data of every audit event that the registry writes.
type serverDetails struct {
	ServerID string `json:"server_id"`
	Slug     string `json:"slug"`
}

// diffDetails is a [Diff] as the audit trail keeps it: names, and no definitions.
type diffDetails struct {
	serverDetails
	// Origin stands for the URL, whose path may be a credential.
	Origin  string     `json:"origin,omitzero"`
	Added   []string   `json:"added"`
	Changed []string   `json:"changed"`
	Removed []string   `json:"removed"`
	Flagged []Flag     `json:"flagged,omitempty"`
	Skipped int        `json:"skipped,omitzero"`
	Prompts PromptDiff `json:"prompts"`
}

func (d *Diff) details(rec *record) diffDetails {
	names := func(changes []ToolChange) (names []string) {
		for _, c := range changes {
			names = append(names, c.Name)
		}
		return names
	}
	origin, _, _ := splitURL(rec.URL) // a stdio server has none
	return diffDetails{
		serverDetails: rec.details(), Origin: origin, Added: names(d.Added), Changed: names(d.Changed), Removed: names(d.Removed),
		Flagged: d.Flagged, Skipped: len(d.Skipped), Prompts: d.Prompts,
	}
}
