package client

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/caveat"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// A Grant is what an agent gives another agent of its organization.
type Grant struct {
	Agent string `json:"target_agent_id"`
	// Permissions are permissions or patterns, not tools' names.
	Permissions []authz.Permission `json:"permissions"`
	Constraints authz.Constraints  `json:"constraints,omitzero"`
	// TokenOnly refuses redemption by id, so that the agent cannot shed what [Narrow] adds.
	TokenOnly bool `json:"token_only,omitzero"`
}

// A Delegation is a grant that was made. Its agent puts the ID or the Token in its own [Config];
// neither is of any use without that agent's key.
type Delegation struct {
	ID    string `json:"delegation_id"`
	Token string `json:"delegation_token"`
	// Permissions has the patterns expanded.
	Permissions []authz.Permission `json:"permissions"`
}

// Delegate passes part of the agent's authority to another agent. The delegation ends no later than
// the agent's own, and its calls count against every budget above it.
func (c *Client) Delegate(ctx context.Context, g Grant) (d Delegation, err error) {
	err = c.rest(ctx, http.MethodPost, "/api/v1/auth/agent-delegate", g, &d)
	return d, err
}

// Revoke ends a delegation that the agent made, and everything delegated from it.
func (c *Client) Revoke(ctx context.Context, delegationID string) error {
	return c.rest(ctx, http.MethodDelete, "/api/v1/delegations/"+segment(delegationID), nil, nil)
}

// Caveats narrow a delegation token. A field that is nil or zero adds no limit.
type Caveats struct {
	// Permissions keeps only what these permissions or patterns match.
	Permissions []authz.Permission
	// Arguments adds JSON Schemas, as in [authz.Constraints].
	Arguments map[authz.Permission]json.RawMessage
	ExpiresAt time.Time
}

// Narrow returns a delegation token with caveats that nobody can remove. It needs no key and no
// server. Make the delegation with [Grant.TokenOnly], or its agent can still redeem the whole of it
// by id.
func Narrow(delegationToken string, c Caveats) (string, error) {
	if c.Permissions == nil && len(c.Arguments) == 0 && c.ExpiresAt.IsZero() {
		return "", authz.Errorf(authz.ErrInvalid, "There is no caveat to add")
	}
	for _, p := range slices.AppendSeq(slices.Clone(c.Permissions), maps.Keys(c.Arguments)) {
		if !strings.Contains(string(p), ":") && p != "*" {
			return "", authz.Errorf(authz.ErrInvalid, "%.100q is not a permission or a pattern: write service:resource:action", p)
		}
	}
	for p, rule := range c.Arguments {
		if _, err := jsonx.CompileRule(rule); err != nil {
			return "", authz.Errorf(authz.ErrInvalid, "The rule for %.100q cannot be evaluated: %v", p, err)
		}
	}
	narrowed, err := caveat.Add(delegationToken, caveat.Set{Permissions: c.Permissions, Arguments: c.Arguments, ExpiresAt: c.ExpiresAt})
	if err != nil {
		return "", authz.Errorf(authz.ErrInvalid, "The token cannot be narrowed: %v", err)
	}
	return narrowed, nil
}
