package connect

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// patience is how long a caller whose token still works waits for a fresher one.
const patience = 2 * time.Second

// A Credential is what a backend needs to call a service for a user.
type Credential struct {
	// AccessToken is empty for an attachment with no credential of the user's own.
	AccessToken, TokenType string
	// Scopes is shared, so callers do not modify it.
	Scopes    []string
	ExpiresAt time.Time
}

func (h *held) credential() Credential {
	return Credential{AccessToken: h.AccessToken, TokenType: h.TokenType, Scopes: h.Scopes, ExpiresAt: h.ExpiresAt}
}

// due reports whether the token has expired, or soon will and nobody is refreshing it.
func (r *record) due(now time.Time) bool {
	return r.expired(now) || !r.RefreshAt.IsZero() && !now.Before(r.RefreshAt) && !now.Before(r.LockedUntil)
}

// Credential returns the user's token for a service, normally from memory. It refreshes a token
// that is about to expire, or that is rejected: the one that the service has just refused, if any.
//
// The error is [ErrNotConnected], [ErrReconnect], or an [authz.ErrUpstream] if the token is dead
// and its provider is failing for now.
func (s *Service) Credential(ctx context.Context, org, user, service, rejected string) (Credential, error) {
	get := s.cache.Get
	if rejected != "" {
		get = s.load // another replica may have refreshed a moment ago
	}
	h, err := get(ctx, keyOf(org, user, service))
	if h == nil {
		return Credential{}, cmp.Or(err, notConnected(service))
	}
	if h, err = s.usable(ctx, h, rejected != "" && rejected == h.AccessToken); err != nil {
		return Credential{}, err
	}
	return h.credential(), nil
}

// usable returns h, or its successor if h is rejected or due.
func (s *Service) usable(ctx context.Context, h *held, rejected bool) (*held, error) {
	// A pasted expiry is only the user's claim. With nothing to renew, let the provider judge.
	if !rejected && (h.ExpiresAt.IsZero() || !h.OAuth && !s.canRefresh(h)) {
		return h, nil
	}
	now := s.db.Now()
	if rejected || h.expired(now) {
		return s.renew(ctx, h)
	}
	if !h.due(now) || !s.canRefresh(h) {
		return h, nil
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fresh, err := s.renew(waiting, h)
	if err == nil || errors.Is(err, ErrNotConnected) || h.expired(s.db.Now()) {
		return fresh, err
	}
	return h, nil
}

// Refresh refreshes a token that is due, or with force any token that can be refreshed, and
// reports whether it did. It is for the user and the operator. The operator's route returns the
// token, so their call is audited like [Service.Reveal].
func (s *Service) Refresh(ctx context.Context, by authz.Actor, user, service string, force bool) (_ Credential, refreshed bool, _ error) {
	old, err := s.open(ctx, by, user, service)
	if err != nil {
		return Credential{}, false, err
	}
	h, err := s.usable(ctx, old, force && s.canRefresh(old))
	if err == nil && by.Role == authz.Operator {
		err = s.recordReveal(ctx, by, h, "")
	}
	if err != nil {
		return Credential{}, false, err
	}
	return h.credential(), h.Version != old.Version, nil
}

// Reveal returns a token that is to leave the process, once that is on record. Agent names who
// asked for it, if anyone. It is for the user and the operator. A token that cannot be refreshed
// is returned even if it has expired.
func (s *Service) Reveal(ctx context.Context, by authz.Actor, user, service, agent string) (Credential, error) {
	h, err := s.open(ctx, by, user, service)
	if err != nil {
		return Credential{}, err
	}
	switch fresh, err := s.usable(ctx, h, false); {
	case err == nil:
		h = fresh
	case !errors.Is(err, ErrReconnect) && !errors.Is(err, authz.ErrUpstream):
		return Credential{}, err
	}
	if err := s.recordReveal(ctx, by, h, agent); err != nil {
		return Credential{}, err
	}
	return h.credential(), nil
}

// open keeps a token from an organization's admin, who may end a connection but not use it.
func (s *Service) open(ctx context.Context, by authz.Actor, user, service string) (*held, error) {
	if by.Role != authz.Operator && by.User != user {
		return nil, authz.Errorf(authz.ErrForbidden, "Only a token's owner and the operator may use it")
	}
	h, err := s.load(ctx, keyOf(by.Org, user, service))
	if h == nil {
		return nil, cmp.Or(err, notConnected(service))
	}
	return h, nil
}

// recordReveal files the event under the token's owner, so that they see it.
func (s *Service) recordReveal(ctx context.Context, by authz.Actor, h *held, agent string) error {
	change := h.change("token_revealed", "Gave the "+string(cmp.Or(by.Role, authz.Member))+" the token for")
	change.Agent = agent
	return s.audit.Change(ctx, h.owner(), func(*store.Txn) (audit.Change, error) { return change, nil })
}

func (r *record) owner() authz.Actor { return authz.Actor{Org: r.Org, User: r.User} }
