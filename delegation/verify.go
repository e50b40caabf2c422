package delegation

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/caveat"
	"github.com/deeplinq/deeplinq/store"
)

// ChallengeLifetime is how long an agent has to answer a challenge.
const ChallengeLifetime = 5 * time.Minute

// embeddedLifetime stands in for "until revoked", since every token has an expiry.
const embeddedLifetime = 10 * 365 * 24 * time.Hour

type challenge struct {
	Nonce     string    `json:"nonce"`
	Agent     string    `json:"agent"`
	ExpiresAt time.Time `json:"expires_at"`
}

var challengeSchema = store.Schema[challenge]{
	Kind: "challenge", Quiet: true,
	ID:        func(c *challenge) string { return c.Nonce },
	ExpiresAt: func(c *challenge) time.Time { return c.ExpiresAt },
}

var errInactive = authz.Errorf(authz.ErrForbidden, "The agent is inactive, or its owner or user is disabled")

// Challenge returns a single-use nonce for an agent to sign.
func (s *Service) Challenge(ctx context.Context, agentID string) (string, error) {
	a, err := s.anyAgent(ctx, agentID)
	if err != nil {
		return "", err
	}
	if a.Status != Active {
		return "", errInactive
	}
	var nonce [32]byte
	rand.Read(nonce[:])
	c := &challenge{Nonce: base64.RawURLEncoding.EncodeToString(nonce[:]), Agent: a.ID, ExpiresAt: s.cfg.DB.Now().Add(ChallengeLifetime)}
	return c.Nonce, s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		s.challenges.Put(tx, c)
		return nil
	})
}

func (s *Service) anyAgent(ctx context.Context, id string) (*Agent, error) {
	a, err := s.agents.Get(ctx, id)
	return found("Agent", a, err, func(*Agent) bool { return true })
}

// A Proof answers a challenge, and chooses the authority that the token will carry.
type Proof struct {
	Agent     string `json:"agent_id"`
	Challenge string `json:"challenge"`
	// Signature is the Ed25519 signature of the challenge string's bytes, in base64.
	Signature string `json:"signature"`

	// Delegation or DelegationToken asks for that one delegation. With neither, the token
	// carries the newest live delegation from a user, and that user's standing grant.
	Delegation      string `json:"delegation_id,omitempty"`
	DelegationToken string `json:"delegation_token,omitempty"`
	// OnBehalfOf chooses the user, when several have granted to the agent.
	OnBehalfOf string `json:"on_behalf_of,omitempty"`
}

// Verify checks a proof, uses up its challenge and returns the agent's token.
func (s *Service) Verify(ctx context.Context, p Proof) (token Token, err error) {
	a, err := s.anyAgent(ctx, p.Agent)
	if err != nil {
		return Token{}, err
	}
	keyExpiresAt, err := s.checkSignature(ctx, a, p)
	if err != nil {
		return Token{}, err
	}
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		c, err := s.challenges.Read(ctx, tx, p.Challenge)
		if errors.Is(err, store.ErrNotFound) || err == nil && (c.Agent != a.ID || passed(c.ExpiresAt, s.cfg.DB.Now())) {
			return authz.Errorf(authz.ErrUnauthenticated, "The challenge is unknown, expired or already used")
		} else if err != nil {
			return err
		}
		s.challenges.Delete(tx, c)
		session, err := s.choose(ctx, a, p)
		if err != nil {
			return err
		}
		session.lineage.KeyExpiresAt = keyExpiresAt
		s.sightings.Overwrite(tx, &sighting{Agent: a.ID, At: s.cfg.DB.Now()})
		token, err = s.issueAgent(ctx, tx, session, sessionLifetime)
		return err
	})
	if err != nil {
		return Token{}, err
	}
	return token, nil
}

// IssueToken returns a token for a delegation without any proof from its agent, to last as long
// as the delegation. It is for a program that embeds Deeplinq and runs the agent itself.
func (s *Service) IssueToken(ctx context.Context, by authz.Actor, delegationID string) (token Token, err error) {
	if by.Role != authz.Operator {
		return Token{}, authz.Errorf(authz.ErrForbidden, "Only the operator can issue an agent's token")
	}
	g, err := s.grants.Get(ctx, delegationID)
	if g, err = found("Delegation", g, err, managedBy(by)); err != nil {
		return Token{}, err
	}
	a, err := s.anyAgent(ctx, g.Agent)
	if err != nil {
		return Token{}, err
	}
	session, err := s.sessionFor(ctx, a, g.User, g.lineage())
	if err != nil {
		return Token{}, err
	}
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		token, err = s.issueAgent(ctx, tx, session, embeddedLifetime)
		return err
	})
	if err != nil {
		return Token{}, err
	}
	return token, nil
}

