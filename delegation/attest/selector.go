package attest

import (
	"encoding/csv"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const maxSelector = 2000

// terms are the names and values that a selector demands, or that a token shows.
type terms map[string]string

// parseSelector reads name=value pairs as one line of CSV. Values are compared whole, so a
// selector names one workload.
func parseSelector(platform Platform, r rules, selector string) (terms, error) {
	invalid := func(why string, args ...any) error {
		return authz.Errorf(authz.ErrInvalid, "selector "+why+"; for %s, write it like %s", append(args, platform, r.example)...)
	}
	if selector == "" || len(selector) > maxSelector || !utf8.ValidString(selector) || strings.ContainsAny(selector, "\r\n") {
		return nil, invalid("must be one line of 1 to %d bytes", maxSelector)
	}
	t := shorthand(platform, selector)
	if t == nil {
		reader := csv.NewReader(strings.NewReader(selector))
		reader.TrimLeadingSpace = true
		pairs, err := reader.Read()
		if err != nil {
			return nil, invalid("has a stray quote")
		}
		t = terms{}
		for _, pair := range pairs {
			name, value, _ := strings.Cut(pair, "=")
			if name, value = strings.TrimSpace(name), strings.TrimSpace(value); name == "" || value == "" || t[name] != "" {
				return nil, invalid("must be name=value pairs with commas between, each name once")
			}
			t[name] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if platform == Azure {
			t[name] = strings.ToLower(t[name])
		}
		if platform != OIDC && r.required[name] == nil && !slices.Contains(r.anyOf, name) && !slices.Contains(r.optional, name) {
			return nil, invalid("cannot match %.100q", name)
		}
		if strings.Contains(t[name], "*") {
			return nil, invalid("has no wildcards")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.required)) {
		if !r.required[name].MatchString(t[name]) {
			return nil, invalid("needs a valid %s", name)
		}
	}
	if r.anyOf != nil && !slices.ContainsFunc(r.anyOf, func(name string) bool { return t[name] != "" }) {
		return nil, invalid("needs one of %s", strings.Join(r.anyOf, ", "))
	}
	return t, nil
}

// shorthand reads a selector that is a bare identity, as its platform shows it, or returns nil.
func shorthand(platform Platform, selector string) terms {
	if account, ok := strings.CutPrefix(selector, "system:serviceaccount:"); ok && platform == Kubernetes {
		namespace, name, _ := strings.Cut(account, ":")
		return terms{"namespace": namespace, "service_account": name}
	}
	if platform == AWS && strings.HasPrefix(selector, "arn:") {
		return terms{"arn": selector}
	}
	name := map[Platform]string{Azure: "oid", GCP: "sub", OIDC: "sub", Docker: "name"}[platform]
	if name == "" || strings.Contains(selector, "=") {
		return nil
	}
	return terms{name: selector}
}

// satisfiedBy reports whether a token's facts hold every term.
func (t terms) satisfiedBy(facts terms) bool {
	for name, value := range t {
		if facts[name] != value {
			return false
		}
	}
	return true
}

// subject returns the terms that every selector of the platform has.
func (t terms) subject(r rules) terms {
	subject := terms{}
	for name := range r.required {
		subject[name] = t[name]
	}
	return subject
}

func (t terms) pairs() (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		pairs = append(pairs, name+"="+t[name])
	}
	return pairs
}

// key identifies the terms under one issuer.
func (t terms) key(i *issuer) string {
	return store.Key(append([]string{i.Org, i.Name, string(i.Platform)}, t.pairs()...)...)
}
