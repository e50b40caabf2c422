package delegation

import (
	"context"
	"slices"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/caveat"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

// MaxDepth is the most delegations in a chain, the user's own included.
const MaxDepth = 8

// A Request asks for a delegation.
type Request struct {
	Agent string
	// Permissions may hold patterns, which are expanded now against the delegator's authority.
	Permissions []authz.Permission
	Constraints authz.Constraints
	// TokenOnly refuses redemption by id, so the agent cannot shed caveats added to the token.
	TokenOnly bool
	// Resource is only a label.
	Resource string
}

// Issued is a new delegation.
type Issued struct {
	authz.Grant
	// Token is a macaroon. Anyone may add caveats to it, and only the agent can redeem it.
	Token string
}

// Delegate gives an agent some of what the user by has to offer. A request beyond that is an
// [*authz.ExcessError].
func (s *Service) Delegate(ctx context.Context, by authz.Actor, req Request) (*Issued, error) {
	offers, err := s.offers(ctx, by)
	if err != nil {
		return nil, err
	}
	return s.delegate(ctx, by, req, func(g *grantRecord, a *Agent) (err error) {
		if err := s.checkGrantee(ctx, by, a); err != nil {
			return err
		}
		g.Permissions, err = authz.Narrow(req.Permissions, offers.Permissions())
		g.bind(offers)
		return err
	})
}

// Subdelegate passes some of an agent's authority to another agent of the organization. The
// child ends no later than its parent, and its calls count against every budget above it.
func (s *Service) Subdelegate(ctx context.Context, from *Session, req Request) (*Issued, error) {
	if err := from.canGrant(); err != nil {
		return nil, err
	}
	if from.depth >= MaxDepth {
		return nil, authz.Errorf(authz.ErrInvalid, "A chain holds at most %d delegations", MaxDepth)
	}
	return s.delegate(ctx, from.actor(), req, func(g *grantRecord, _ *Agent) error {
		return s.derive(ctx, from, g, req.Permissions)
	})
}

func (s *Service) delegate(ctx context.Context, by authz.Actor, req Request, fill func(*grantRecord, *Agent) error) (*Issued, error) {
	if len(req.Resource) > maxNameLength {
		return nil, authz.Errorf(authz.ErrInvalid, "resource must be at most %d bytes", maxNameLength)
	}
	now := s.cfg.DB.Now()
	g := &grantRecord{
		Grant: authz.Grant{ID: ident.New("del"), Kind: authz.KindDelegation, Agent: req.Agent, Constraints: req.Constraints, ExpiresAt: req.Constraints.Expiry(now)},
		Org:   by.Org, User: by.User, TokenOnly: req.TokenOnly, Resource: req.Resource, CreatedAt: now,
	}
	if err := s.create(ctx, by, g, fill); err != nil {
		return nil, err
	}
	token, err := caveat.New(s.macaroonKey(g.ID), g.ID, caveat.Set{Agent: g.Agent, ExpiresAt: g.ExpiresAt})
	return &Issued{g.Grant, token}, err
}

// create stores a new grant to an active agent, once fill has completed it.
func (s *Service) create(ctx context.Context, by authz.Actor, g *grantRecord, fill func(*grantRecord, *Agent) error) error {
	return s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		a, err := s.activeAgent(ctx, tx, by.Org, g.Agent)
		if err != nil {
			return audit.Change{}, err
		}
		if a.Client != "" {
			return audit.Change{}, errClientAgent
		}
		if err := fill(g, a); err != nil {
			return audit.Change{}, err
		}
		return s.put(tx, g, a, "created")
	})
}

func (s *Service) activeAgent(ctx context.Context, tx *store.Txn, org, id string) (*Agent, error) {
	a, err := s.readAgent(ctx, tx, org, id)
	if err == nil && a.Status != Active {
		return nil, authz.Errorf(authz.ErrConflict, "The agent is inactive")
	}
	return a, err
}

// put checks and stores a grant's terms, and describes them for the audit trail.
func (s *Service) put(tx *store.Txn, g *grantRecord, a *Agent, verb string) (audit.Change, error) {
	if _, err := authz.Compile(g.Grant); err != nil {
		return audit.Change{}, err
	}
	g.KeyVersion = a.KeyVersion
	s.grants.Put(tx, g)
	change := g.change(verb)
	change.Details = struct {
		authz.Grant
		Parent string `json:"parent_id,omitempty"`
	}{g.Grant, g.parent()}
	return change, nil
}

func (g *grantRecord) change(verb string) audit.Change {
	if g.Kind == authz.KindTask {
		return audit.Change{Type: "task_" + verb, Agent: g.Agent, Task: g.ID, Delegation: g.parent()}
	}
	return audit.Change{Type: "delegation_" + verb, Agent: g.Agent, Delegation: g.ID}
}

func (g *grantRecord) parent() string {
	switch {
	case g.From == nil:
		return ""
	case g.From.Grant != "":
		return g.From.Grant
	}
	return g.From.Standing
}

// offers returns what a user has to give, as of now in every process.
func (s *Service) offers(ctx context.Context, by authz.Actor) (*authz.Offers, error) {
	if by.User == "" {
		return nil, authz.Errorf(authz.ErrInvalid, "A delegation needs a user")
	}
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return nil, err
	}
	return s.cfg.Catalog.Offers(ctx, by.Org, by.User)
}

func (s *Service) checkGrantee(ctx context.Context, by authz.Actor, a *Agent) error {
	if a.Owner == "" || a.Owner == by.User {
		return nil
	}
	if a.Client != "" {
		return errClientAgent
	}
	owner, err := s.cfg.Directory.Member(ctx, a.Org, a.Owner)
	if err == nil && !owner.Admin {
		return authz.Errorf(authz.ErrForbidden, "You can grant only to your own agents, and to those that an admin owns")
	}
	return err
}

// bind ties external permissions to the servers that offer them now.
func (g *grantRecord) bind(offers *authz.Offers) {
	g.Bindings = map[authz.Permission]string{}
	for _, p := range g.Permissions {
		if offer, _ := offers.Get(p); offer.Binding != "" {
			g.Bindings[p] = offer.Binding
		}
	}
}

func (s *Session) canGrant() error {
	if s.Task != "" {
		return authz.Errorf(authz.ErrForbidden, "A task token can neither delegate nor manage tasks")
	}
	return s.Usable()
}

// derive makes g a child of a session's authority, with the requested part of its permissions.
func (s *Service) derive(ctx context.Context, from *Session, g *grantRecord, requested []authz.Permission) (err error) {
	if g.Permissions, err = authz.Narrow(requested, from.Permissions(ctx)); err != nil {
		return err
	}
	g.bind(from.Offers)
	l := from.lineage
	if l.Standing != "" {
		// The child depends on just those of the user's grants that it draws on.
		l.Standing = ""
		if slices.ContainsFunc(g.Permissions, func(p authz.Permission) bool { return !from.Root.Names(p) }) {
			l.Standing = from.Standing.ID
		}
		if !slices.ContainsFunc(g.Permissions, from.Root.Names) {
			l.Grant = ""
		}
	}
	// The limit is the grants' expiry, not that of the token which happened to ask.
	parent, err := s.assemble(ctx, from.Org, from.User, l)
	if err != nil {
		return err
	}
	g.From, g.ExpiresAt = &l, earliest(g.ExpiresAt, parent.ExpiresAt)
	return parent.Usable()
}
