package connect

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	cleanUpTimeout      = 10 * time.Second
	parallelRevocations = 16
)

// Disconnect removes the user's connection to a service. A token that a flow obtained is also
// revoked at its provider, unless that would end another connection.
func (s *Service) Disconnect(ctx context.Context, by authz.Actor, service string) error {
	r, err := s.records.Get(ctx, keyOf(by.Org, by.User, service))
	if errors.Is(err, store.ErrNotFound) {
		return notConnected(service)
	} else if err != nil {
		return err
	}
	return s.remove(ctx, by, r)
}

// Revoke is [Service.Disconnect] by connection id, for the connection's owner or an admin.
func (s *Service) Revoke(ctx context.Context, by authz.Actor, connectionID string) error {
	found, _, err := s.records.List(ctx, store.Query{Index: byID(by.Org, connectionID)})
	if err != nil {
		return err
	}
	if len(found) == 0 || !by.Manages(found[0].Org, found[0].User) {
		return authz.Errorf(ErrNotConnected, "Connection not found")
	}
	return s.remove(ctx, by, found...)
}

// RemoveService ends the unfinished flows and the connections of every user in the admin's
// organization for one service.
func (s *Service) RemoveService(ctx context.Context, by authz.Actor, service string) error {
	if err := by.RequireAdmin(); err != nil {
		return err
	}
	query := store.Query{Index: byService(by.Org, service)}
	flows, _, err := s.flows.List(ctx, query)
	if err != nil {
		return err
	}
	err = s.db.Update(ctx, func(tx *store.Txn) error {
		for _, flow := range flows {
			s.flows.Delete(tx, flow)
		}
		return nil
	})
	if err != nil {
		return err
	}
	found, _, err := s.records.List(ctx, query)
	if err != nil {
		return err
	}
	return s.remove(ctx, by, found...)
}

// remove deletes all the records before it calls any provider, so that a slow one delays no
// revocation here.
func (s *Service) remove(ctx context.Context, by authz.Actor, records ...*record) error {
	removed := make([]*record, len(records))
	err := inParallel(len(records), func(i int) (err error) {
		removed[i], err = s.delete(ctx, by, records[i])
		return err
	})
	deadline := time.Now().Add(cleanUpTimeout)
	return errors.Join(err, inParallel(len(removed), func(i int) error {
		r := removed[i]
		if r == nil {
			return nil
		}
		defer s.discard(ctx, r)
		ctx, cancel := detach(ctx, time.Until(deadline))
		defer cancel()
		h, err := s.unseal(ctx, r)
		if err == nil {
			err = s.revokeUpstream(ctx, h)
		}
		s.logRevocation(r, err)
		return nil
	}))
}

func inParallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(parallelRevocations)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// delete returns the record as it last was, or nil if someone else removed it first.
func (s *Service) delete(ctx context.Context, by authz.Actor, target *record) (*record, error) {
	var last *record
	err := s.audit.Change(ctx, by, func(tx *store.Txn) (_ audit.Change, err error) {
		if last, err = s.read(ctx, tx, target.key()); last == nil || last.ID != target.ID {
			last = nil
			return audit.Change{}, err
		}
		s.records.Delete(tx, last)
		return last.change("service_disconnected", "Disconnected"), nil
	})
	if err != nil {
		return nil, err
	}
	return last, nil
}

// revokeUpstream leaves a pasted token alone, since its owner may use it elsewhere.
func (s *Service) revokeUpstream(ctx context.Context, h *held) error {
	e := s.endpointOf(h.Service, h.Provider)
	if !h.OAuth || e == nil || e.RevokeURL == "" {
		return nil
	}
	for _, grant := range h.Grants {
		if _, others, err := s.records.List(ctx, store.Query{Index: grant, Limit: 1}); err != nil || others > 0 {
			return err
		}
	}
	return e.revoke(ctx, &h.secret)
}

// logRevocation reports a failure without failing the disconnect, which has already happened.
func (s *Service) logRevocation(r *record, err error) {
	if err != nil {
		s.db.Logger().Warn("a disconnected token was not revoked at its provider", "connection", r.ID, "service", r.Service, "error", err)
	}
}
