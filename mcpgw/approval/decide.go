package approval

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	maxPage      = 100
	pollInterval = 100 * time.Millisecond
)

// A Query selects approvals. A Limit of 0 means 100, which is also the most.
type Query struct {
	// Status is empty for any.
	Status        Status
	Offset, Limit int
}

// List returns, newest first, the approvals of calls made for by, or for an admin all of the
// organization's.
func (s *Service) List(ctx context.Context, by authz.Actor, q Query) (approvals []Approval, total int, err error) {
	if q.Offset < 0 || q.Limit < 0 || q.Limit > maxPage || !slices.Contains([]Status{"", Pending, Approved, Denied, Used, Expired, Void}, q.Status) {
		return nil, 0, authz.Errorf(authz.ErrInvalid, "limit must be between 1 and %d, offset at least 0, and status one that approvals have", maxPage)
	}
	user := by.User
	if by.IsAdmin() {
		user = ""
	} else if user == "" {
		return nil, 0, authz.Errorf(authz.ErrInvalid, "Listing approvals needs a user")
	}
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return nil, 0, err
	}
	if q.Status != "" {
		if err := s.settleOpen(ctx, by.Org, user); err != nil {
			return nil, 0, err
		}
	}
	records, total, err := s.records.List(ctx, store.Query{Index: listedIndex(by.Org, user, q.Status), Reverse: true, Offset: q.Offset, Limit: cmp.Or(q.Limit, maxPage)})
	if err == nil {
		err = s.settleForGood(ctx, records...)
	}
	approvals = make([]Approval, len(records))
	for i := 0; err == nil && i < len(records); i++ {
		approvals[i], err = s.view(ctx, records[i])
	}
	return approvals, total, err
}

// Get returns an approval to the user acted for, or to an admin.
func (s *Service) Get(ctx context.Context, by authz.Actor, id string) (Approval, error) {
	r, err := s.get(ctx, id, managedBy(by))
	if err != nil {
		return Approval{}, err
	}
	return s.view(ctx, r)
}

func (s *Service) get(ctx context.Context, id string, visible func(*record) bool) (*record, error) {
	r, err := s.records.Get(ctx, id)
	if r, err = found(r, err, visible); err != nil {
		return nil, err
	}
	return r, s.settleForGood(ctx, r)
}

// Decide approves or denies a pending call in the name of by.User: the user acted for, or an admin.
func (s *Service) Decide(ctx context.Context, by authz.Actor, id string, approve bool) (a Approval, err error) {
	if by.User == "" {
		return a, authz.Errorf(authz.ErrForbidden, "An approval is decided by a named person")
	}
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return a, err
	}
	if _, err := s.get(ctx, id, managedBy(by)); err != nil {
		return a, err
	}
	err = s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (change audit.Change, err error) {
		r, err := s.records.Read(ctx, tx, id)
		if err != nil {
			return change, err
		}
		switch {
		case approve && r.AdminOnly && (by.User == r.User || !by.IsAdmin()):
			return change, authz.Errorf(authz.ErrForbidden, "This call must be approved by an admin other than the user that it is for")
		// A person may take back an approval that has not been used.
		case r.Status != Pending && (approve || r.Status != Approved):
			return change, authz.Errorf(authz.ErrConflict, "This approval is already %s", r.Status)
		}
		r.Status, r.DecidedBy, r.DecidedAt = Denied, by.User, s.cfg.DB.Now()
		if approve {
			r.Status = Approved
		}
		s.records.Put(tx, r)
		a, err = s.view(ctx, r)
		return audit.Change{Type: "approval_" + string(r.Status), Agent: r.Agent, Tool: r.Tool, Approval: r.ID, Summary: "A call for " + r.User}, err
	})
	if err != nil {
		return Approval{}, err
	}
	return a, nil
}

// Await returns an approval once it is no longer pending, whichever process decides it. If ctx
// ends first, it returns the pending approval and ctx's error.
func (s *Service) Await(ctx context.Context, by authz.Actor, id string) (Approval, error) {
	_, a, err := s.await(ctx, ctx.Done(), id, managedBy(by))
	if err == nil && a.Status == Pending {
		err = ctx.Err()
	}
	return a, err
}

// Held returns an approval, and its step's name, to the agent that asked for it. While the
// approval is pending it waits for at most the given time.
func (s *Service) Held(ctx context.Context, p authz.Principal, id string, wait time.Duration) (a Approval, step string, err error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	r, a, err := s.await(ctx, waiting.Done(), id, askedBy(p))
	if err != nil {
		return a, "", err
	}
	return a, r.Step, nil
}

func (s *Service) await(ctx context.Context, giveUp <-chan struct{}, id string, visible func(*record) bool) (*record, Approval, error) {
	for {
		r, err := s.get(ctx, id, visible)
		if err != nil {
			return nil, Approval{}, err
		}
		if r.Status == Pending {
			select {
			case <-giveUp:
			case <-time.After(pollInterval):
				continue
			}
		}
		a, err := s.view(context.WithoutCancel(ctx), r) // giving up may be the end of ctx
		return r, a, err
	}
}

// Status returns an approval to the agent that asked for it. It leaves the arguments out, since
// the token that asks now may be narrower than the one that made the call.
func (s *Service) Status(ctx context.Context, p authz.Principal, id string) (Approval, error) {
	r, err := s.get(ctx, id, askedBy(p))
	if err != nil {
		return Approval{}, err
	}
	r.URL = s.url(r.ID)
	return r.Approval, nil
}
