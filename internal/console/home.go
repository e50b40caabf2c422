package console

import (
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
)

type home struct {
	Connected, Granted bool
	Pending            []approval.Approval
	Chart              chart
}

func (c *console) homeRoutes() { c.page("GET /{$}", homePage) }

func homePage(v *visit) error {
	connections, err := v.Connections.Connections(v.ctx, v.Org, v.User)
	if err != nil {
		return err
	}
	_, grants, err := v.Grants.Delegations(v.ctx, v.Actor, "", delegation.Page{Limit: 1})
	if err != nil {
		return err
	}
	h := home{Connected: len(connections) > 0, Granted: grants > 0}
	if h.Pending, _, err = v.Approvals.List(v.ctx, v.Actor, approval.Query{Status: approval.Pending, Limit: 5}); err != nil {
		return err
	}
	day := periodNamed("")
	if h.Chart, err = v.chart(audit.Query{From: day.start(v.DB.Now())}, day); err != nil {
		return err
	}
	return v.render("home", "Overview", h)
}
