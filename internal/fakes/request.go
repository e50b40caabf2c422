package fakes

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
)

// A request notes the first thing that is wrong with it, which then replaces the handler's reply.
type request struct {
	*http.Request
	form    url.Values // the query, or a form body
	body    object     // a JSON body
	problem string
}

func parse(r *http.Request, names []string) *request {
	parsed := &request{Request: r}
	if r.Method != http.MethodGet && r.Header.Get("Content-Type") == "application/json" {
		parsed.require(json.UnmarshalRead(r.Body, &parsed.body) == nil && r.URL.RawQuery == "", "expected a JSON object and no query")
	} else {
		parsed.require(r.ParseForm() == nil, "malformed parameters")
		parsed.form = r.Form
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(parsed.form)), maps.Keys(parsed.body)) {
		parsed.require(slices.Contains(names, name), "unknown parameter %s", name)
	}
	return parsed
}

// require notes a problem unless the condition holds, and reports whether all is well so far.
func (r *request) require(condition bool, format string, args ...any) bool {
	if !condition && r.problem == "" {
		r.problem = fmt.Sprintf(format, args...)
	}
	return r.problem == ""
}

func (r *request) text(name string) string {
	if value, given := r.body[name]; given {
		text, isText := value.(string)
		r.require(isText, "%s must be a string", name)
		return text
	}
	r.require(len(r.form[name]) <= 1, "%s is repeated", name)
	return r.form.Get(name)
}

// choice returns one of the choices, by default the first.
func (r *request) choice(name string, choices ...string) string {
	value := cmp.Or(r.text(name), choices[0])
	r.require(slices.Contains(choices, value), "invalid value for %s", name)
	return value
}

func (r *request) number(name string, byDefault, most int) int {
	text := r.form.Get(name)
	if value, given := r.body[name]; given {
		text = fmt.Sprintf("%#v", value) // a string keeps its quotes, and fails
	}
	n, err := strconv.Atoi(cmp.Or(text, strconv.Itoa(byDefault)))
	if !r.require(err == nil && n >= 1 && n <= most, "%s must be a number from 1 to %d", name, most) {
		return byDefault
	}
	return n
}

// page returns the items that the named cursor leads to, and the next cursor or "".
func (r *request) page(items []object, cursor string, size int) (page []object, next string) {
	start := 0
	if r.form.Has(cursor) || r.body[cursor] != nil {
		decoded, _ := base64.StdEncoding.DecodeString(r.text(cursor))
		_, err := fmt.Sscanf(string(decoded), "offset:%d", &start)
		if !r.require(err == nil && start >= 0 && start <= len(items), "invalid %s", cursor) {
			return nil, ""
		}
	}
	if start+size >= len(items) {
		return items[start:], ""
	}
	return items[start : start+size], base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "offset:%d", start+size))
}

func where(items []object, keep func(object) bool) []object {
	return slices.DeleteFunc(slices.Clone(items), func(item object) bool { return !keep(item) })
}

// find returns the item whose member has the value, or nil.
func find(items []object, member string, value any) object {
	for _, item := range items {
		if item[member] == value {
			return item
		}
	}
	return nil
}

// mentions reports whether a word occurs anywhere in a value, whatever its case.
func mentions(value any, word string) bool {
	return strings.Contains(strings.ToLower(fmt.Sprint(value)), strings.ToLower(word))
}

// numbered returns a page of items, counting from 1.
func numbered(items []object, page, size int) []object {
	return items[min((page-1)*size, len(items)):min(page*size, len(items))]
}
