package delegation

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// A Policy is an admin's rule for one agent. It applies to that agent's calls, and to the calls
// of every agent that it delegates to. See [authz.Rules] for how policies combine.
type Policy struct {
	ID    string `json:"id"`
	Org   string `json:"organization_id"`
	Agent string `json:"agent_id"`
	authz.Rule
	Description string    `json:"description"`
	CreatedBy   string    `json:"created_by"`
	CreatedAt   time.Time `json:"created_at"`
	UpdatedAt   time.Time `json:"updated_at"`
}

func policiesOfOrg(org string) string     { return store.Key("org", org) }
func policiesOfAgent(agent string) string { return store.Key("agent", agent) }

var policySchema = store.Schema[Policy]{
	Kind:  "policy",
	ID:    func(p *Policy) string { return p.ID },
	Index: func(p *Policy) []string { return []string{policiesOfOrg(p.Org), policiesOfAgent(p.Agent)} },
}

// PolicyFields are what an admin writes. Zero fields stay as they are; a new policy needs all but
// Description and Effect, which is allow by default.
type PolicyFields struct {
	Name        string       `json:"name,omitempty"`
	Description *string      `json:"description,omitempty"`
	Agent       string       `json:"agent_id,omitempty"`
	Resources   []string     `json:"resources,omitempty"`
	Actions     []string     `json:"actions,omitempty"`
	Secrets     []string     `json:"secrets,omitzero"`
	Effect      authz.Effect `json:"effect,omitempty" enum:"allow,deny,require_approval,require_admin_approval"`
}

// CreatePolicy stores a policy.
func (s *Service) CreatePolicy(ctx context.Context, by authz.Actor, fields PolicyFields) (*Policy, error) {
	return s.changePolicy(ctx, by, "policy_created", func(tx *store.Txn) (*Policy, error) {
		p := &Policy{ID: uuid.NewString(), Org: by.Org, Rule: authz.Rule{Effect: authz.Allow}, CreatedBy: by.User, CreatedAt: s.cfg.DB.Now()}
		return p, s.putPolicy(ctx, tx, by, p, fields)
	})
}

// UpdatePolicy changes a policy.
func (s *Service) UpdatePolicy(ctx context.Context, by authz.Actor, id string, fields PolicyFields) (*Policy, error) {
	return s.changePolicy(ctx, by, "policy_updated", func(tx *store.Txn) (*Policy, error) {
		p, err := s.readPolicy(ctx, tx, by, id)
		if err != nil {
			return nil, err
		}
		return p, s.putPolicy(ctx, tx, by, p, fields)
	})
}

// DeletePolicy removes a policy, and returns it.
func (s *Service) DeletePolicy(ctx context.Context, by authz.Actor, id string) (*Policy, error) {
	return s.changePolicy(ctx, by, "policy_deleted", func(tx *store.Txn) (*Policy, error) {
		p, err := s.readPolicy(ctx, tx, by, id)
		if err == nil {
			s.policies.Delete(tx, p)
		}
		return p, err
	})
}

func (s *Service) changePolicy(ctx context.Context, by authz.Actor, event string, change func(*store.Txn) (*Policy, error)) (p *Policy, err error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	err = s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		if p, err = change(tx); err != nil {
			return audit.Change{}, err
		}
		return audit.Change{Type: event, Agent: p.Agent, Summary: p.Name, Details: p}, nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (s *Service) readPolicy(ctx context.Context, tx *store.Txn, by authz.Actor, id string) (*Policy, error) {
	p, err := s.policies.Read(ctx, tx, id)
	return found("Policy", p, err, func(p *Policy) bool { return p.Org == by.Org })
}

func (s *Service) putPolicy(ctx context.Context, tx *store.Txn, by authz.Actor, p *Policy, f PolicyFields) error {
	p.Name, p.Agent, p.Effect, p.UpdatedAt = cmp.Or(f.Name, p.Name), cmp.Or(f.Agent, p.Agent), cmp.Or(f.Effect, p.Effect), s.cfg.DB.Now()
	if f.Description != nil {
		p.Description = *f.Description
	}
	if f.Resources != nil {
		p.Resources = f.Resources
	}
	if f.Actions != nil {
		p.Actions = f.Actions
	}
	if f.Secrets != nil {
		p.Secrets = f.Secrets
	}
	p.Grantor = by.User
	if p.Agent == "" {
		return authz.Errorf(authz.ErrInvalid, "A policy needs an agent_id")
	}
	if _, err := s.readAgent(ctx, tx, p.Org, p.Agent); err != nil {
		return err
	}
	_, err := authz.CompileRules(p.Agent, []authz.Rule{p.Rule})
	s.policies.Put(tx, p)
	return cmp.Or(checkLabels(p.Name, p.Description), err)
}

// Policy returns one policy.
func (s *Service) Policy(ctx context.Context, by authz.Actor, id string) (*Policy, error) {
	if err := by.RequireAdmin(); err != nil {
		return nil, err
	}
	p, err := s.policies.Get(ctx, id)
	return found("Policy", p, err, func(p *Policy) bool { return p.Org == by.Org })
}

// Policies lists the organization's policies, oldest first.
func (s *Service) Policies(ctx context.Context, by authz.Actor, page Page) (policies []*Policy, total int, err error) {
	q, err := page.Query(policiesOfOrg(by.Org), false)
	if err := cmp.Or(by.RequireAdmin(), err); err != nil {
		return nil, 0, err
	}
	return s.policies.List(ctx, q)
}

// loadRules returns nil for an agent with no policies.
func (s *Service) loadRules(ctx context.Context, agent string) (*authz.Rules, error) {
	policies, _, err := s.policies.List(ctx, store.Query{Index: policiesOfAgent(agent)})
	if err != nil || len(policies) == 0 {
		return nil, err
	}
	rules := make([]authz.Rule, len(policies))
	grantors := map[string]Member{}
	for i, p := range policies {
		if _, known := grantors[p.Grantor]; !known {
			if grantors[p.Grantor], err = s.cfg.Directory.Member(ctx, p.Org, p.Grantor); err != nil {
				return nil, err
			}
		}
		rules[i] = p.Rule
		rules[i].Lapsed = grantors[p.Grantor].Disabled
	}
	compiled, err := authz.CompileRules(agent, rules)
	if err != nil {
		// They compiled when they were saved, so this is no fault of the caller's.
		return nil, fmt.Errorf("compiling the stored policies of %s: %s", agent, err.Error())
	}
	return compiled, nil
}
