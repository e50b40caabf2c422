package main

import (
	"cmp"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

type delegateCommand struct {
	Agent       string   `arg:"" help:"The agent's id."`
	Permissions []string `arg:"" help:"Permissions, patterns or MCP servers' tools: notion:pages:read, 'notion:*', mcp/crm/search."`

	For          *time.Duration `xor:"life" placeholder:"8h" help:"How long it lasts."`
	UntilRevoked bool           `xor:"life" help:"Let it last until it is revoked."`
	RateLimit    *int64         `placeholder:"N" help:"Calls allowed in an hour."`
	MaxUsage     *int64         `placeholder:"N" help:"Calls allowed in all."`
	Ask          bool           `help:"Make every call wait for approval."`
	Constraints  string         `placeholder:"JSON" help:"Further constraints, such as argument rules: JSON, @FILE or -."`
}

func (c delegateCommand) constraints(a *app) (limits authz.Constraints, err error) {
	given, err := a.object("--constraints", cmp.Or(c.Constraints, "{}"))
	if err != nil {
		return limits, err
	}
	// To the server, a zero that is left out is no limit at all.
	if c.For != nil && *c.For <= 0 || c.RateLimit != nil && *c.RateLimit <= 0 || c.MaxUsage != nil && *c.MaxUsage <= 0 {
		return limits, usagef("--for, --rate-limit and --max-usage must be above zero")
	}
	aboveZero := json.JoinUnmarshalers(json.UnmarshalFunc(positive[int64]), json.UnmarshalFunc(positive[float64]))
	if err := json.Unmarshal(given, &limits, json.RejectUnknownMembers(true), json.WithUnmarshalers(aboveZero)); err != nil {
		return limits, usagef("--constraints: %v", err)
	}
	if c.For != nil {
		limits.ExpiresInHours = c.For.Hours()
	}
	limits.UntilRevoked = limits.UntilRevoked || c.UntilRevoked
	limits.RateLimit, limits.MaxUsage = *cmp.Or(c.RateLimit, &limits.RateLimit), *cmp.Or(c.MaxUsage, &limits.MaxUsage)
	if c.Ask {
		limits.RequireApproval = []authz.Permission{"*:*"}
	}
	return limits, nil
}

func positive[T int64 | float64](text []byte, number *T) error {
	err := json.Unmarshal(text, number)
	if err == nil && *number <= 0 && string(text) != "null" {
		return usagef("it must be above zero")
	}
	return err
}

func (c delegateCommand) Run(a *app) error {
	limits, err := c.constraints(a)
	if err != nil {
		return err
	}
	permissions, err := a.attachFor(c.Permissions)
	if err != nil {
		return err
	}
	r, err := request[delegation](a, http.MethodPost, "/api/v1/auth/delegate", struct {
		Agent       string             `json:"agent_id"`
		Permissions []authz.Permission `json:"permissions"`
		Constraints authz.Constraints  `json:"constraints"`
	}{c.Agent, permissions, limits})
	if err != nil {
		return err
	}
	return a.done(r.raw, "Delegated %s to %s as %s, until %s.", some(r.view.Permissions), c.Agent, r.view.ID, cmp.Or(when(limits.Expiry(time.Now())), "it is revoked"))
}

type delegationCommands struct {
	List   delegationList   `cmd:"" default:"withargs" help:"List your delegations and standing grants, or as an admin the organization's."`
	Revoke delegationRevoke `cmd:"" help:"End a delegation or a standing grant, and all that was delegated from it."`
}

type delegation struct {
	ID          string    `json:"delegation_id"`
	Kind        string    `json:"kind"`
	Status      string    `json:"status"`
	User        string    `json:"on_behalf_of"`
	Agent       string    `json:"agent_id"`
	Delegator   string    `json:"delegator_agent_id"`
	Permissions []string  `json:"permissions"`
	Expires     time.Time `json:"expires_at"`
}

func (d delegation) columns() []string {
	return []string{
		"ID", d.ID, "KIND", d.Kind, "STATUS", d.Status, "AGENT", d.Agent, "FOR", d.User, "VIA", d.Delegator,
		"EXPIRES", when(d.Expires), "PERMISSIONS", some(d.Permissions),
	}
}

type delegationList struct {
	Agent string `help:"Only this agent's."`
}

func (c delegationList) Run(a *app) error {
	r, err := pages[delegation](a, "/api/v1/delegations/?"+query("agent_id", c.Agent).Encode()+"&skip", "delegations", "delegation_id")
	if err != nil {
		return err
	}
	return list(a, r, "There are no delegations. Make one with: deeplinq delegate AGENT PERMISSION")
}

type delegationRevoke struct {
	ID string `arg:"" help:"The delegation's id."`
}

func (c delegationRevoke) Run(a *app) error {
	r, err := request[delegation](a, http.MethodDelete, client.Route("/api/v1/delegations/{}", c.ID), nil)
	if err != nil {
		return err
	}
	return a.done(r.raw, "Revoked %s, which %s held.", r.view.ID, r.view.Agent)
}
