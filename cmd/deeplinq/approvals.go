package main

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/client"
)

type approvalCommands struct {
	List    approvalList    `cmd:"" default:"withargs" help:"List the calls that wait for you."`
	Show    approvalShow    `cmd:"" help:"Show a held call with its exact arguments."`
	Approve approvalApprove `cmd:"" help:"Let a held call run, once."`
	Deny    approvalDeny    `cmd:"" help:"Refuse a held call, or take back an unused approval."`
}

type approval struct {
	ID        string          `json:"id"`
	Status    string          `json:"status"`
	Agent     string          `json:"agent_id"`
	User      string          `json:"on_behalf_of"`
	Tool      string          `json:"tool"`
	Arguments json.RawMessage `json:"arguments"`
	Reason    string          `json:"reason"`
	Expires   time.Time       `json:"expires_at"`
	DecidedBy string          `json:"decided_by"`
}

func (p approval) columns() []string {
	return []string{"ID", p.ID, "STATUS", p.Status, "AGENT", p.Agent, "FOR", p.User, "TOOL", p.Tool, "ARGUMENTS", brief(compact(p.Arguments), 60)}
}

type approvalList struct {
	Status string `default:"pending" enum:"pending,approved,denied,used,expired,void,all" help:"One of ${enum}."`
}

func (c approvalList) Run(a *app) error {
	if c.Status == "all" {
		c.Status = ""
	}
	r, err := pages[approval](a, "/v1/approvals?"+query("status", c.Status).Encode()+"&offset", "approvals", "id")
	if err != nil {
		return err
	}
	return list(a, r, "There are no such calls.")
}

type approvalID struct {
	ID string `arg:"" help:"The approval's id."`
}

func (c approvalID) show(a *app, method, action string) error {
	r, err := request[approval](a, method, client.Route("/v1/approvals/{}", c.ID)+action, nil)
	if err != nil {
		return err
	}
	p := r.view
	return a.fields(r.raw, "Approval", p.ID, "Status", p.Status, "Decided by", p.DecidedBy, "Agent", p.Agent, "For", p.User,
		"Tool", p.Tool, "Arguments", exact(compact(p.Arguments)), "Held because", p.Reason, "Expires", when(p.Expires))
}

type (
	approvalShow    struct{ approvalID }
	approvalApprove struct{ approvalID }
	approvalDeny    struct{ approvalID }
)

func (c approvalShow) Run(a *app) error    { return c.show(a, http.MethodGet, "") }
func (c approvalApprove) Run(a *app) error { return c.show(a, http.MethodPost, "/approve") }
func (c approvalDeny) Run(a *app) error    { return c.show(a, http.MethodPost, "/deny") }
