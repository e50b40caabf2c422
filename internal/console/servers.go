package console

import (
	"fmt"
	"path"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

func (c *console) serverRoutes() {
	c.page("GET /servers", serversPage)
	c.form("POST /servers", registerServer, serversPage)
	c.page("GET /servers/{id}", serverPage)
	c.form("POST /servers/{id}", updateServer, serverPage)
	c.form("POST /servers/{id}/sync", syncServer, serverPage)
	c.form("POST /servers/{id}/accept", acceptTool, serverPage)
	c.form("POST /servers/{id}/delete", deleteServer, serverPage)
	c.form("POST /servers/{id}/authorize", func(v *visit) error {
		return v.attach(v.r.PathValue("id"), "", serverPath(v.r.PathValue("id")))
	}, serverPage)
}

func serverPath(id string) string { return "/servers/" + id }

func serversPage(v *visit) error {
	servers, err := v.Registry.List(v.ctx, v.Actor)
	if err != nil {
		return err
	}
	return v.render("servers", "MCP servers", servers)
}

func serverPage(v *visit) error {
	s, err := v.Registry.Get(v.ctx, v.Actor, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	return v.render("server", "MCP server", s)
}

func changedTools(s *registry.Server) (changed []registry.Tool) {
	for _, t := range s.Tools {
		if t.Changed {
			changed = append(changed, t)
		}
	}
	return changed
}

func registerServer(v *visit) error {
	in := registry.Registration{Slug: v.Field("slug"), Name: v.Field("name"), URL: v.Field("url"), Bearer: v.Field("bearer")}
	if client := (registry.OAuthClient{ClientID: v.Field("client_id"), ClientSecret: v.Field("client_secret")}); client.ClientID+client.ClientSecret != "" {
		in.OAuthClient = &client
	}
	s, err := v.Registry.Register(v.ctx, v.Actor, in)
	if err != nil {
		return err
	}
	return v.doneOnceAuthorized(s.Authorization, serverPath(s.ID), "Registered, with "+count(len(s.Tools), "tool")+". Attach it to grant them.")
}

func updateServer(v *visit) error {
	patch := registry.Patch{Status: registry.Status(v.Field("status")), ToolPolicies: map[string]authz.Effect{}}
	if bearer := v.Field("bearer"); bearer != "" {
		patch.Bearer = &bearer
	}
	for field := range v.r.PostForm {
		if tool, ok := strings.CutPrefix(field, choiceField); ok {
			patch.ToolPolicies[tool] = authz.Effect(v.Field(field))
		}
	}
	s, err := v.Registry.Update(v.ctx, v.Actor, v.r.PathValue("id"), patch)
	if err != nil {
		return err
	}
	return v.done(serverPath(s.ID), "Saved.")
}

func syncServer(v *visit) error {
	result, err := v.Registry.Sync(v.ctx, v.Actor, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	d := result.Diff
	notice := "Synced: " + named(d.Added, "added") + named(d.Changed, "changed") + named(d.Removed, "removed")
	return v.done(serverPath(result.ID), fmt.Sprintf("%s%d unchanged.", notice, d.Unchanged))
}

// named is brief, because a notice travels in a cookie.
func named(changes []registry.ToolChange, verb string) string {
	const most = 3
	if len(changes) == 0 {
		return ""
	}
	var names []string
	for _, c := range changes[:min(len(changes), most)] {
		names = append(names, fmt.Sprintf("%.50s", path.Base(c.Name)))
	}
	if len(changes) > most {
		names = append(names, "…")
	}
	return fmt.Sprintf("%d %s (%s), ", len(changes), verb, strings.Join(names, ", "))
}

func acceptTool(v *visit) error {
	reviewed := []registry.ReviewedTool{{Name: v.r.PostForm.Get("tool"), Hash: v.Field("hash")}}
	s, err := v.Registry.Accept(v.ctx, v.Actor, v.r.PathValue("id"), registry.Acceptance{Tools: reviewed})
	if err != nil {
		return err
	}
	return v.done(serverPath(s.ID), "Accepted. The tool's unattended grants hold again.")
}

func deleteServer(v *visit) error {
	if err := v.Registry.Delete(v.ctx, v.Actor, v.r.PathValue("id")); err != nil {
		return err
	}
	return v.done("/servers", "Server deleted.")
}
