package control

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// A Section is one backend or external server, as a user who chooses what to grant sees it.
type Section struct {
	// Name is the backend's name or the server's slug, and Title its name for people.
	Name, Title string
	// Missing names the connection that the user must make first, if any.
	Missing  string
	External bool
	Choices  []Choice
}

// A Choice is one permission on offer.
type Choice struct {
	Permission authz.Permission
	// Tools are all that the permission opens. For an external server, ReadOnly is its own claim.
	Tools    []mcpgw.Tool
	ReadOnly bool
	// Held means that the organization requires approval, whatever is granted.
	Held bool
	// Version differs for each server and definition behind an external permission, and is otherwise empty.
	Version string
}

// Menu returns what a user can grant, by source, and the sources that they could still connect.
func (c *Catalog) Menu(ctx context.Context, by authz.Actor) ([]Section, error) {
	if err := c.cfg.DB.CatchUp(ctx); err != nil {
		return nil, err
	}
	offers, err := c.Offers(ctx, by.Org, by.User)
	if err != nil {
		return nil, err
	}
	connections, err := c.cfg.Connections.Connections(ctx, by.Org, by.User)
	if err != nil {
		return nil, err
	}
	sources, err := c.cfg.Sources(ctx, by.Org)
	var menu []Section
	for _, s := range sources {
		section := Section{Name: s.Name, Title: s.Name, External: s.External != nil, Choices: choices(s, offers)}
		if service, ok := s.Backend.(mcpgw.Service); ok {
			section.Title = service.Title()
		}
		if !slices.ContainsFunc(connections, func(c *connect.Connection) bool { return c.Service == s.Connection }) {
			section.Missing = s.Connection
		}
		if section.Missing != "" || section.Choices != nil {
			menu = append(menu, section)
		}
	}
	return menu, err
}

func choices(s mcpgw.Source, offers *authz.Offers) (all []Choice) {
	tools := slices.Clip(s.Tools)
	if s.External != nil {
		for _, name := range slices.Sorted(maps.Keys(s.External.Prompts)) {
			tools = append(tools, mcpgw.Tool{Name: name, Description: "A prompt", Permission: authz.Permission("mcp-prompt:" + s.Name + ":" + name), ReadOnly: true})
		}
		tools = append(tools, mcpgw.Tool{Name: "resources", Description: "List and read the server's resources", Permission: authz.Permission("mcp-resource:" + s.Name + ":read"), ReadOnly: true})
	}
	position := map[authz.Permission]int{}
	for _, t := range tools {
		offer, offered := offers.Get(t.Permission)
		if !offered {
			continue
		}
		i, seen := position[t.Permission]
		if !seen {
			i, position[t.Permission] = len(all), len(all)
			all = append(all, Choice{Permission: t.Permission, ReadOnly: true, Held: offer.Effect != authz.Allow})
			if offer.Binding != "" {
				all[i].Version = fmt.Sprintf("%s.%d", offer.Binding, offer.Revision)
			}
		}
		all[i].Tools, all[i].ReadOnly = append(all[i].Tools, t), all[i].ReadOnly && t.ReadOnly
	}
	return all
}
