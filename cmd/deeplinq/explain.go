package main

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

var eventID = regexp.MustCompile(`^evt-[0-9a-f]+$`)

type explainCommand struct {
	Subject   string `arg:"" help:"A tool, a permission, or an audit event's id."`
	Arguments string `arg:"" optional:"" help:"The call's arguments: a JSON object, @FILE or -."`
	asAgent
}

func (explainCommand) Help() string {
	return "Nothing is run, spent or recorded, and the exit code is 0, 3 or 4 as the call's would be. An event is read as the signed-in user."
}

func (c explainCommand) Run(a *app) error {
	if c.Subject = strings.TrimSpace(c.Subject); eventID.MatchString(c.Subject) {
		return explainEvent(a, c.Subject)
	}
	arguments, err := a.object("The arguments", cmp.Or(c.Arguments, "{}"))
	if err != nil {
		return err
	}
	agent, err := c.connect(a)
	if err != nil {
		return err
	}
	decision, err := agent.Authorize(a.ctx, authz.Permission(c.Subject), arguments)
	if err != nil {
		return err
	}
	e := decision.Explain()
	if err := a.fields(e, explanation(e)...); err != nil || e.Allowed {
		return err
	}
	return &failure{code: exitCode(e.Refusal())}
}

func explainEvent(a *app, id string) error {
	r, err := request[event](a, http.MethodGet, client.Route("/api/v1/audit/events/{}", id), nil)
	if err != nil {
		return err
	}
	v := r.view
	var e authz.Explanation
	_ = json.Unmarshal(v.Extra, &e) // only a refusal's extra data has this shape
	e.Reason, e.Message, e.ApprovalID = authz.Reason(v.Reason), v.Summary, v.Approval
	return a.fields(r.raw, append([]string{
		"Event", v.Type, "Time", when(v.Time), "Agent", v.Agent, "For", v.User, "Tool", v.Tool, "Arguments", compact(v.Arguments),
	}, explanation(e)...)...)
}

func explanation(e authz.Explanation) []string {
	if e.Hop > 0 {
		e.Grant += " (hop " + strconv.Itoa(e.Hop) + " from the user)"
	}
	return []string{
		"Reason", string(e.Reason), "Message", e.Message, "Permission", string(e.Permission), "Grant", e.Grant,
		"Rule", e.Rule, "Argument", e.Argument, "Next", advice(e),
	}
}

// advice says what a person can do about a refusal. It puts no agent's or server's text in a command.
func advice(e authz.Explanation) string {
	switch e.Reason {
	case authz.ApprovalRequired:
		if e.ApprovalID == "" {
			return "Make the call, and then see: deeplinq approval list"
		}
		return "To let it run: deeplinq approval approve " + e.ApprovalID
	case authz.NotDelegated, authz.UnknownTool:
		return "deeplinq tools lists what the agent has, and deeplinq grant add gives it more."
	case authz.NotAvailable, authz.ReconnectRequired:
		return "Connect it again, with deeplinq service connect or deeplinq server attach."
	case authz.Revoked, authz.Expired, authz.BudgetSpent:
		return "Make a new delegation with deeplinq delegate."
	case authz.RateLimited:
		if e.RetryAfter > 0 {
			return "Try again in " + strconv.FormatInt(e.RetryAfter, 10) + " seconds."
		}
	}
	return ""
}
