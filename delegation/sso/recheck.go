package sso

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/sync/errgroup"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/store"
)

const (
	// lockTime covers an exchange and the storing of its outcome. It is also how long a process
	// that died while refreshing holds up the others.
	lockTime = 2 * exchangeTimeout
	// doubtPeriod is how long a user has to sign in again after a refusal that may be our own doing.
	doubtPeriod      = 24 * time.Hour
	concurrentChecks = 4
)

func (s *Service) recheckUntil(ctx context.Context) {
	ticker := time.NewTicker(min(s.interval, time.Minute))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := s.Recheck(ctx); err != nil && ctx.Err() == nil {
			s.cfg.DB.Logger().Warn("not every user could be rechecked with their identity provider", "error", err)
		}
	}
}

// Recheck asks the providers about each user who is due by the configured clock, and returns the
// first failure. The service calls it by itself, at least once a minute. A provider's refusal
// suspends the user; an outage changes nothing.
func (s *Service) Recheck(ctx context.Context) error {
	// The list is taken whole, since a check can remove its identity from the index.
	all, _, err := s.identities.List(ctx, store.Query{Index: refreshable})
	var checks errgroup.Group
	checks.SetLimit(concurrentChecks)
	down := map[*issuer]bool{}
	for _, id := range all {
		i := s.issuerOf(id)
		if ctx.Err() != nil || i == nil || down[i] || s.cfg.DB.Now().Before(id.Refresh.DueAt) {
			continue
		}
		if _, failure := i.reach(ctx); failure != nil {
			down[i], err = true, cmp.Or(err, failure)
			continue
		}
		checks.Go(func() error {
			_, err := s.check(ctx, id)
			return err
		})
	}
	return cmp.Or(checks.Wait(), err, ctx.Err())
}

// nextCheck comes early enough to keep alive a refresh token that lapses when it is left idle.
func (s *Service) nextCheck(t *oauth2.Token) time.Time {
	wait := s.interval
	if seconds, _ := t.Extra("refresh_expires_in").(float64); seconds > 0 && seconds/2 < wait.Seconds() {
		wait = time.Duration(seconds / 2 * float64(time.Second))
	}
	return s.cfg.DB.Now().Add(wait)
}

// check spends the refresh token and stores the outcome. done is false if the token is no longer
// as id has it, or another process holds it.
func (s *Service) check(ctx context.Context, id *identity) (done bool, err error) {
	r, err := s.issuerOf(id).reach(ctx)
	if err != nil {
		return false, err
	}
	s.spending.RLock()
	defer s.spending.RUnlock()
	if s.closed {
		return false, authz.Errorf(authz.ErrUnavailable, "The server is shutting down")
	}
	// An issuer that rotates tokens hands out each only once, so a caller who leaves stops nothing.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockTime)
	defer cancel()

	now := s.cfg.DB.Now()
	if now.Before(id.Refresh.LockedUntil) {
		return false, nil
	}
	locked := id.Refresh
	locked.LockedUntil, locked.InDoubt = now.Add(lockTime), true // the doubt stays if this process dies
	if won, err := s.swap(ctx, id, id.Refresh, locked, account.Verdict{}); !won || err != nil {
		return false, err
	}
	next, verdict, failure := s.ask(ctx, r, id)
	stored, err := s.swap(ctx, id, locked, next, verdict)
	if err != nil {
		return false, err
	}
	if next.Version != id.Refresh.Version {
		unused := *id
		if !stored {
			unused.Refresh = next
		}
		s.discard(ctx, &unused)
	}
	return stored, failure
}

// swap replaces the state of a refresh token and applies the verdict, if the state is still from.
func (s *Service) swap(ctx context.Context, id *identity, from, to renewal, v account.Verdict) (swapped bool, err error) {
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		current, err := optional(s.identities.Read(ctx, tx, id.User))
		if swapped = current != nil && current.Issuer == id.Issuer && current.Subject == id.Subject && current.Refresh.equal(from); !swapped {
			return err
		}
		current.Refresh = to
		s.identities.Put(tx, current)
		return s.cfg.Accounts.Apply(ctx, tx, id.User, v)
	})
	return swapped, err
}

