package console

import "github.com/deeplinq/deeplinq/delegation"

// treePageSize is large, so that a tree is seldom split between pages.
const treePageSize = 500

// A node is a delegation with those that were made from it.
type node struct {
	delegation.Delegation
	Visit    *visit
	Budgets  []delegation.Allowance
	Children []*node
}

// A forest is one page of delegations. One whose parent is not on the page is a root.
type forest struct {
	Live, Ended []*node
	Total       int
}

func (v *visit) forest(agent string) (f forest, err error) {
	v.pageSize = treePageSize
	grants, total, err := v.Grants.Delegations(v.ctx, v.Actor, agent, v.page())
	if err != nil {
		return f, err
	}
	nodes := make(map[string]*node, len(grants))
	for _, d := range grants {
		n := &node{Delegation: d, Visit: v}
		if nodes[d.ID] = n; d.Status == delegation.Active {
			if n.Budgets, err = v.Grants.Remaining(v.ctx, d); err != nil {
				return f, err
			}
		}
	}
	for _, d := range grants {
		siblings := &f.Ended
		if parent := nodes[d.Parent]; parent != nil {
			siblings = &parent.Children
		} else if d.Status == delegation.Active {
			siblings = &f.Live
		}
		*siblings = append(*siblings, nodes[d.ID])
	}
	f.Total = total
	return f, nil
}

func delegationsPage(v *visit) error {
	f, err := v.forest("")
	if err != nil {
		return err
	}
	return v.render("delegations", "Delegations", f)
}

func revoke(v *visit) error {
	if _, err := v.Grants.Revoke(v.ctx, v.Actor, v.r.PathValue("id")); err != nil {
		return err
	}
	return v.done("/delegations", "Revoked, with everything that was delegated from it.")
}
