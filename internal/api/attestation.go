package api

import (
	"context"
	"net/http"

	"github.com/deeplinq/deeplinq/delegation/attest"
)

type joinTokenRequest struct {
	ExpiresIn int64 `json:"expires_in,omitempty" doc:"Seconds: 600 by default, and at most 3600"`
}

func (s *server) attestationRoutes() {
	const base = "/api/v1/policies/attestation/"
	route(s, op{"POST " + base, people, 0, "Create an attestation policy and its agent (admin)"},
		func(ctx context.Context, c *caller, in *body[attest.PolicyFields]) (*attest.Policy, error) {
			return s.Attestation.CreatePolicy(ctx, c.Actor, in.Body)
		})
	route(s, op{"GET " + base, people, 0, "List attestation policies (admin)"},
		func(ctx context.Context, c *caller, in *Page) ([]*attest.Policy, error) {
			return s.Attestation.Policies(ctx, c.Actor, in.page())
		})
	route(s, op{"GET " + base + "{policy_id}", people, 0, "Get an attestation policy (admin)"},
		func(ctx context.Context, c *caller, in *PolicyID) (*attest.Policy, error) {
			return s.Attestation.Policy(ctx, c.Actor, in.ID)
		})
	route(s, op{"PUT " + base + "{policy_id}", people, 0, "Change the given fields of an attestation policy (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			PolicyID
			Body attest.PolicyFields
		}) (*attest.Policy, error) {
			return s.Attestation.UpdatePolicy(ctx, c.Actor, in.ID, in.Body)
		})
	route(s, op{"DELETE " + base + "{policy_id}", people, 0, "Delete an attestation policy and deactivate its agent (admin)"},
		func(ctx context.Context, c *caller, in *PolicyID) (*attest.Policy, error) {
			return s.Attestation.DeletePolicy(ctx, c.Actor, in.ID)
		})
	route(s, op{"POST " + base + "{policy_id}/join-tokens", people, http.StatusCreated, "Issue a one-time join token for a Docker policy (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			PolicyID
			Body *joinTokenRequest
		}) (attest.JoinToken, error) {
			return s.Attestation.IssueJoinToken(ctx, c.Actor, in.ID, orZero(in.Body).ExpiresIn)
		})
}
