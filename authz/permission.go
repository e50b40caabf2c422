package authz

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Permission is "service:resource:action", such as "notion:pages:read". The action may hold any
// printable character, because it can be an external tool's name.
//
// A request may also use the patterns "notion:pages:*", "notion:*" and "*:*". [Expand] replaces
// them when a grant is made, so a grant holds only exact permissions.
type Permission string

const (
	maxPermissionLength = 400
	// MaxPermissions bounds the permissions that one request or grant names.
	MaxPermissions = 10_000
)

// Service returns the first segment.
func (p Permission) Service() string {
	service, _, _ := strings.Cut(string(p), ":")
	return service
}

// Validate returns an [ErrInvalid] error unless p is well formed.
func (p Permission) Validate() error {
	parts := strings.SplitN(string(p), ":", 3)
	if len(p) > maxPermissionLength || len(parts) != 3 || !isSegment(parts[0]) || !isSegment(parts[1]) || !isPrintable(parts[2]) {
		return Errorf(ErrInvalid, "%.100q is not a permission: write service:resource:action, the first two in lower case", p)
	}
	return nil
}

func isSegment(s string) bool {
	return s != "" && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789_-.") == ""
}

func isPrintable(s string) bool {
	return s != "" && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// prefix returns what the permissions that p matches start with, if p is a pattern.
func (p Permission) prefix() (prefix string, isPattern bool) {
	parts := strings.Split(string(p), ":")
	named := len(parts)
	for named > 0 && parts[named-1] == "*" {
		named--
	}
	if len(parts) > 3 || named == len(parts) {
		return "", false
	}
	return strings.Join(append(parts[:named], ""), ":"), true
}

// Expand resolves requested permissions and patterns against available, which is sorted. It
// returns the matches, sorted and each once, and the requests that matched nothing. A request
// that is itself available means only that permission, even if it looks like a pattern.
func Expand(requested, available []Permission) (matched, unmatched []Permission) {
	return expand(requested, available, true)
}

// expand is Expand if exactWins, and otherwise reads whatever looks like a pattern as one.
func expand(requested, available []Permission, exactWins bool) (matched, unmatched []Permission) {
	for _, p := range slices.Compact(slices.Sorted(slices.Values(requested))) {
		prefix, isPattern := p.prefix()
		if _, found := slices.BinarySearch(available, p); found && (exactWins || !isPattern) {
			matched = append(matched, p)
			continue
		}
		start, _ := slices.BinarySearch(available, Permission(prefix))
		end := start
		for isPattern && end < len(available) && strings.HasPrefix(string(available[end]), prefix) {
			end++
		}
		if end == start {
			unmatched = append(unmatched, p)
		}
		matched = append(matched, available[start:end]...)
	}
	slices.Sort(matched)
	return slices.Compact(matched), unmatched
}

// Narrow is [Expand] for making a grant: every request must match, or the error is an
// [*ExcessError].
func Narrow(requested, available []Permission) ([]Permission, error) {
	if len(requested) == 0 || len(requested) > MaxPermissions {
		return nil, Errorf(ErrInvalid, "Name between 1 and %d permissions", MaxPermissions)
	}
	matched, unmatched := Expand(requested, available)
	if len(unmatched) > 0 {
		return nil, &ExcessError{Invalid: unmatched, Allowed: available}
	}
	return matched, nil
}
