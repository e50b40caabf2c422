package connect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	refreshMargin = time.Minute
	// retryDelay spares a failing provider while the old token still works.
	retryDelay = 10 * time.Second
	// lockTime covers a provider's slowest answer and the storing of it. It is also how long a
	// process that died while refreshing holds up the others.
	lockTime     = 2 * providerTimeout
	pollInterval = 50 * time.Millisecond
)

var errLocked = errors.New("another process is refreshing the token")

func (s *Service) canRefresh(h *held) bool {
	return h.Refreshable && s.endpointOf(h.Service, h.Provider) != nil
}

func reconnect(service string) error {
	return authz.Errorf(ErrReconnect, "The token for %s has expired or was revoked, and cannot be refreshed; connect the service again", service)
}

// renew returns the successor of old. The work goes on if the caller leaves, because a provider
// that rotates refresh tokens hands out each one only once.
func (s *Service) renew(ctx context.Context, old *held) (*held, error) {
	flight := s.renewals.DoChan(old.key()+old.Version, func() (any, error) {
		ctx, cancel := detach(ctx, lockTime+providerTimeout)
		defer cancel()
		return s.awaitSuccessor(ctx, old)
	})
	select {
	case result := <-flight:
		return result.Val.(*held), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// awaitSuccessor refreshes old, or waits for the process that does.
func (s *Service) awaitSuccessor(ctx context.Context, old *held) (*held, error) {
	for {
		h, err := s.load(ctx, old.key())
		switch {
		case h == nil:
			return nil, cmp.Or(err, notConnected(old.Service))
		case h.Version != old.Version && !h.expired(s.db.Now()):
			return h, nil
		case !s.canRefresh(h):
			return nil, reconnect(h.Service)
		}
		if fresh, err := s.rotate(ctx, h); !errors.Is(err, errLocked) {
			return fresh, err
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, authz.Errorf(authz.ErrUpstream, "Refreshing the token for %s is taking too long; try again", h.Service)
		}
	}
}

// rotate takes the lock, spends the refresh token and stores what comes back. It returns
// errLocked if the caller should look at the connection again.
func (s *Service) rotate(ctx context.Context, old *held) (*held, error) {
	s.rotating.RLock()
	defer s.rotating.RUnlock()
	if s.closed {
		return nil, authz.Errorf(authz.ErrUnavailable, "The server is shutting down")
	}
	ctx, cancel := detach(ctx, lockTime)
	defer cancel()
	lock, err := s.lock(ctx, old)
	if err != nil {
		return nil, err
	}
	fresh, err := s.endpointOf(old.Service, old.Provider).refresh(ctx, old.RefreshToken, s.db.Now())
	if err != nil {
		return nil, s.unlock(ctx, old, lock, err)
	}
	return s.keep(ctx, old, old.successor(fresh))
}

// lock returns the time until which it holds the connection, which also identifies the lock.
func (s *Service) lock(ctx context.Context, h *held) (until time.Time, err error) {
	err = s.db.Update(ctx, func(tx *store.Txn) error {
		r, err := s.read(ctx, tx, h.key())
		now := s.db.Now()
		if r == nil || r.Version != h.Version || !r.Refreshable || now.Before(r.LockedUntil) {
			return cmp.Or(err, errLocked)
		}
		until = now.Add(lockTime)
		r.LockedUntil = until
		s.records.Put(tx, r)
		return nil
	})
	return until, err
}

// unlock records a failed refresh and returns the error for the caller.
func (s *Service) unlock(ctx context.Context, h *held, lock time.Time, cause error) error {
	s.db.Logger().Warn("refreshing a token failed", "connection", h.ID, "service", h.Service, "error", cause)
	dead := errors.Is(cause, errBadGrant)
	result := authz.Errorf(authz.ErrUpstream, "The token for %s could not be refreshed: %s", h.Service, describe(cause))
	if dead {
		result = reconnect(h.Service)
	}
	superseded := false
	err := s.audit.Change(ctx, h.owner(), func(tx *store.Txn) (change audit.Change, _ error) {
		r, err := s.read(ctx, tx, h.key())
		if superseded = r == nil || !r.LockedUntil.Equal(lock); superseded {
			return change, err
		}
		r.LockedUntil, r.RefreshAt, r.Refreshable = time.Time{}, s.db.Now().Add(retryDelay), !dead
		if h.RefreshAt.IsZero() || h.RefreshAt.After(r.RefreshAt) {
			r.RefreshAt = h.RefreshAt
		}
		s.records.Put(tx, r)
		if dead {
			change = r.change("token_refresh_refused", "The provider refused the refresh token for")
			change.Failed = true
		}
		return change, nil
	})
	if superseded {
		result = errLocked
	}
	return cmp.Or(err, result)
}

// successor returns h with a refreshed token. A refresh can take scopes away, but never adds any.
func (h *held) successor(fresh *held) *held {
	next := *h
	next.AccessToken, next.RefreshToken = fresh.AccessToken, cmp.Or(fresh.RefreshToken, h.RefreshToken)
	next.ExpiresAt, next.RefreshAt, next.LockedUntil = fresh.ExpiresAt, fresh.RefreshAt, time.Time{}
	// A pasted token's scopes are the user's claim, which need not be in the provider's words.
	if h.OAuth && len(fresh.Scopes) > 0 {
		next.Scopes = slices.DeleteFunc(slices.Clone(h.Scopes), func(scope string) bool { return !slices.Contains(fresh.Scopes, scope) })
	}
	return &next
}

// keep stores next in place of old, unless the user has meanwhile disconnected or connected anew.
func (s *Service) keep(ctx context.Context, old, next *held) (*held, error) {
	if err := persist(ctx, func() error { return s.seal(ctx, next) }); err != nil {
		return nil, err
	}
	var found *record
	err := persist(ctx, func() error {
		return s.audit.Change(ctx, old.owner(), func(tx *store.Txn) (_ audit.Change, err error) {
			if found, err = s.read(ctx, tx, old.key()); found == nil || found.Version != old.Version {
				return audit.Change{}, err
			}
			s.records.Put(tx, &next.record)
			return next.change("token_refreshed", "Refreshed the token for"), nil
		})
	})
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		s.logRevocation(&next.record, s.revokeUpstream(ctx, next))
	case found.Version == old.Version, found.Version == next.Version: // or an attempt whose answer was lost
		s.discard(ctx, &old.record)
		return next, nil
	}
	s.discard(ctx, &next.record)
	return nil, errLocked
}

// persist repeats a write until ctx ends, since what it stores cannot be fetched again.
func persist(ctx context.Context, write func() error) error {
	for delay := pollInterval; ; delay = min(2*delay, time.Second) {
		err := write()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return err
		}
	}
}
