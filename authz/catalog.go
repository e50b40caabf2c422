package authz

import (
	"context"
	"maps"
	"slices"
)

// A Catalog knows what each user has to delegate right now.
type Catalog interface {
	// Offers returns the user's ceiling. The result is shared, so callers do not modify it.
	Offers(ctx context.Context, org, user string) (*Offers, error)
}

// An Offer is one permission that a user may delegate.
type Offer struct {
	// Binding identifies the external server behind the permission. A grant holds only while
	// this is what it was when the grant was made, so a reused slug inherits nothing.
	Binding string
	// Effect is the organization's policy: Allow, or a kind of approval.
	Effect Effect
	// Revision counts the definitions of an external tool, from 1, and is 0 for anything else.
	// Such a tool runs unattended only under a standing grant made at TrustedFrom or later.
	Revision, TrustedFrom int64
}

// Offers is the ceiling on what one user's agents can do.
type Offers struct {
	byPermission map[Permission]Offer
	sorted       []Permission
	tools        Tools
}

// Tools is the set of tools that offers were worked out from.
type Tools interface {
	// Permission returns what a tool needs, by its name in either spelling.
	Permission(name string) (p Permission, ok bool)
}

// Tools returns the tools that the offers were worked out from.
func (o *Offers) Tools() Tools { return o.tools }

// NewOffers returns the given offers. tools may be nil.
func NewOffers(byPermission map[Permission]Offer, tools Tools) *Offers {
	return &Offers{byPermission, slices.Sorted(maps.Keys(byPermission)), tools}
}

// Permissions returns the offered permissions, sorted.
func (o *Offers) Permissions() []Permission { return o.sorted }

// Get returns the offer of one permission.
func (o *Offers) Get(p Permission) (Offer, bool) {
	offer, ok := o.byPermission[p]
	return offer, ok
}

// Resolve returns the permission that a tool's name stands for, or else the name itself.
func (o *Offers) Resolve(name string) Permission {
	if o.tools != nil {
		if p, ok := o.tools.Permission(name); ok {
			return p
		}
	}
	return Permission(name)
}

// ResolveAll applies Resolve to each name.
func (o *Offers) ResolveAll(names []Permission) []Permission {
	resolved := make([]Permission, len(names))
	for i, name := range names {
		resolved[i] = o.Resolve(string(name))
	}
	return resolved
}

// Within returns the offers that ceiling matches, by permission, pattern or tool name.
func (o *Offers) Within(ceiling []Permission) *Offers {
	kept, _ := Expand(o.ResolveAll(ceiling), o.sorted)
	within := &Offers{make(map[Permission]Offer, len(kept)), kept, o.tools}
	for _, p := range kept {
		within.byPermission[p] = o.byPermission[p]
	}
	return within
}
