package registry

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

// A snapshot is what a server offered when it was last synced. Its lists are sorted by name.
type snapshot struct {
	ServerID    string       `json:"server_id"`
	Tools       []pin        `json:"tools"`
	Prompts     []definition `json:"prompts"`
	Skipped     []Skipped    `json:"skipped"`
	Resources   bool         `json:"resources"`
	Completions bool         `json:"completions"`

	// Gone holds the tools that vanished, the latest first, so that one that returns is a change.
	Gone []pin `json:"gone"`
	// Forgotten is the highest revision that no longer fits in Gone. New tools start above it,
	// so no old grant can match them.
	Forgotten int64 `json:"forgotten"`
}

// A pin is a tool's definition and the trust that grants have in it.
type pin struct {
	definition
	Revision    int64 `json:"revision"`
	TrustedFrom int64 `json:"trusted_from"`
	// Accepted is set while the tool has changes that no admin has accepted.
	Accepted *baseline `json:"accepted,omitzero"`
}

// A baseline is a tool as it was before its unaccepted changes.
type baseline struct {
	definition
	TrustedFrom int64 `json:"trusted_from"`
}

// A listing is what a server offers now, checked and sorted by name.
type listing struct {
	tools, prompts         []definition
	skipped                []Skipped
	resources, completions bool
}

// add reads the definitions of one kind, without any of the secrets that they echo, and notes
// those that it leaves out.
func (l *listing) add(kind string, listed []upstream.Definition, scrub scan.Masker, read func([]byte) (definition, error)) []definition {
	kept := make([]definition, 0, len(listed))
	for _, entry := range listed {
		var d definition
		raw, err := scrub.JSON(nil, entry.JSON)
		if err == nil {
			d, err = read(raw)
		}
		if err == nil && d.Name != entry.Name {
			err = errors.New("its name holds a credential")
		}
		if err != nil {
			l.skipped = append(l.skipped, Skipped{Kind: kind, Name: clip(scrub.Text(entry.Name), 100), Reason: clip(err.Error(), 300)})
		} else {
			kept = append(kept, d)
		}
	}
	return kept
}

// clip shortens an upstream's text to at most n bytes of valid UTF-8.
func clip(s string, n int) string { return strings.ToValidUTF8(s[:min(len(s), n)], "") }

// find returns the tool with the upstream's own name, or nil.
func (s *snapshot) find(name string) *pin {
	i, found := slices.BinarySearchFunc(s.Tools, name, func(p pin, name string) int { return strings.Compare(p.Name, name) })
	if !found {
		return nil
	}
	return &s.Tools[i]
}

// advance returns the snapshot that follows s, which it leaves alone, and how the two differ.
func (s *snapshot) advance(slug string, l *listing) (*snapshot, *Diff) {
	next := &snapshot{
		ServerID: s.ServerID, Tools: make([]pin, len(l.tools)), Prompts: l.prompts, Skipped: l.skipped,
		Resources: l.resources, Completions: l.completions, Forgotten: s.Forgotten,
	}
	diff := newDiff(l.skipped, s.Prompts, l.prompts)
	gone := make(map[string]*pin, len(s.Gone))
	for i := range s.Gone {
		gone[s.Gone[i].Name] = &s.Gone[i]
	}
	for i, d := range l.tools {
		name, current := toolName(slug, d.Name), s.find(d.Name)
		switch old := cmp.Or(current, gone[d.Name]); {
		case old == nil:
			next.Tools[i] = pin{definition: d, Revision: s.Forgotten + 1, TrustedFrom: s.Forgotten + 1}
			diff.Added = append(diff.Added, ToolChange{Name: name, Hash: d.Hash, Definition: d.Raw})
		case current != nil && current.Hash == d.Hash:
			next.Tools[i] = *current
			next.Tools[i].definition = d
			diff.Unchanged++
		default:
			next.Tools[i] = old.demoted(d)
			diff.Changed = append(diff.Changed, ToolChange{
				Name: name, Hash: d.Hash, Definition: d.Raw, PreviousHash: old.Hash, Previous: old.Raw, Returned: current == nil,
			})
		}
		if d.Flag != "" {
			diff.Flagged = append(diff.Flagged, Flag{Name: name, Rule: d.Flag})
		}
	}
	for _, d := range l.prompts {
		if d.Flag != "" {
			diff.Flagged = append(diff.Flagged, Flag{Name: "mcp-prompt:" + slug + ":" + d.Name, Rule: d.Flag})
		}
	}
	for _, old := range s.Tools {
		if next.find(old.Name) == nil {
			diff.Removed = append(diff.Removed, ToolChange{Name: toolName(slug, old.Name), PreviousHash: old.Hash, Previous: old.Raw})
		}
	}
	next.remember(slices.Concat(s.Tools, s.Gone))
	return next, diff
}

// demoted returns p with a new definition, which no existing grant trusts.
func (p *pin) demoted(d definition) pin {
	accepted := cmp.Or(p.Accepted, &baseline{definition: p.definition, TrustedFrom: p.TrustedFrom})
	return pin{definition: d, Revision: p.Revision + 1, TrustedFrom: p.Revision + 1, Accepted: accepted}
}

// remember keeps those of the earlier tools that s lacks, as far as the limits allow.
func (s *snapshot) remember(earlier []pin) {
	size := 0
	for _, p := range earlier {
		if s.find(p.Name) != nil {
			continue
		}
		if size += len(p.Raw); size > maxGoneBytes || len(s.Gone) == maxTools {
			s.Forgotten = max(s.Forgotten, p.Revision)
		} else {
			s.Gone = append(s.Gone, p)
		}
	}
}
