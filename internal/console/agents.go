package console

import (
	"cmp"
	"net/url"
	"time"

	"github.com/deeplinq/deeplinq/delegation"
)

type agentView struct {
	*delegation.Agent
	LastSeen time.Time
}

func (c *console) agentRoutes() {
	c.page("GET /agents", agentsPage)
	c.form("POST /agents", createAgent, agentsPage)
	c.page("GET /agents/{id}", agentPage)
	c.form("POST /agents/{id}/status", setAgentStatus, agentPage)
	c.page("GET /agents/{id}/tools", grantPage)
	c.form("POST /agents/{id}/tools", setTools, grantPage)
	c.page("GET /delegations", delegationsPage)
	c.page("POST /delegations/{id}/revoke", revoke)
}

func agentPath(id string) string { return "/agents/" + url.PathEscape(id) }

// AgentName returns what to call an agent: its name or, failing that, its id.
func (v *visit) AgentName(id string) string {
	if _, known := v.agentNames[id]; !known {
		v.agentNames[id] = ""
		if a, err := v.Grants.Agent(v.ctx, v.Actor, id); err == nil {
			v.agentNames[id] = a.Name
		}
	}
	return cmp.Or(v.agentNames[id], id)
}

func (v *visit) page() delegation.Page { return delegation.Page{Offset: v.offset(), Limit: v.pageSize} }

func agentsPage(v *visit) error {
	agents, total, err := v.Grants.Agents(v.ctx, v.Actor, v.page())
	views := make([]agentView, len(agents))
	for i := 0; err == nil && i < len(agents); i++ {
		views[i].Agent = agents[i]
		views[i].LastSeen, err = v.Grants.LastSeen(v.ctx, agents[i])
	}
	if err != nil {
		return err
	}
	return v.render("agents", "Agents", list[agentView]{views, total})
}

func createAgent(v *visit) error {
	a, err := v.Grants.CreateAgent(v.ctx, v.Actor, delegation.NewAgent{ID: v.Field("id"), Name: v.Field("name"), PublicKey: v.Field("public_key")})
	if err != nil {
		return err
	}
	return v.done(agentPath(a.ID), "Agent registered. It can do nothing until you grant it tools.")
}

func agentPage(v *visit) error {
	a, err := v.Grants.Agent(v.ctx, v.Actor, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	seen, err := v.Grants.LastSeen(v.ctx, a)
	if err != nil {
		return err
	}
	grants, err := v.forest(a.ID)
	if err != nil {
		return err
	}
	return v.render("agent", "Agent", struct {
		agentView
		Forest forest
	}{agentView{a, seen}, grants})
}

func setAgentStatus(v *visit) error {
	a, err := v.Grants.UpdateAgent(v.ctx, v.Actor, v.r.PathValue("id"), delegation.AgentPatch{Status: new(delegation.Status(v.Field("status")))})
	if err != nil {
		return err
	}
	return v.done(agentPath(a.ID), "The agent is now "+string(a.Status)+".")
}
