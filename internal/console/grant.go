package console

import (
	"maps"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/mcpgw/control"
)

// choiceField, followed by a permission, names the field that holds its policy.
const choiceField = "tool:"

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
	menu, err := v.Catalog.Menu(v.ctx, v.Actor)
	if err != nil {
		return err
	}
	offers, err := v.Catalog.Offers(v.ctx, v.Org, v.User)
	if err != nil {
		return err
	}
	listed := map[authz.Permission]bool{}
	for _, section := range menu {
		for _, c := range section.Choices {
			listed[c.Permission] = true
		}
	}
	toolless := control.Section{Title: "Other permissions"}
	for _, p := range offers.Permissions() {
		if !listed[p] {
			toolless.Choices = append(toolless.Choices, control.Choice{Permission: p})
		}
		if t := granted[p]; v.Problem != "" {
			t.Policy = delegation.ToolPolicy(v.Field(choiceField + string(p)))
			granted[p] = t
		}
	}
	return v.render("grant", "Grant tools", struct {
		Agent    string
		Granted  map[authz.Permission]delegation.ToolGrant
		Sections []control.Section
	}{v.r.PathValue("id"), granted, slices.DeleteFunc(append(menu, toolless), func(s control.Section) bool { return s.Choices == nil })})
}

// setTools keeps each entry's argument rules, which the form does not show. A tool that has changed
// since the form showed it asks.
func setTools(v *visit) error {
	granted, err := v.standing()
	if err != nil {
		return err
	}
	menu, err := v.Catalog.Menu(v.ctx, v.Actor)
	if err != nil {
		return err
	}
	for _, section := range menu {
		for _, c := range section.Choices {
			field, seen := choiceField+string(c.Permission), v.Field(seenField+string(c.Permission))
			if seen != "" && seen != c.Version && v.Field(field) == string(delegation.Auto) {
				v.r.Form.Set(field, string(delegation.RequiresApproval))
			}
		}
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
