package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// inert writes control, bidirectional and other formatting characters as JSON escapes, but for
// those in keep. All that comes from agents, tools and servers passes through it.
func inert(text, keep string) string {
	// The two joiners are part of emoji and of several scripts' spelling.
	return escapeBut(text, func(r rune) bool {
		return unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d' || strings.ContainsRune(keep, r)
	})
}

// exact also escapes what is harmless to a terminal but draws nothing, and so could carry data past
// the person who approves a call.
func exact(text string) string {
	return escapeBut(text, func(r rune) bool {
		return unicode.IsPrint(r) && r != '\u2800' && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
	})
}

func escapeBut(text string, keep func(rune) bool) string {
	var b strings.Builder
	for _, r := range text {
		if keep(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// brief cuts text to its first line, of at most size characters.
func brief(text string, size int) string {
	line, _, more := strings.Cut(strings.TrimSpace(text), "\n")
	if more || utf8.RuneCountInString(line) > size {
		return fmt.Sprintf("%.*s…", size-1, strings.TrimSpace(line))
	}
	return line
}

func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// notef writes a line for the person, apart from the output.
func notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, inert(fmt.Sprintf(format, args...), ""))
}

// Write is the only way to standard output. It keeps the first error for the exit code.
func (a *app) Write(data []byte) (int, error) {
	n, err := os.Stdout.Write(data)
	a.writeErr = cmp.Or(a.writeErr, err)
	return n, err
}

// linef prints one line, whatever its parts hold.
func (a *app) linef(format string, args ...any) {
	fmt.Fprintln(a, inert(fmt.Sprintf(format, args...), ""))
}

// block prints text with its line breaks and tabs.
func (a *app) block(text string) {
	fmt.Fprintln(a, inert(strings.TrimSuffix(strings.ReplaceAll(text, "\r\n", "\n"), "\n"), "\n\t"))
}

// printJSON prints a value on one line. Its escapes change nothing for a parser.
func (a *app) printJSON(value any) error {
	text, err := json.Marshal(value, jsontext.AllowDuplicateNames(true))
	if err != nil {
		return err
	}
	a.linef("%s", text)
	return a.writeErr
}

// done prints value with --json, and otherwise a sentence.
func (a *app) done(value any, format string, args ...any) error {
	if a.JSON {
		return a.printJSON(value)
	}
	a.linef(format, args...)
	return nil
}

func (a *app) table(rows [][]string) error {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = inert(cmp.Or(cell, "-"), "")
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	err := w.Flush()
	fmt.Fprint(a, text.String())
	return err
}

// fields prints value with --json, and otherwise the names and values that are not empty.
func (a *app) fields(value any, pairs ...string) error {
	if a.JSON {
		return a.printJSON(value)
	}
	var rows [][]string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			rows = append(rows, pairs[i:i+2])
		}
	}
	return a.table(rows)
}

// A row is an item of a list. Its columns come as a heading, a cell, the next heading and so on.
type row interface{ columns() []string }

// list prints a table, or if there is nothing in it, what to do next.
func list[T row](a *app, r reply[[]T], empty string) error {
	if a.JSON {
		return a.printJSON(r.raw)
	}
	return listOf(a, r.view, empty)
}

// listOf is list for items that are their own JSON.
func listOf[T row](a *app, items []T, empty string) error {
	if a.JSON {
		return a.printJSON(items)
	}
	if len(items) == 0 {
		notef("%s", empty)
		return nil
	}
	rows := [][]string{everyOther(items[0].columns())}
	for _, item := range items {
		rows = append(rows, everyOther(item.columns()[1:]))
	}
	return a.table(rows)
}

func everyOther(items []string) (picked []string) {
	for i := 0; i < len(items); i += 2 {
		picked = append(picked, items[i])
	}
	return picked
}

// some names the first few items, and counts the rest.
func some(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
}

// compact returns JSON without its spacing, and null as nothing.
func compact(raw []byte) string {
	text, _ := jsontext.AppendFormat(nil, raw) // which returns what is not JSON as it is
	if string(text) == "null" {
		return ""
	}
	return string(text)
}
