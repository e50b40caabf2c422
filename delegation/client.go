package delegation

import (
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/store"
)

// readControlPlane is what a client holds that may use the control plane's read-only MCP endpoint.
const readControlPlane authz.Permission = "deeplinq:control_plane:read"

var errClientAgent = authz.Errorf(authz.ErrForbidden, "This agent is an MCP client that a user signed in: it keeps its owner, has no key, and holds only what that user consents to")

// Clients keeps the agents, grants and tokens of MCP clients that users sign in. It authenticates
// no client: package oauth does.
type Clients struct{ s *Service }

// Clients returns what package oauth needs.
func (s *Service) Clients() Clients { return Clients{s} }

// Terms are what a user lets a client do.
type Terms struct {
	Tools []ToolGrant
	// Lifetime counts from now, and zero means until revoked.
	Lifetime time.Duration
	// KeepExpiry leaves the expiry of a live grant as it is. Lifetime then applies only to a new one.
	KeepExpiry bool
}

// A Consent is a user's answer to a client's request.
type Consent struct {
	// Client is the OAuth client id. Name and Description label its agent, if that is new.
	Client, Name, Description string
	// Resource is the URL of an MCP endpoint. Only the gateway's has tools to grant.
	Resource string
	Terms
}

// A SignIn is the authority behind the successive tokens of one installation of a client.
type SignIn struct {
	ID       string `json:"id"`
	Org      string `json:"org"`
	User     string `json:"user"`
	Agent    string `json:"agent"`
	Grant    string `json:"grant"`
	Stamp    string `json:"stamp"`
	Resource string `json:"resource"`
}

// AgentID names the agent of a user and a client. It is keyed, so nobody can take the id first.
func (c Clients) AgentID(by authz.Actor, client string) string {
	return "client-" + hex.EncodeToString(c.s.cfg.Root.Derive("client-agent/" + store.Key(by.Org, by.User, client))[:12])
}

// Consent grants to the client's agent within tx. At the gateway that is the agent's standing grant,
// so the client's earlier tokens follow the new terms, unless their grant had ended.
func (c Clients) Consent(ctx context.Context, tx *store.Txn, by authz.Actor, consent Consent) (SignIn, error) {
	offers, err := c.s.offers(ctx, by)
	if err != nil {
		return SignIn{}, err
	}
	a, err := c.enrol(ctx, tx, by, consent)
	if err != nil {
		return SignIn{}, err
	}
	in := SignIn{ID: ident.New("asess"), Org: by.Org, User: by.User, Agent: a.ID, Resource: consent.Resource}
	if in.Stamp, err = c.s.stamp(ctx, a, by.User); err != nil {
		return SignIn{}, err
	}
	g := &grantRecord{Grant: authz.Grant{Agent: a.ID}, Org: by.Org, User: by.User, Resource: consent.Resource}
	verb := "created"
	if consent.Resource != c.s.cfg.GatewayURL {
		g.ID, g.Kind, g.CreatedAt, g.Permissions = ident.New("del"), authz.KindDelegation, c.s.cfg.DB.Now(), []authz.Permission{readControlPlane}
	} else if verb, err = c.stand(ctx, tx, g, a, offers, consent.Tools); err != nil {
		return SignIn{}, err
	}
	in.Grant = g.ID
	return in, c.put(tx, by, g, a, verb, consent.Terms)
}

// Revise changes the terms of a client's live grant at the gateway. Its tokens follow at once.
func (c Clients) Revise(ctx context.Context, by authz.Actor, agentID string, terms Terms) error {
	offers, err := c.s.offers(ctx, by)
	if err != nil {
		return err
	}
	return c.s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		a, err := c.s.agents.Read(ctx, tx, agentID)
		if a, err = found("Client", a, err, clientOf(by)); err != nil {
			return err
		}
		g := &grantRecord{Grant: authz.Grant{Agent: a.ID}, Org: by.Org, User: by.User, Resource: c.s.cfg.GatewayURL}
		verb, err := c.stand(ctx, tx, g, a, offers, terms.Tools)
		if err != nil {
			return err
		}
		if verb != "replaced" {
			return authz.Errorf(authz.ErrConflict, "This client's access has ended: sign in from the client again")
		}
		return c.put(tx, by, g, a, verb, terms)
	})
}

// A Standing is what a client's agent holds at the gateway.
type Standing struct {
	Agent *Agent
	// Live is false, and the rest empty, if the grant was never made or has ended.
	Live      bool
	Tools     []ToolGrant
	ExpiresAt time.Time
}

// Standing returns what one of the user's own clients holds.
func (c Clients) Standing(ctx context.Context, by authz.Actor, agentID string) (Standing, error) {
	a, err := c.s.agents.Get(ctx, agentID)
	if a, err = found("Client", a, err, clientOf(by)); err != nil {
		return Standing{}, err
	}
	tools, err := c.s.Tools(ctx, by, a.ID)
	if err != nil {
		return Standing{}, err
	}
	g, err := c.s.standingCache.Get(ctx, standingIndex(a.ID, by.User))
	if err != nil || g == nil || g.ended(a, c.s.cfg.DB.Now()) != "" {
		return Standing{Agent: a}, err
	}
	return Standing{a, true, tools, g.ExpiresAt}, nil
}

func clientOf(by authz.Actor) func(*Agent) bool {
	return func(a *Agent) bool { return a.Client != "" && a.Org == by.Org && a.Owner == by.User }
}

// enrol creates the client's agent, or reactivates it as its owner could anyway.
func (c Clients) enrol(ctx context.Context, tx *store.Txn, by authz.Actor, consent Consent) (*Agent, error) {
	id, now, event := c.AgentID(by, consent.Client), c.s.cfg.DB.Now(), "agent_updated"
	a, err := c.s.agents.Read(ctx, tx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		event = "agent_created"
		a = &Agent{ID: id, Org: by.Org, Owner: by.User, Client: consent.Client, Name: consent.Name, Description: consent.Description, CreatedAt: now}
	case err != nil:
		return nil, err
	case !clientOf(by)(a):
		return nil, authz.Errorf(authz.ErrConflict, "The agent id %q is taken", id)
	case a.Status == Active:
		return a, nil
	default:
		a.Generation++
	}
	a.Status, a.UpdatedAt = Active, now
	if err := a.validate(); err != nil {
		return nil, err
	}
	c.s.agents.Put(tx, a)
	return a, c.s.cfg.Audit.Describe(tx, by, audit.Change{Type: event, Agent: id, Details: AgentPatch{Name: &a.Name, Status: &a.Status}})
}

// stand makes g the agent's standing grant.
func (c Clients) stand(ctx context.Context, tx *store.Txn, g *grantRecord, a *Agent, offers *authz.Offers, tools []ToolGrant) (verb string, err error) {
	g.Kind, g.Tools = authz.KindStanding, slices.Clone(tools)
	if err := g.setTerms(offers); err != nil {
		return "", err
	}
	return c.s.succeed(ctx, tx, g, a)
}

func (c Clients) put(tx *store.Txn, by authz.Actor, g *grantRecord, a *Agent, verb string, terms Terms) error {
	if !terms.KeepExpiry || verb == "created" {
		g.Constraints.ExpiresInHours, g.Constraints.UntilRevoked = terms.Lifetime.Hours(), terms.Lifetime == 0
		g.ExpiresAt = g.Constraints.Expiry(c.s.cfg.DB.Now())
	}
	change, err := c.s.put(tx, g, a, verb)
	if err != nil {
		return err
	}
	return c.s.cfg.Audit.Describe(tx, by, change)
}
