package console

import "github.com/deeplinq/deeplinq/mcpgw/approval"

// ApprovalPath is where an approval's link leads, followed by its id.
const ApprovalPath = Path + "/approvals/"

// A list is one page of items, and how many there are in all.
type list[T any] struct {
	Items []T
	Total int
}

func (c *console) approvalRoutes() {
	c.page("GET /approvals", approvalsPage)
	c.page("GET /approvals/{id}", approvalPage)
	c.form("POST /approvals/{id}/approve", decide(true, "Approved. The agent can now run this call, once."), approvalPage)
	c.form("POST /approvals/{id}/deny", decide(false, "Denied. The call will not run."), approvalPage)
}

func approvalsPage(v *visit) error {
	q := approval.Query{Status: approval.Pending, Offset: v.offset(), Limit: v.pageSize}
	if v.Field("show") == "all" {
		q.Status = ""
	}
	approvals, total, err := v.Approvals.List(v.ctx, v.Actor, q)
	if err != nil {
		return err
	}
	return v.render("approvals", "Approvals", list[approval.Approval]{approvals, total})
}

func approvalPage(v *visit) error {
	a, err := v.Approvals.Get(v.ctx, v.Actor, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	return v.render("approval", "Approval", a)
}

func decide(approve bool, notice string) handler {
	return func(v *visit) error {
		a, err := v.Approvals.Decide(v.ctx, v.Actor, v.r.PathValue("id"), approve)
		if err != nil {
			return err
		}
		return v.done("/approvals/"+a.ID, notice)
	}
}
