package console

import (
	"maps"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
)

// choiceField, followed by a permission, names the field that holds its policy.
const choiceField = "tool:"

// A choice is one permission that the user can grant, and their present entry for it.
type choice struct {
	delegation.ToolGrant
	Names, Description string
	// Held means that the organization asks for approval whatever the user chooses.
	Held bool
}

type choiceGroup struct {
	Title   string
	Choices []*choice
}

func (v *visit) standing() (map[authz.Permission]delegation.ToolGrant, error) {
	tools, err := v.Grants.Tools(v.ctx, v.Actor, v.r.PathValue("id"))
	byPermission := make(map[authz.Permission]delegation.ToolGrant, len(tools))
	for _, t := range tools {
		byPermission[t.Permission] = t
	}
	return byPermission, err
}

func grantPage(v *visit) error {
	granted, err := v.standing()
	if err != nil {
		return err
	}
	listings, err := v.browse()
	if err != nil {
		return err
	}
	offers, err := v.Catalog.Offers(v.ctx, v.Org, v.User)
	if err != nil {
		return err
	}
	choices := map[authz.Permission]*choice{}
	add := func(g *choiceGroup, p authz.Permission, name, description string) {
		offer, offered := offers.Get(p)
		if c := choices[p]; c != nil && name != "" {
			c.Names += ", " + name
		} else if c == nil && offered {
			c = &choice{granted[p], name, description, offer.Effect != authz.Allow}
			if c.Permission = p; v.Problem != "" {
				c.Policy = delegation.ToolPolicy(v.Field(choiceField + string(p)))
			}
			choices[p], g.Choices = c, append(g.Choices, c)
		}
	}
	groups := make([]choiceGroup, len(listings)+1)
	for i, l := range listings {
		groups[i].Title = l.Title
		for _, t := range l.Tools {
			add(&groups[i], t.Permission, t.Name, t.Description)
		}
	}
	other := &groups[len(listings)]
	other.Title = "Other permissions"
	for _, p := range offers.Permissions() {
		add(other, p, "", "")
	}
	return v.render("grant", "Grant tools", struct {
		Agent  string
		Groups []choiceGroup
	}{v.r.PathValue("id"), slices.DeleteFunc(groups, func(g choiceGroup) bool { return g.Choices == nil })})
}

// setTools keeps each entry's argument rules, which the form does not show.
func setTools(v *visit) error {
	granted, err := v.standing()
	if err != nil {
		return err
	}
	var tools []delegation.ToolGrant
	for _, field := range slices.Sorted(maps.Keys(v.r.PostForm)) {
		if permission, ok := strings.CutPrefix(field, choiceField); ok && v.Field(field) != "" {
			t := granted[authz.Permission(permission)]
			if t.Policy = delegation.ToolPolicy(v.Field(field)); t.Tool == "" {
				t.Tool = permission
			}
			tools = append(tools, t)
		}
	}
	id := v.r.PathValue("id")
	if _, err := v.Grants.SetTools(v.ctx, v.Actor, id, tools); err != nil {
		return err
	}
	return v.done(agentPath(id), "Saved. Your standing grant has "+count(len(tools), "permission")+".")
}
