package delegation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/caveat"
	"github.com/deeplinq/deeplinq/store"
)

// A Session is the authority of one agent or task token, as it stands. It is shared: do not
// modify it, and resolve the token again for each request.
type Session struct {
	authz.Authority
	lineage lineage
	// depth counts the delegations from the user to the agent.
	depth int
}

// Resolve returns what a token may do now. A token that is not genuine, or has expired, is
// [authz.ErrUnauthenticated]. One that was revoked still resolves, with Ended set, so that its
// use can be recorded. If the view of the store is stale, the error is [authz.ErrUnavailable].
func (s *Service) Resolve(ctx context.Context, token string) (*Session, error) {
	return s.resolveAt(ctx, token, "")
}

// ResolveForGateway is Resolve, but also takes the token of a client that signed in to the gateway.
// The caller must keep a session that has a Resource to the MCP endpoint.
func (s *Service) ResolveForGateway(ctx context.Context, token string) (*Session, error) {
	return s.resolveAt(ctx, token, s.cfg.GatewayURL)
}

func (s *Service) resolveAt(ctx context.Context, token, resource string) (*Session, error) {
	if err := s.cfg.DB.Fresh(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", authz.ErrUnavailable, err)
	}
	session, err := s.sessionCache.Get(ctx, token)
	if err != nil {
		return nil, err
	}
	if session.Resource != "" && session.Resource != resource {
		return nil, errElsewhere
	}
	if passed(session.ExpiresAt, s.cfg.DB.Now()) {
		return nil, errTokenExpired
	}
	return session, nil
}

func (s *Service) loadSession(ctx context.Context, token string) (*Session, error) {
	var claims tokenClaims
	until, err := s.cfg.Keys.Verify(ctx, token, gatewayAudience, 0, &claims)
	if claims.Type == clientToken {
		return s.Clients().load(ctx, token)
	}
	if err != nil {
		return nil, err
	}
	if claims.Type != agentToken && claims.Type != taskToken {
		return nil, errWrongKind
	}
	// Another process may have issued the token a moment ago, on the strength of a connection, a
	// key or a standing grant that is newer than this one's caches.
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", authz.ErrUnavailable, err)
	}
	session, err := s.assemble(ctx, claims.Org, claims.Owner, claims.Lineage)
	if err != nil {
		return nil, err
	}
	session.Session, session.ExpiresAt = claims.Session, earliest(session.ExpiresAt, until)
	return session, nil
}

// assemble follows a lineage up to the user.
func (s *Service) assemble(ctx context.Context, org, user string, l lineage) (*Session, error) {
	session := &Session{lineage: l}
	session.Principal = authz.Principal{Org: org, User: user, Agent: l.Agent}
	current, err := s.follow(ctx, session, l)
	if err != nil {
		return nil, err
	}
	if !current {
		session.Ended = &authz.Decision{Reason: authz.TokenEnded, Detail: "since it was issued, the agent or its user was deactivated, or its key was rotated"}
	}
	session.Offers, err = s.cfg.Catalog.Offers(ctx, org, user)
	return session, err
}

// follow adds l's grants and policies to the session, its ancestors' first. It reports whether
// l's stamp is current.
func (s *Service) follow(ctx context.Context, session *Session, l lineage) (current bool, err error) {
	agent, err := s.agentCache.Get(ctx, l.Agent)
	if err != nil {
		return false, err
	}
	var g *compiledGrant
	if l.Grant != "" {
		if g, err = s.grantCache.Get(ctx, l.Grant); errors.Is(err, store.ErrNotFound) {
			// Only a grant that ended long ago is swept away.
			session.end(&authz.Hop{Grant: authz.Grant{ID: l.Grant, Agent: l.Agent}}, 0, authz.Revoked)
		} else if err != nil {
			return false, err
		}
	}
	if g != nil && g.From != nil {
		err = s.addChild(ctx, session, g, agent)
	} else {
		err = s.addRoots(ctx, session, g, agent, l.Standing)
	}
	if err != nil {
		return false, err
	}
	if g != nil {
		if err := session.narrow(g, l.Caveats); err != nil {
			return false, err
		}
	}
	rules, err := s.rulesCache.Get(ctx, agent.ID)
	if err != nil {
		return false, err
	}
	if rules != nil && !slices.Contains(session.Rules, rules) {
		session.Rules = append(session.Rules, rules)
	}
	stamp, err := s.stamp(ctx, agent, session.User)
	return stamp != "" && stamp == l.Stamp, err
}

func (s *Service) addChild(ctx context.Context, session *Session, g *compiledGrant, agent *Agent) error {
	makerCurrent, err := s.follow(ctx, session, *g.From)
	if err != nil {
		return err
	}
	hop := g.hopFor(agent, s.cfg.DB.Now())
	session.Hops = append(session.Hops, hop)
	if !makerCurrent {
		session.end(hop, 1+len(session.Hops), authz.Revoked)
	}
	session.end(hop, 1+len(session.Hops), hop.Ended)
	return nil
}