func (n renewal) equal(o renewal) bool {
	return n.Version == o.Version && n.Confirmed == o.Confirmed && n.DueAt.Equal(o.DueAt) && n.LockedUntil.Equal(o.LockedUntil) &&
		n.InDoubt == o.InDoubt && n.SparedUntil.Equal(o.SparedUntil)
}

// ask returns the token's next state and what follows for the user. Both hold even with an error.
func (s *Service) ask(ctx context.Context, r *remote, id *identity) (next renewal, v account.Verdict, err error) {
	next, now := id.Refresh, s.cfg.DB.Now()
	next.LockedUntil, next.DueAt = time.Time{}, now.Add(min(s.interval, time.Minute))
	old, err := s.cfg.Vault.Get(ctx, id.vaultKey(), next.Version)
	if err != nil {
		return next, v, err
	}
	asking, cancel := context.WithTimeout(oidc.ClientContext(ctx, r.client), exchangeTimeout)
	defer cancel()
	t, err := r.oauth("").TokenSource(asking, &oauth2.Token{RefreshToken: string(old)}).Token()
	switch {
	case refused(err) && next.InDoubt:
		next.InDoubt, next.SparedUntil, next.DueAt = false, now.Add(doubtPeriod), now.Add(doubtPeriod)
		return next, account.Verdict{SignOut: true, Reason: "whose refresh token was lost or refused after an outage of " + r.name}, nil
	case refused(err) && now.Before(next.SparedUntil):
		return id.Refresh, v, errNotRefreshable
	case refused(err):
		return renewal{}, account.Verdict{Suspend: true, Reason: "whom " + r.name + " refused"}, nil
	case err != nil:
		// Once refused, a token is past doubt: a flaky issuer must not spare a leaver for ever.
		next.InDoubt = next.SparedUntil.IsZero() && (next.InDoubt || mayBeSpent(err))
		return next, v, r.failure("did not refresh the session", err)
	}
	if t.RefreshToken != string(old) {
		version, err := s.cfg.Vault.Put(ctx, id.vaultKey(), []byte(t.RefreshToken))
		if err != nil {
			next.InDoubt = true
			return next, v, err
		}
		next.Version = version
	}
	next.InDoubt, next.SparedUntil = false, time.Time{}
	if v, err = r.judge(asking, id, t); err != nil {
		return next, v, r.failure("did not give the user's claims", err)
	}
	next.Confirmed, next.DueAt = next.Confirmed+1, s.nextCheck(t)
	return next, v, nil
}

// mayBeSpent reports whether the issuer may have acted on a request that failed.
func mayBeSpent(err error) bool {
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return answer.Response.StatusCode == http.StatusBadGateway || answer.Response.StatusCode == http.StatusGatewayTimeout
	}
	op, ok := errors.AsType[*net.OpError](err)
	return !ok || op.Op != "dial"
}

// judge applies the rules on groups to the claims that came with a refresh.
func (r *remote) judge(ctx context.Context, id *identity, t *oauth2.Token) (v account.Verdict, err error) {
	p := profile{subject: id.Subject}
	if idToken(t) != "" {
		if p, _, err = r.readIDToken(ctx, t); err != nil {
			return v, err
		} else if p.subject != id.Subject {
			return v, errors.New("the ID token is for another subject")
		}
	}
	// Issuers leave out an empty list of groups, but without an ID token its absence proves nothing.
	if err := r.complete(ctx, &p, t, false); err != nil || p.groups == nil && idToken(t) == "" {
		return v, err
	}
	return account.Verdict{Role: r.role(&p), Suspend: r.excluded(&p), Reason: "by their groups at " + r.name}, nil
}
