package api

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
)

type userDelegation struct {
	Agent       string             `json:"agent_id"`
	Permissions []authz.Permission `json:"permissions"`
	Constraints authz.Constraints  `json:"constraints,omitzero"`
	TokenOnly   bool               `json:"token_only,omitzero"`
}

type agentDelegation struct {
	Agent       string             `json:"target_agent_id"`
	Resource    string             `json:"resource,omitempty" doc:"Only a label"`
	Permissions []authz.Permission `json:"permissions"`
	TTLSeconds  int64              `json:"ttl_seconds,omitzero" minimum:"1"`
	Constraints authz.Constraints  `json:"constraints,omitzero"`
	TokenOnly   bool               `json:"token_only,omitzero"`
}

type issuedDelegation struct {
	Token       string             `json:"delegation_token"`
	ID          string             `json:"delegation_id"`
	Permissions []authz.Permission `json:"permissions"`
	Constraints authz.Constraints  `json:"constraints" doc:"The limits that were understood; a null sets none"`
	ExpiresIn   *int64             `json:"expires_in" doc:"null for a delegation that lasts until it is revoked"`
}

type delegationView struct {
	ID          string             `json:"delegation_id"`
	Kind        authz.Kind         `json:"kind" enum:"delegation,standing"`
	Status      delegation.Status  `json:"status" enum:"active,revoked,expired"`
	User        string             `json:"on_behalf_of"`
	Agent       string             `json:"agent_id"`
	Parent      string             `json:"parent_id,omitempty"`
	Delegator   string             `json:"delegator_agent_id,omitempty"`
	Resource    string             `json:"resource,omitempty"`
	Permissions []authz.Permission `json:"permissions"`
	Constraints authz.Constraints  `json:"constraints"`
	TokenOnly   bool               `json:"token_only"`
	CreatedAt   time.Time          `json:"created_at"`
	ExpiresAt   *time.Time         `json:"expires_at"`
}

type delegationQuery struct {
	Page
	Agent string `query:"agent_id"`
}

type delegationList struct {
	Delegations []delegationView `json:"delegations"`
	Total       int              `json:"total"`
}

type question struct {
	Tool      string          `json:"tool" minLength:"1" doc:"A tool's name, or a permission"`
	Arguments json.RawMessage `json:"arguments,omitzero"`
}

func viewDelegation(d delegation.Delegation) delegationView {
	return delegationView{d.ID, d.Kind, d.Status, d.User, d.Agent, d.Parent, d.Delegator, d.Resource, d.Permissions, d.Constraints, d.TokenOnly, d.CreatedAt, orNull(d.ExpiresAt)}
}

func (s *server) viewIssued(d *delegation.Issued, err error) (issuedDelegation, error) {
	if err != nil {
		return issuedDelegation{}, err
	}
	view := issuedDelegation{Token: d.Token, ID: d.ID, Permissions: d.Permissions, Constraints: d.Constraints}
	if !d.ExpiresAt.IsZero() {
		view.ExpiresIn = new(s.secondsUntil(d.ExpiresAt))
	}
	return view, nil
}

func (s *server) listDelegations(ctx context.Context, c *caller, in *delegationQuery) (delegationList, error) {
	list, total, err := s.Grants.Delegations(ctx, c.Actor, in.Agent, in.page())
	return delegationList{mapAll(list, viewDelegation), total}, err
}

func (s *server) delegationRoutes() {
	route(s, op{"POST /api/v1/auth/delegate", userToken, 0, "Delegate permissions to an agent"},
		func(ctx context.Context, c *caller, in *body[userDelegation]) (issuedDelegation, error) {
			b := in.Body
			return s.viewIssued(s.Grants.Delegate(ctx, c.Actor, delegation.Request{Agent: b.Agent, Permissions: b.Permissions, Constraints: b.Constraints, TokenOnly: b.TokenOnly}))
		})
	route(s, op{"POST /api/v1/auth/agent-delegate", agentToken, 0, "Pass part of an agent's authority to another agent"},
		func(ctx context.Context, c *caller, in *body[agentDelegation]) (issuedDelegation, error) {
			b := in.Body
			if b.TTLSeconds != 0 && b.Constraints.ExpiresInHours != 0 {
				return issuedDelegation{}, authz.Errorf(authz.ErrInvalid, "Give ttl_seconds or constraints.expires_in_hours, not both")
			}
			b.Constraints.ExpiresInHours = cmp.Or(b.Constraints.ExpiresInHours, float64(b.TTLSeconds)/3600)
			req := delegation.Request{Agent: b.Agent, Permissions: b.Permissions, Constraints: b.Constraints, TokenOnly: b.TokenOnly, Resource: b.Resource}
			return s.viewIssued(s.Grants.Subdelegate(ctx, c.session, req))
		})
	route(s, op{"GET /api/v1/delegations/", people, 0, "List your delegations, or as an admin the organization's"}, s.listDelegations)
	route(s, op{"DELETE /api/v1/delegations/{id}", people | agentToken, 0, "Revoke a delegation and everything below it"},
		func(ctx context.Context, c *caller, in *byID) (view delegationView, err error) {
			var d delegation.Delegation
			if c.session != nil {
				d, err = s.Grants.RevokeChild(ctx, c.session, in.ID)
			} else {
				d, err = s.Grants.Revoke(ctx, c.Actor, in.ID)
			}
			return viewDelegation(d), err
		})
	route(s, op{"POST /api/v1/authorize", agentToken, 0, "Decide a call and say why, without running it"},
		func(ctx context.Context, c *caller, in *body[question]) (authz.Explanation, error) {
			d, err := s.Gateway.Authorize(ctx, c.token, in.Body.Tool, in.Body.Arguments)
			return d.Explain(), err
		})
}
