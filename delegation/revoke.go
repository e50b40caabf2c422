package delegation

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// A Delegation is a delegation or standing grant, as it stands.
type Delegation struct {
	authz.Grant
	User string
	// Parent and Delegator are the grant and the agent that it came from, if not from the user.
	Parent, Delegator string
	Resource          string
	TokenOnly         bool
	// Status is revoked or expired if that is so of any ancestor.
	Status    Status
	CreatedAt time.Time
}

// Delegations lists, newest first, the grants made for the user by, or for an admin all in the
// organization. An agent that is not empty keeps only those to that agent.
func (s *Service) Delegations(ctx context.Context, by authz.Actor, agent string, page Page) (list []Delegation, total int, err error) {
	user := by.User
	if by.IsAdmin() {
		user = ""
	} else if user == "" {
		return nil, 0, authz.Errorf(authz.ErrInvalid, "Listing delegations needs a user")
	}
	q, err := page.Query(listedIndex(by.Org, user, agent), true)
	if err != nil {
		return nil, 0, err
	}
	grants, total, err := s.grants.List(ctx, q)
	list = make([]Delegation, len(grants))
	for i := 0; err == nil && i < len(grants); i++ {
		list[i], err = s.describe(ctx, grants[i])
	}
	return list, total, err
}

func (s *Service) describe(ctx context.Context, g *grantRecord) (Delegation, error) {
	d := Delegation{Grant: g.Grant, User: g.User, Parent: g.parent(), Resource: g.Resource, TokenOnly: g.TokenOnly, Status: Active, CreatedAt: g.CreatedAt}
	if g.From != nil {
		d.Delegator = g.From.Agent
	}
	l := g.lineage()
	l.Agent = g.Agent
	session := &Session{Authority: authz.Authority{Principal: authz.Principal{Org: g.Org, User: g.User}}}
	if _, err := s.follow(ctx, session, l); err != nil {
		return d, err
	}
	if session.Ended != nil {
		d.Status = Status(session.Ended.Reason)
	} else if passed(g.ExpiresAt, s.cfg.DB.Now()) {
		d.Status = Expired
	}
	return d, nil
}

func managedBy(by authz.Actor) func(*grantRecord) bool {
	return func(g *grantRecord) bool { return g.Kind != authz.KindTask && by.Manages(g.Org, g.User) }
}

// Revoke ends a delegation or standing grant, and so everything below it. The user it acts for
// and admins may revoke it. Revoking it again changes nothing.
func (s *Service) Revoke(ctx context.Context, by authz.Actor, id string) (Delegation, error) {
	return s.revoke(ctx, by, id, managedBy(by))
}

// RevokeChild is Revoke for the agent that made the delegation.
func (s *Service) RevokeChild(ctx context.Context, from *Session, id string) (Delegation, error) {
	if err := from.canGrant(); err != nil {
		return Delegation{}, err
	}
	return s.revoke(ctx, from.actor(), id, func(g *grantRecord) bool { return g.Kind != authz.KindTask && from.made(g) })
}

// made reports whether the session's agent made g, for the same user.
func (s *Session) made(g *grantRecord) bool {
	return g.From != nil && g.From.Agent == s.Agent && g.Org == s.Org && g.User == s.User
}

// RevokeSession revokes what a token carries: its task, or else its last delegation.
func (s *Service) RevokeSession(ctx context.Context, session *Session) error {
	id := cmp.Or(session.Task, session.Delegation)
	_, err := s.revoke(ctx, session.actor(), id, func(*grantRecord) bool { return true })
	if errors.Is(err, authz.ErrNotFound) && session.Ended != nil {
		return nil
	}
	return err
}

func (s *Service) revoke(ctx context.Context, by authz.Actor, id string, visible func(*grantRecord) bool) (Delegation, error) {
	var g *grantRecord
	err := s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (_ audit.Change, err error) {
		g, err = s.grants.Read(ctx, tx, id)
		if g, err = found("Delegation", g, err, visible); err != nil || !g.RevokedAt.IsZero() {
			return audit.Change{}, err
		}
		g.RevokedAt = s.cfg.DB.Now()
		if g.Task != nil {
			g.Task.Status = Revoked
		}
		s.grants.Put(tx, g)
		return g.change("revoked"), nil
	})
	if err != nil {
		return Delegation{}, err
	}
	// It may have been another process that revoked it, and this one must refuse from now on too.
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return Delegation{}, err
	}
	return s.describe(ctx, g)
}