func (s *Service) issueAgent(ctx context.Context, tx *store.Txn, session *Session, lifetime time.Duration) (Token, error) {
	token, err := s.issue(ctx, session, s.cfg.DB.Now().Add(lifetime), describeAgent)
	if err != nil {
		return Token{}, err
	}
	change := audit.Change{Type: "agent_token_issued", Agent: session.Agent, Delegation: session.Delegation, Summary: "Session " + token.Session}
	return token, s.cfg.Audit.Describe(tx, session.actor(), change)
}

// lineage names g alone.
func (g *grantRecord) lineage() lineage {
	if g.Kind == authz.KindStanding {
		return lineage{Standing: g.ID}
	}
	return lineage{Grant: g.ID}
}

// sessionFor assembles the authority of a new token.
func (s *Service) sessionFor(ctx context.Context, a *Agent, user string, l lineage) (session *Session, err error) {
	// What was committed elsewhere a moment ago may be what this request is about.
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return nil, err
	}
	if a.Client != "" {
		return nil, errClientAgent
	}
	l.Agent = a.ID
	if l.Stamp, err = s.stamp(ctx, a, user); err != nil {
		return nil, err
	}
	if l.Stamp == "" {
		return nil, errInactive
	}
	return s.assemble(ctx, a.Org, user, l)
}

// choose returns the authority that a proof asks for.
func (s *Service) choose(ctx context.Context, a *Agent, p Proof) (*Session, error) {
	user := authz.UserID(p.OnBehalfOf)
	if p.Delegation == "" && p.DelegationToken == "" {
		return s.chooseNewest(ctx, a, user)
	}
	id, caveats := p.Delegation, []string(nil)
	if p.DelegationToken != "" {
		var err error
		if id, caveats, err = caveat.Verify(p.DelegationToken, s.macaroonKey); err != nil {
			return nil, authz.Errorf(authz.ErrUnauthenticated, "The delegation token is refused: %v", err)
		}
		if cmp.Or(p.Delegation, id) != id {
			return nil, authz.Errorf(authz.ErrInvalid, "delegation_id and delegation_token name different delegations")
		}
	}
	g, err := s.grants.Get(ctx, id)
	g, err = found("Delegation", g, err, func(g *grantRecord) bool {
		return g.Agent == a.ID && g.Kind != authz.KindTask && cmp.Or(user, g.User) == g.User
	})
	if err != nil {
		return nil, err
	}
	if g.TokenOnly && p.DelegationToken == "" {
		return nil, authz.Errorf(authz.ErrForbidden, "This delegation can only be redeemed with its delegation_token")
	}
	l := g.lineage()
	l.Caveats = caveats
	return s.sessionFor(ctx, a, g.User, l)
}

// chooseNewest finds the one user with live grants to the agent, and their newest delegation.
func (s *Service) chooseNewest(ctx context.Context, a *Agent, wanted string) (*Session, error) {
	var user string
	var l lineage
	for g, err := range s.grants.All(ctx, store.Query{Index: fromUserIndex(a.ID, wanted), Reverse: true}) {
		if err != nil {
			return nil, err
		}
		if g.ended(a, s.cfg.DB.Now()) != "" || len(g.Permissions) == 0 {
			continue
		}
		if g.User != user {
			member, err := s.cfg.Directory.Member(ctx, a.Org, g.User)
			if err != nil {
				return nil, err
			}
			if member.Disabled {
				continue
			}
			if user != "" {
				return nil, authz.Errorf(authz.ErrInvalid, "Several users have granted to this agent: choose with delegation_id or on_behalf_of")
			}
		}
		user, l.Standing = g.User, anyStanding
		if g.Kind == authz.KindDelegation && l.Grant == "" {
			if l.Grant = g.ID; wanted != "" {
				break
			}
		}
	}
	if user == "" && wanted != "" {
		return nil, authz.Errorf(authz.ErrForbidden, "%.255s has no live grant to this agent", wanted)
	}
	return s.sessionFor(ctx, a, cmp.Or(user, a.Owner), l)
}

func (s *Service) macaroonKey(id string) []byte { return s.cfg.Root.Derive("macaroon/" + id) }
