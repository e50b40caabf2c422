package console

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/mcpgw/control"
)

// A level is how much a client may do with a tool, or with all of a source's tools.
type level string

const (
	levelOff   level = "off"
	levelAsk   level = "ask"
	levelReads level = "reads" // reads run, and the rest ask
	levelRun   level = "run"
)

// A picker is the consent page's choice of tools: a level for each source, and exceptions to it.
type picker struct {
	Sources []pickedSource
	Missing []control.Section
}

type pickedSource struct {
	control.Section
	Level level
	Rows  []pickedTool
}

type pickedTool struct {
	control.Choice
	// Level is empty where the source's applies.
	Level level
	// held is the present entry, whose argument rules a revision keeps.
	held delegation.ToolGrant
}

// newPicker starts from a submitted form, else from the live grant, else from defaults.
func newPicker(menu []control.Section, now delegation.Standing, form url.Values) (p picker) {
	held := map[authz.Permission]delegation.ToolGrant{}
	for _, t := range now.Tools {
		held[t.Permission] = t
	}
	for _, section := range menu {
		if section.Missing != "" {
			p.Missing = append(p.Missing, section)
			continue
		}
		s := pickedSource{Section: section, Level: levelReads}
		for _, choice := range section.Choices {
			s.Rows = append(s.Rows, pickedTool{Choice: choice, held: held[choice.Permission]})
		}
		switch {
		case form.Has("decision"):
			s.read(form)
		case now.Live:
			s.summarize()
		case s.External:
			s.Level = levelAsk // which of its tools only read is the server's own claim
		}
		p.Sources = append(p.Sources, s)
	}
	return p
}

// seenField, followed by a permission, names the field that holds the version that the page showed.
const seenField = "seen:"

// read takes the user's choices. A tool that was not on their page is not granted, and one that has
// changed since asks, as it would had the change come a moment after the answer.
func (s *pickedSource) read(form url.Values) {
	s.Level = level(form.Get("source:" + s.Name))
	for i := range s.Rows {
		field := choiceField + string(s.Rows[i].Permission)
		if s.Rows[i].Level = level(form.Get(field)); !form.Has(field) {
			s.Rows[i].Level = levelOff
		}
		if t := &s.Rows[i]; t.under(s.Level) == delegation.Auto && form.Get(seenField+string(t.Permission)) != t.Version {
			t.Level = levelAsk
		}
	}
}

// summarize shows the present grant as the level that needs the fewest exceptions.
func (s *pickedSource) summarize() {
	differs := func(t pickedTool, l level) bool { return t.under(l) != t.held.Policy }
	exceptions := func(l level) (n int) {
		for _, t := range s.Rows {
			if differs(t, l) {
				n++
			}
		}
		return n
	}
	s.Level = slices.MinFunc([]level{levelOff, levelAsk, levelReads, levelRun}, func(a, b level) int { return exceptions(a) - exceptions(b) })
	for i, t := range s.Rows {
		if differs(t, s.Level) {
			s.Rows[i].Level = map[delegation.ToolPolicy]level{"": levelOff, delegation.RequiresApproval: levelAsk, delegation.Auto: levelRun}[t.held.Policy]
		}
	}
}

// HasExceptions reports whether some tool has a level of its own.
func (s pickedSource) HasExceptions() bool {
	return slices.ContainsFunc(s.Rows, func(t pickedTool) bool { return t.Level != "" })
}

// Unprompted reports whether clients use it as soon as they connect, as they list resources. Asking
// for that would fill the inbox, so a source that asks leaves it out.
func (t pickedTool) Unprompted() bool { return t.Permission.Service() == "mcp-resource" }

// under returns the tool's policy at its own level or else its source's, or "" if it is not granted.
func (t pickedTool) under(source level) delegation.ToolPolicy {
	switch l := cmp.Or(t.Level, source); {
	case t.Level == "" && l == levelAsk && t.Unprompted():
	case l == levelRun, l == levelReads && t.ReadOnly:
		return delegation.Auto
	case l == levelAsk, l == levelReads:
		return delegation.RequiresApproval
	}
	return ""
}

func (p picker) grants() (grants []delegation.ToolGrant) {
	for _, s := range p.Sources {
		for _, t := range s.Rows {
			entry := t.held
			if entry.Tool, entry.Policy = string(t.Permission), t.under(s.Level); entry.Policy != "" {
				grants = append(grants, entry)
			}
		}
	}
	return grants
}
