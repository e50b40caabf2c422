package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// A row has text (with spans, if its personal data is labelled), arguments, or
// an API reply with the addresses in it.
type row struct {
	Text      *string        `json:"text"`
	Spans     []span         `json:"spans"`
	Arguments jsontext.Value `json:"arguments"`
	JSON      jsontext.Value `json:"json"`
	PII       []string       `json:"pii"`
}

type span struct {
	Type  string `json:"type"`
	Start int    `json:"start"`
	End   int    `json:"end"`
}

type tally struct{ hits, total int }

type scorer struct {
	tallies  map[string]tally
	mistakes io.Writer
}

var masks = regexp.MustCompile(`\[(EMAIL|PHONE|SSN|CC|KEY) REDACTED\](#\d+)?`)

func (s *scorer) score(r row) error {
	switch {
	case r.Arguments != nil:
		report, err := scan.Arguments(r.Arguments)
		s.count("benign arguments blocked", report.Injection != nil || report.MaskField != "", false, string(r.Arguments))
		return err
	case r.JSON != nil:
		return s.scoreReply(r)
	case r.Text == nil:
		return errors.New(`want "text", "arguments" or "json"`)
	}
	s.count("benign texts blocked", scan.Injection(*r.Text) != nil, false, *r.Text)
	masked := scan.Masker{}.Text(*r.Text)
	if r.Spans != nil && len(r.Spans) == 0 {
		s.count("PII-free texts with a false mask", masked != *r.Text, false, masked)
	}
	for _, sp := range r.Spans {
		kind, err := scan.ParseKind(sp.Type)
		if err != nil {
			return err
		}
		if sp.Start < 0 || sp.End <= sp.Start || sp.End > len(*r.Text) {
			return fmt.Errorf("span %d-%d is outside its text", sp.Start, sp.End)
		}
		// Exempting the rest makes a mask of the wrong kind a miss.
		masked := scan.Masker{Exempt: scan.All &^ kind}.Text(*r.Text)
		s.count("recall, "+kind.String(), covers(*r.Text, masked, sp), true, *r.Text+" => "+masked)
	}
	return nil
}

// covers reports whether all of sp lies in what masking removed from text.
func covers(text, masked string, sp span) bool {
	kept := masks.Split(masked, -1)
	for i := range kept {
		kept[i] = regexp.QuoteMeta(kept[i])
	}
	removed := regexp.MustCompile(`(?s)^` + strings.Join(kept, `(.{6,}?)`) + `$`).FindStringSubmatchIndex(text)
	for i := 2; i < len(removed); i += 2 {
		if removed[i] <= sp.Start && sp.End <= removed[i+1] {
			return true
		}
	}
	return false
}

func (s *scorer) scoreReply(r row) error {
	out, err := scan.Masker{}.JSON(nil, r.JSON)
	if err != nil {
		return err
	}
	// Longest first, as one address may end another.
	slices.SortFunc(r.PII, func(a, b string) int { return len(b) - len(a) })
	want, got := string(r.JSON), masks.ReplaceAllString(string(out), "[MASK]")
	for _, address := range r.PII {
		s.count("recall, addresses in API replies", !strings.Contains(got, address), true, address)
		want, got = strings.ReplaceAll(want, address, "[MASK]"), strings.ReplaceAll(got, address, "[MASK]")
	}
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	s.count("API replies with a false mask", got != want, false, want[max(same-40, 0):min(same+80, len(want))])
	return nil
}

func (s *scorer) count(measure string, hit, want bool, detail string) {
	t := s.tallies[measure]
	if t.total++; hit {
		t.hits++
	}
	s.tallies[measure] = t
	if hit != want {
		fmt.Fprintf(s.mistakes, "  wrong (%s): %q\n", measure, detail)
	}
}

func (s *scorer) print(out io.Writer) {
	for _, measure := range slices.Sorted(maps.Keys(s.tallies)) {
		t := s.tallies[measure]
		fmt.Fprintf(out, "  %-34s %6.2f%%  %d of %d\n", measure, 100*float64(t.hits)/float64(t.total), t.hits, t.total)
	}
}