// addRoots adds the user's own grants: root, which may be nil, and the standing grant.
func (s *Service) addRoots(ctx context.Context, session *Session, root *compiledGrant, agent *Agent, standingID string) error {
	now := s.cfg.DB.Now()
	standing, err := s.standingCache.Get(ctx, standingIndex(agent.ID, session.User))
	if err != nil {
		return err
	}
	if standing != nil {
		session.Standing = standing.hopFor(agent, now)
	}
	live := standing != nil && session.Standing.Ended == ""
	session.UsesStanding = live && (standingID == anyStanding || standingID == standing.ID)
	switch {
	case session.UsesStanding:
		session.Delegation, session.depth, session.ExpiresAt = standing.ID, 1, standing.ExpiresAt
	case standingID != "" && (standingID != anyStanding || root == nil):
		session.end(&authz.Hop{Grant: authz.Grant{ID: "the standing grant", Agent: agent.ID}}, 1, authz.Revoked)
	}
	if root == nil {
		return nil
	}
	session.Root, session.depth = root.hopFor(agent, now), 0
	// The agent's own token keeps the standing grant when the delegation beside it ends.
	if !session.UsesStanding || standingID != anyStanding {
		session.end(session.Root, 1, session.Root.Ended)
	}
	return nil
}

// end records the first hop, from the user down, that no longer holds.
func (s *Session) end(h *authz.Hop, position int, reason authz.Reason) {
	if s.Ended == nil && reason != "" {
		s.Ended = &authz.Decision{Reason: reason, Hop: position, Grant: h.ID, Agent: h.Agent}
	}
}

// narrow notes g as the session's last grant, and adds a hop for each caveat on it.
func (s *Session) narrow(g *compiledGrant, caveats []string) error {
	s.ExpiresAt = earliest(s.ExpiresAt, g.ExpiresAt)
	if g.Kind == authz.KindTask {
		s.Task = g.ID
	} else {
		s.Delegation = g.ID
		s.depth++
	}
	for i, text := range caveats {
		c, err := caveat.Parse(text)
		if err != nil {
			return authz.Errorf(authz.ErrUnauthenticated, "The delegation token is refused: %v", err)
		}
		if c.Agent != "" && c.Agent != g.Agent {
			return authz.Errorf(authz.ErrUnauthenticated, "The delegation token has a caveat for another agent")
		}
		s.ExpiresAt = earliest(s.ExpiresAt, c.ExpiresAt)
		if c.Permissions == nil && c.Arguments == nil {
			continue
		}
		narrowed := authz.Grant{
			ID: fmt.Sprintf("%s#caveat-%d", g.ID, i+1), Kind: authz.KindCaveat, Agent: g.Agent,
			Permissions: g.Permissions, Constraints: authz.Constraints{Arguments: c.Arguments},
		}
		if c.Permissions != nil {
			narrowed.Permissions, _ = authz.Expand(c.Permissions, g.Permissions)
		}
		hop, err := authz.Compile(narrowed)
		if err != nil {
			return authz.Errorf(authz.ErrUnauthenticated, "The delegation token is refused: %v", err)
		}
		s.Hops = append(s.Hops, hop)
	}
	return nil
}

// stamp sums up what must not change during the life of an agent's token for a user. It is empty
// while the agent is inactive, or its owner or the user is disabled: a leaver may still hold the key.
func (s *Service) stamp(ctx context.Context, a *Agent, user string) (string, error) {
	owner, err := s.cfg.Directory.Member(ctx, a.Org, a.Owner)
	if err != nil {
		return "", err
	}
	member, err := s.cfg.Directory.Member(ctx, a.Org, user)
	if err != nil || a.Status != Active || owner.Disabled || member.Disabled {
		return "", err
	}
	return fmt.Sprintf("%d.%d.%d", a.Generation, owner.Generation, member.Generation), nil
}

// Usable returns an error if the token has ended: [authz.ErrUnauthenticated] when a new token
// might work, and [authz.ErrForbidden] when its grant is gone.
func (s *Session) Usable() error {
	switch {
	case s.Ended == nil:
		return nil
	case s.Ended.Reason == authz.TokenEnded:
		return authz.Errorf(authz.ErrUnauthenticated, "%s", s.Ended)
	}
	return authz.Errorf(authz.ErrForbidden, "%s", s.Ended)
}

// actor is whom the session's changes are recorded under.
func (s *Session) actor() authz.Actor {
	return authz.Actor{Org: s.Org, User: s.User, Role: authz.Member}
}
