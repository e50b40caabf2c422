package deeplinq

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
)

type (
	// A Permission is "service:resource:action", or a pattern such as "crm:*". The engine's
	// methods also take a tool's name for the permission that the tool needs.
	Permission = authz.Permission
	// Constraints limit a grant's lifetime, rate, usage and arguments, and say what needs approval.
	Constraints = authz.Constraints
	// Schemas maps permissions to JSON Schemas, for [Constraints].
	Schemas = map[Permission]json.RawMessage
	// An Actor is a person who manages grants, decides approvals or reads the audit trail.
	Actor = authz.Actor
)

// User returns one of your users, in the default organization, as an actor for their own affairs.
func User(name string) Actor {
	return Actor{Org: authz.DefaultOrg, User: authz.UserID(name), Role: authz.Member}
}

// Admin is [User] for someone who manages the whole default organization.
func Admin(name string) Actor {
	return Actor{Org: authz.DefaultOrg, User: authz.UserID(name), Role: authz.Admin}
}

// A Grant is what a user gives an agent, or an agent a sub-agent.
type Grant struct {
	// Org and User say whose authority it is. Org is "default" if it is empty. [Engine.Narrow]
	// takes both from its context, and they must be empty there.
	Org, User string
	// Agent is any name without spaces or slashes. It belongs to the first organization that uses it.
	Agent       string
	Permissions []Permission
	Constraints Constraints
}

// request resolves the tool names in g.
func (g Grant) request(offers *authz.Offers) (req delegation.Request, err error) {
	c := g.Constraints
	c.RequireApproval = offers.ResolveAll(c.RequireApproval)
	for _, rules := range []*Schemas{&c.Arguments, &c.ApproveUnless} {
		resolved := make(Schemas, len(*rules))
		for name, schema := range *rules {
			p := offers.Resolve(string(name))
			if resolved[p] != nil {
				return req, authz.Errorf(authz.ErrInvalid, "Two argument rules stand for %s", p)
			}
			resolved[p] = schema
		}
		*rules = resolved
	}
	return delegation.Request{Agent: g.Agent, Permissions: offers.ResolveAll(g.Permissions), Constraints: c}, nil
}

// Delegate has a user give an agent some permissions, and returns the agent's token, which lasts
// as long as the grant: 8 hours, unless the constraints say otherwise, or the signing key is
// rotated first. Neither the user nor the agent needs an account.
// Asking for more than the user has is an [*authz.ExcessError].
func (e *Engine) Delegate(ctx context.Context, g Grant) (token string, err error) {
	by := Actor{Org: cmp.Or(g.Org, authz.DefaultOrg), User: authz.UserID(g.User), Role: authz.Member}
	if err := account.ValidateOrgID(by.Org); err != nil {
		return "", err
	}
	if by.User == "" {
		return "", authz.Errorf(authz.ErrInvalid, "A grant needs a User")
	}
	offers, err := e.parts.Catalog.Offers(ctx, by.Org, by.User)
	if err != nil {
		return "", err
	}
	return e.grant(ctx, by.Org, g, offers, func(req delegation.Request) (*delegation.Issued, error) {
		return e.parts.Grants.Delegate(ctx, by, req)
	})
}

// Narrow passes part of the authority in ctx to a sub-agent, and returns a context that carries
// the sub-agent's token in its place. The sub-agent's calls count against every budget above it.
// On an error the returned context carries no token.
func (e *Engine) Narrow(ctx context.Context, g Grant) (context.Context, error) {
	if g.Org != "" || g.User != "" {
		return WithToken(ctx, ""), authz.Errorf(authz.ErrInvalid, "Narrow takes the organization and the user from its context")
	}
	from, err := e.parts.Grants.Resolve(ctx, Token(ctx))
	if err == nil {
		err = from.Usable() // before the sub-agent's name is taken
	}
	if err != nil {
		return WithToken(ctx, ""), err
	}
	token, err := e.grant(ctx, from.Org, g, from.Offers, func(req delegation.Request) (*delegation.Issued, error) {
		return e.parts.Grants.Subdelegate(ctx, from, req)
	})
	return WithToken(ctx, token), err
}

func (e *Engine) grant(ctx context.Context, org string, g Grant, offers *authz.Offers, delegate func(delegation.Request) (*delegation.Issued, error)) (string, error) {
	req, err := g.request(offers)
	if err != nil {
		return "", err
	}
	if err := e.parts.Grants.EnsureAgent(ctx, org, g.Agent); err != nil {
		return "", err
	}
	issued, err := delegate(req)
	if err != nil {
		return "", err
	}
	token, err := e.parts.Grants.IssueToken(ctx, Actor{Org: org, Role: authz.Operator}, issued.ID)
	return token.Value, err
}

// Revoke ends the grant that a token carries, and everything delegated from it. Once it returns,
// this engine refuses their next call, and any other engine on the store does within a second.
// The token must still be valid; [Engine.Grants] lists grants and revokes them by id.
func (e *Engine) Revoke(ctx context.Context, token string) error {
	session, err := e.parts.Grants.Resolve(ctx, token)
	if err != nil {
		return err
	}
	return e.parts.Grants.RevokeSession(ctx, session)
}

// InvalidateUser says that a user's [Config.UserPermissions] have changed, or with an empty user
// that anyone's in the organization may have. An empty org is the default one.
func (e *Engine) InvalidateUser(ctx context.Context, org, user string) error {
	return e.parts.Catalog.Invalidate(ctx, cmp.Or(org, authz.DefaultOrg), authz.UserID(user))
}

// WithToken returns a context that carries an agent's authority.
func WithToken(ctx context.Context, token string) context.Context { return authz.WithToken(ctx, token) }

// Token returns the token that ctx carries, or "", which no call accepts. Within a tool it is the
// caller's.
func Token(ctx context.Context) string { return authz.TokenFrom(ctx) }
