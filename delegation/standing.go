package delegation

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

// A ToolPolicy says whether a granted tool runs unattended.
type ToolPolicy string

// The tool policies. The default is RequiresApproval for an external tool, and otherwise Auto.
const (
	Auto             ToolPolicy = "auto"
	RequiresApproval ToolPolicy = "requires_approval"
)

// A ToolGrant is one entry of a standing grant.
type ToolGrant struct {
	// Tool is a tool's name in either spelling, or a permission.
	Tool   string     `json:"tool_name"`
	Policy ToolPolicy `json:"policy,omitempty" enum:"auto,requires_approval"`
	// Arguments and ApproveUnless are JSON Schemas, as in [authz.Constraints].
	Arguments     json.RawMessage `json:"arguments,omitzero"`
	ApproveUnless json.RawMessage `json:"approve_unless,omitzero"`
	// Permission is filled in when the grant is made.
	Permission authz.Permission `json:"permission,omitempty" readOnly:"true"`
}

// SetTools replaces the user's standing grant to an agent: a delegation with no expiry, which the
// agent's tokens for that user follow at once.
func (s *Service) SetTools(ctx context.Context, by authz.Actor, agentID string, tools []ToolGrant) ([]ToolGrant, error) {
	offers, err := s.offers(ctx, by)
	if err != nil {
		return nil, err
	}
	g := &grantRecord{Grant: authz.Grant{Kind: authz.KindStanding, Agent: agentID}, Org: by.Org, User: by.User, Tools: slices.Clone(tools)}
	err = s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		a, err := s.activeAgent(ctx, tx, by.Org, agentID)
		if err != nil {
			return audit.Change{}, err
		}
		if err := s.checkGrantee(ctx, by, a); err != nil {
			return audit.Change{}, err
		}
		if err := g.setTerms(offers); err != nil {
			return audit.Change{}, err
		}
		verb, err := s.succeed(ctx, tx, g, a)
		if err != nil {
			return audit.Change{}, err
		}
		return s.put(tx, g, a, verb)
	})
	if isConflict(err) {
		return nil, authz.Errorf(authz.ErrConflict, "The agent's tools were set at the same moment by another request")
	} else if err != nil {
		return nil, err
	}
	return g.Tools, nil
}

// succeed has g take the place of the live standing grant. One that a key rotation ended stays
// ended, so that nothing delegated from it comes back.
func (s *Service) succeed(ctx context.Context, tx *store.Txn, g *grantRecord, a *Agent) (verb string, err error) {
	g.ID, g.CreatedAt = ident.New("del"), s.cfg.DB.Now()
	listed, _, err := s.grants.List(ctx, store.Query{Index: standingIndex(a.ID, g.User)})
	if err != nil || len(listed) == 0 {
		return "created", err
	}
	old, err := s.grants.Read(ctx, tx, listed[0].ID)
	if err != nil {
		return "", err
	}
	if old.ended(a, g.CreatedAt) != "" {
		old.RevokedAt = g.CreatedAt
		s.grants.Put(tx, old)
		return "created", nil //nolint:nilerr // the reason that it ended is no failure
	}
	g.ID, g.CreatedAt, g.Resource = old.ID, old.CreatedAt, old.Resource
	// A client's grant keeps the lifetime that its user consented to.
	g.ExpiresAt, g.Constraints.ExpiresInHours, g.Constraints.UntilRevoked = old.ExpiresAt, old.Constraints.ExpiresInHours, old.Constraints.UntilRevoked
	return "replaced", nil
}

// setTerms turns a standing grant's entries into its permissions and constraints.
func (g *grantRecord) setTerms(offers *authz.Offers) error {
	if len(g.Tools) > authz.MaxPermissions {
		return authz.Errorf(authz.ErrInvalid, "Grant at most %d tools", authz.MaxPermissions)
	}
	c := authz.Constraints{UntilRevoked: true, Arguments: map[authz.Permission]json.RawMessage{}, ApproveUnless: map[authz.Permission]json.RawMessage{}}
	g.Permissions, g.Auto = []authz.Permission{}, map[authz.Permission]int64{}
	var invalid []authz.Permission
	for i := range g.Tools {
		t := &g.Tools[i]
		t.Permission = offers.Resolve(t.Tool)
		offer, ok := offers.Get(t.Permission)
		if !ok {
			invalid = append(invalid, authz.Permission(t.Tool))
			continue
		}
		if t.Policy == "" {
			t.Policy = Auto
			if offer.Revision > 0 {
				t.Policy = RequiresApproval
			}
		}
		switch {
		case t.Policy != Auto && t.Policy != RequiresApproval:
			return authz.Errorf(authz.ErrInvalid, "The policy of %q must be auto or requires_approval", t.Tool)
		case t.Policy == RequiresApproval:
			c.RequireApproval = append(c.RequireApproval, t.Permission)
		case offer.Revision > 0:
			g.Auto[t.Permission] = offer.Revision
		}
		if t.Arguments != nil {
			c.Arguments[t.Permission] = t.Arguments
		}
		if t.ApproveUnless != nil {
			c.ApproveUnless[t.Permission] = t.ApproveUnless
		}
		g.Permissions = append(g.Permissions, t.Permission)
	}
	if invalid != nil {
		return &authz.ExcessError{Invalid: invalid, Allowed: offers.Permissions()}
	}
	slices.Sort(g.Permissions)
	g.Constraints = c
	g.bind(offers)
	return checkDistinct(g.Permissions)
}

// checkDistinct refuses two entries for one permission, whose terms might disagree.
func checkDistinct(sorted []authz.Permission) error {
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return authz.Errorf(authz.ErrInvalid, "More than one entry stands for %s", sorted[i])
		}
	}
	return nil
}

// Tools returns the user's standing grant to an agent. An entry whose tool has changed since it
// was granted shows as requiring approval, and one whose server was replaced is left out.
func (s *Service) Tools(ctx context.Context, by authz.Actor, agentID string) ([]ToolGrant, error) {
	a, err := s.Agent(ctx, by, agentID)
	if err != nil {
		return nil, err
	}
	offers, err := s.offers(ctx, by)
	if err != nil {
		return nil, err
	}
	tools := []ToolGrant{}
	g, err := s.standingCache.Get(ctx, standingIndex(a.ID, by.User))
	if err != nil || g == nil || g.ended(a, s.cfg.DB.Now()) != "" {
		return tools, err
	}
	for _, t := range g.Tools {
		offer, offered := offers.Get(t.Permission)
		if offered && offer.Binding != g.Bindings[t.Permission] {
			continue
		}
		if g.Auto[t.Permission] < offer.TrustedFrom {
			t.Policy = RequiresApproval
		}
		tools = append(tools, t)
	}
	return tools, nil
}
