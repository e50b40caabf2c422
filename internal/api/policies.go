package api

import (
	"context"

	"github.com/deeplinq/deeplinq/delegation"
)

// PolicyID is the path parameter of a policy's routes.
type PolicyID struct {
	ID string `path:"policy_id"`
}

func (s *server) policyRoutes() {
	route(s, op{"POST /api/v1/policies/", people, 0, "Create a policy (admin)"},
		func(ctx context.Context, c *caller, in *body[delegation.PolicyFields]) (*delegation.Policy, error) {
			return s.Grants.CreatePolicy(ctx, c.Actor, in.Body)
		})
	route(s, op{"GET /api/v1/policies/", people, 0, "List policies (admin)"},
		func(ctx context.Context, c *caller, in *Page) ([]*delegation.Policy, error) {
			policies, _, err := s.Grants.Policies(ctx, c.Actor, in.page())
			return policies, err
		})
	route(s, op{"GET /api/v1/policies/{policy_id}", people, 0, "Get a policy (admin)"},
		func(ctx context.Context, c *caller, in *PolicyID) (*delegation.Policy, error) {
			return s.Grants.Policy(ctx, c.Actor, in.ID)
		})
	route(s, op{"PUT /api/v1/policies/{policy_id}", people, 0, "Change the given fields of a policy (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			PolicyID
			Body delegation.PolicyFields
		}) (*delegation.Policy, error) {
			return s.Grants.UpdatePolicy(ctx, c.Actor, in.ID, in.Body)
		})
	route(s, op{"DELETE /api/v1/policies/{policy_id}", people, 0, "Delete a policy (admin)"},
		func(ctx context.Context, c *caller, in *PolicyID) (*delegation.Policy, error) {
			return s.Grants.DeletePolicy(ctx, c.Actor, in.ID)
		})
}
