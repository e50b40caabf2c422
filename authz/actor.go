package authz

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// DefaultOrg is the organization that applies when none is named.
const DefaultOrg = "default"

// A Role is what an [Actor] may manage.
type Role string

// The roles.
const (
	// Member manages their own agents, connections and grants, and reads their own events.
	Member Role = "member"
	// Admin manages their whole organization.
	Admin Role = "admin"
	// Operator runs the deployment, and acts as an admin in any organization.
	Operator Role = "operator"
)

// An Actor is the authenticated person or operator behind a control-plane request.
type Actor struct {
	Org string
	// User is empty for the operator.
	User string
	Role Role
}

// IsAdmin reports whether a manages the whole of a.Org.
func (a Actor) IsAdmin() bool { return a.Role == Admin || a.Role == Operator }

// Manages reports whether a may see and change something that owner has in org.
func (a Actor) Manages(org, owner string) bool {
	return a.Org == org && (a.IsAdmin() || a.User != "" && a.User == owner)
}

// RequireAdmin returns an [ErrForbidden] error unless a is an admin.
func (a Actor) RequireAdmin() error {
	if !a.IsAdmin() {
		return Errorf(ErrForbidden, "This needs an organization admin")
	}
	return nil
}

// A Principal is who makes a call, and for whom.
type Principal struct {
	Org string
	// User is the person acted for. It is empty only for an agent that holds no grant.
	User string
	// Agent is the caller: the last agent in the chain.
	Agent   string
	Session string
	// Delegation is the last delegation in the chain, and Task the task, if there is one.
	Delegation, Task string
}

// UserID returns the form in which a user's name is kept. Email addresses compare without case;
// an application's own names for its users are left as they are.
func UserID(name string) string {
	if name = strings.TrimSpace(name); strings.Contains(name, "@") && utf8.ValidString(name) {
		return strings.Map(lower, name)
	}
	return name
}

// lower leaves look-alikes such as the Kelvin sign alone: as a "k" it would name someone else.
func lower(r rune) rune {
	if l := unicode.ToLower(r); unicode.ToUpper(l) == r {
		return l
	}
	return r
}
