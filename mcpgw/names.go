package mcpgw

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// maxPortableName is the 64 characters that model APIs allow, less the "mcp__deeplinq__" that
// clients put in front.
const maxPortableName = 49

// ReservedNames returns the names that no backend or external server can have.
func ReservedNames() []string {
	return []string{"deeplinq", "mcp", "mcp-prompt", "mcp-resource", methodProxy}
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func portableRune(r rune) rune {
	if isLetter(r) || '0' <= r && r <= '9' || r == '-' {
		return r
	}
	return '_'
}

func isPortable(name string) bool {
	return name != "" && len(name) <= maxPortableName && isLetter(rune(name[0])) && strings.Map(portableRune, name) == name
}

func isBackendName(name string) bool {
	return isPortable(name) && name == strings.ToLower(name) && !strings.Contains(name, "_") && !slices.Contains(ReservedNames(), name)
}

// portableName returns name if model APIs accept it, and otherwise a hashedName.
func portableName(name, identity string) string {
	if isPortable(name) {
		return name
	}
	return hashedName(name, identity)
}

// hashedName makes name portable, and ends it in a hash of what it stands for, so that it does not
// depend on which other tools exist.
func hashedName(name, identity string) string {
	sum := sha256.Sum256([]byte(identity))
	suffix := "_" + hex.EncodeToString(sum[:5])
	name = strings.Map(portableRune, name)
	if name == "" || !isLetter(rune(name[0])) {
		name = "t_" + name
	}
	return name[:min(len(name), maxPortableName-len(suffix))] + suffix
}

// A dialect is a way of spelling names.
type dialect int

const (
	reference dialect = iota // notion.search_pages, mcp/crm/search_customer
	portable                 // notion__search_pages, crm__search_customer
)

// A directory holds tools or prompts in a fixed order, and finds them by any of their names.
type directory struct {
	entries []*entry
	byName  map[string]*entry
}

// add lists e under its prefixed names.
func (d *directory) add(e *entry) {
	name := e.source.Name + "__" + e.tool.Name
	// Were the first "__" not the separator, two servers could claim the same name.
	if !isPortable(name) || strings.Index(name, "__") != len(e.source.Name) {
		name = hashedName(name, e.name)
	}
	for d.byName[name] != nil {
		name = hashedName(name, name)
	}
	e.listedAs = [2]string{reference: e.name, portable: name}
	d.entries = append(d.entries, e)
	d.byName[e.name], d.byName[name] = e, e
}

// unprefix lists the entries of an unprefixed server under the upstream's own names. It runs after
// every add, so that such a name can never take over another source's.
func (d *directory) unprefix() {
	for _, e := range d.entries {
		if e.source.External == nil || !e.source.External.Unprefixed {
			continue
		}
		for dialect, name := range [2]string{reference: e.tool.Name, portable: portableName(e.tool.Name, e.name)} {
			if holder := d.byName[name]; holder == e || holder == nil && !isResumeTool(name) {
				e.listedAs[dialect], d.byName[name] = name, e
			}
		}
	}
}
