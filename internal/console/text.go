package console

import (
	"bytes"
	"fmt"
	"html/template"
	"net/url"
	"path"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// maxIndenting bounds a JSON text's length times its brackets, and so what indenting can add.
const maxIndenting = 16 << 20

func (c *console) functions() template.FuncMap {
	return template.FuncMap{
		"root": func() string { return c.root },
		"show": show, "json": indent, "words": words, "count": count, "segment": url.PathEscape,
		"brief": brief, "hides": hides, "per": per, "base": path.Base, "diff": diff, "changed": changedTools, "outcome": outcome, "event": eventLabel,
		"relative": func(t time.Time) string { return relative(t.Sub(c.DB.Now())) },
	}
}

// show returns text as HTML in which each character that would be invisible, or would reorder
// its neighbours, is spelled out.
func show(text any) template.HTML {
	var out strings.Builder
	for _, r := range template.HTMLEscapeString(fmt.Sprint(text)) {
		if !invisible(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "<mark>U+%04X</mark>", r)
		}
	}
	return template.HTML(out.String()) //nolint:gosec // escaped above
}

// invisible includes the characters that count as printable and yet draw nothing.
func invisible(r rune) bool {
	const brailleBlank = 0x2800
	if r <= unicode.MaxASCII {
		return unicode.IsControl(r) && r != '\n' && r != '\t'
	}
	return !unicode.IsPrint(r) || r == brailleBlank || unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

func hides(text string) bool { return strings.ContainsFunc(text, invisible) }

// brief cuts text for a list, whose item links to the whole.
func brief(text string) string {
	if cut := fmt.Sprintf("%.140s", text); len(cut) < len(text) {
		return cut + "…"
	}
	return text
}

// indent lays JSON out for reading. Numbers keep their digits, members their order, and escapes
// that could disguise a word are undone.
func indent(raw []byte) string {
	value := jsontext.Value(bytes.Clone(raw))
	options := []jsontext.Options{jsontext.PreserveRawStrings(false)}
	if len(raw)*(bytes.Count(raw, []byte("["))+bytes.Count(raw, []byte("{"))) <= maxIndenting {
		options = append(options, jsontext.WithIndent("  "))
	}
	if value.Format(options...) != nil {
		return string(raw)
	}
	return string(value)
}

// words turns a name such as "rate_limited" into "rate limited".
func words(name any) string { return strings.ReplaceAll(fmt.Sprintf("%s", name), "_", " ") }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func relative(d time.Duration) string {
	switch {
	case d >= time.Minute:
		return "in " + span(d)
	case d > 0:
		return "in under a minute"
	case d > -time.Minute:
		return "just now"
	}
	return span(-d) + " ago"
}

// per words a rate limit's period exactly, to follow "per".
func per(d time.Duration) string {
	text := count(int(d/time.Second), "second")
	if d%time.Hour == 0 {
		text = count(int(d/time.Hour), "hour")
	} else if d%time.Minute == 0 {
		text = count(int(d/time.Minute), "minute")
	}
	return strings.TrimPrefix(text, "1 ")
}

func span(d time.Duration) string {
	switch {
	case d >= 2*day:
		return count(int(d.Round(day)/day), "day")
	case d >= time.Hour:
		return count(int(d.Round(time.Hour)/time.Hour), "hour")
	case d >= time.Minute:
		return count(int(d.Round(time.Minute)/time.Minute), "minute")
	}
	return count(int(d/time.Second), "second")
}
