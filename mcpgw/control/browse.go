package control

import (
	"context"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// A Listing is a backend or an active external server, as people browse it.
type Listing struct {
	// Connection is the id under which a user connects it, or is empty if it needs no connection.
	Connection, Title string
	External          bool
	// Scopes are the OAuth scopes that reach a service's tools, if it says.
	Scopes []string
	Tools  []ListedTool
}

// A ListedTool is a tool that the organization does not deny.
type ListedTool struct{ Name, Description string }

// Browse returns what an organization has, whether or not a user has connected it.
func (c *Catalog) Browse(ctx context.Context, by authz.Actor) ([]Listing, error) {
	sources, err := c.cfg.Sources(ctx, by.Org)
	if err != nil {
		return nil, err
	}
	all := make([]Listing, len(sources))
	for i, s := range sources {
		l := Listing{Connection: s.Connection, Title: s.Name, External: s.External != nil}
		if service, ok := s.Backend.(mcpgw.Service); ok {
			l.Title = service.Title()
		}
		if scoped, ok := s.Backend.(interface{ Scopes() []string }); ok {
			l.Scopes = scoped.Scopes()
		}
		for _, t := range s.Tools {
			if !l.External || s.External.Pins[t.Name].Offer.Effect != authz.Deny {
				l.Tools = append(l.Tools, ListedTool{t.Name, t.Description})
			}
		}
		all[i] = l
	}
	return slices.DeleteFunc(all, func(l Listing) bool { return len(l.Tools) == 0 }), nil
}
