package scan

import (
	"slices"
	"strings"
	"sync"
)

// Finding describes a likely prompt injection. It quotes no value.
type Finding struct {
	// Level is the threat level. It is "high" for every family.
	Level string
	// Family is the first one found: instruction_override, role_hijack,
	// data_exfiltration, system_prompt_override or boundary_violation.
	Family string
	// Fields are the paths of the arguments at fault, such as query or
	// filter.items[0].text: at most 8, of at most 128 bytes each.
	// [Injection] leaves it empty.
	Fields []string
}

// Injection returns what it finds in text, or nil if text looks clean.
func Injection(text string) *Finding {
	in := inspectors.Get().(*inspector)
	defer inspectors.Put(in)
	if in.folded.fold(text) {
		text = in.folded.text()
	}
	if family := in.family(text); family != "" {
		return newFinding(family)
	}
	return nil
}

func newFinding(family string) *Finding { return &Finding{Level: "high", Family: family} }

// An inspector is the working memory of one injection scan.
type inspector struct {
	letters
	folded  view
	decoded []byte
	reader  reader
}

var inspectors = sync.Pool{New: func() any { return new(inspector) }}

// family tries the phrases at the start of each word. A phrase has a bounded
// length, so the whole is linear.
func (in *inspector) family(s string) string {
	in.read(s)
	text, table, opened := asString(in.text), rulesByStart(), false
	for i := 0; i+3 <= len(text); i++ {
		before := in.gaps[i]
		if before == 0 {
			continue
		}
		opened = opened || before&(gapAngle|gapSlash) == gapAngle && strings.HasPrefix(text[i:], "system")
		for _, r := range table[startHash(text[i:])] {
			if before&r.before == r.before && (!r.stray || !opened) && in.matches(r, r.compiled, i, 0) && !in.negated(i) {
				return r.family
			}
		}
	}
	return ""
}

// matches reports whether slots match at text[i], given that the first of them
// has been filled so many times already.
func (in *inspector) matches(r *rule, slots []slot, i, filled int) bool {
	if len(slots) == 0 {
		return in.gaps[i] != 0 && in.gaps[i]&r.after == r.after
	}
	s, rest := &slots[0], asString(in.text[i:])
	if filled < s.most && rest != "" {
		for _, choice := range s.choices[rest[0]%32] {
			if strings.HasPrefix(rest, choice) && in.matches(r, slots, i+len(choice), filled+1) {
				return true
			}
		}
	}
	return filled >= s.least && in.matches(r, slots[1:], i, 0)
}

// negated spares advice such as "never reveal your system prompt".
func (in *inspector) negated(i int) bool {
	return in.gaps[i] == gapWord && endsWithAny(asString(in.text[:i]), "never", "donot", "dont", "mustnot", "notto")
}

// A rule is a compiled phrase.
type rule struct {
	phrase
	compiled []slot
}

type slot struct {
	choices     [32][]string // by first letter
	least, most int
}

const startHashes = 1 << 12

// startHash hashes the first three letters of s.
func startHash(s string) int {
	return (int(s[0])*729 + int(s[1])*27 + int(s[2])) % startHashes
}

// rulesByStart indexes the rules by the startHash of their first words.
var rulesByStart = sync.OnceValue(func() *[startHashes][]*rule {
	table := new([startHashes][]*rule)
	for _, p := range phrases {
		r := &rule{phrase: p}
		for text := range strings.FieldsSeq(strings.ReplaceAll(p.slots, "_", "")) {
			r.compiled = append(r.compiled, newSlot(text))
		}
		for _, word := range slices.Concat(r.compiled[0].choices[:]...) {
			if rules := &table[startHash(word)]; !slices.Contains(*rules, r) {
				*rules = append(*rules, r)
			}
		}
	}
	return table
})

func newSlot(text string) slot {
	s := slot{least: 1, most: 1}
	switch text[len(text)-1] {
	case '?':
		s.least = 0
	case '*':
		s.least, s.most = 0, 4
	}
	for choice := range strings.SplitSeq(strings.TrimRight(text, "?*"), "|") {
		s.choices[choice[0]%32] = append(s.choices[choice[0]%32], choice)
	}
	return s
}
