package sso

import (
	"cmp"
	"context"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
)

const pollInterval = 50 * time.Millisecond

var errNotRefreshable = authz.Errorf(authz.ErrMalformed, "This session has no refresh token from an identity provider; sign in again when it expires")

// Refresh asks the provider about the user, and returns a new token for the same session. The
// given token may have expired within [account.Grace].
func (s *Service) Refresh(ctx context.Context, token string) (renewed, provider string, err error) {
	session, err := s.cfg.Accounts.Session(ctx, token)
	if err != nil {
		return "", "", err
	}
	if s.issuers[session.IDP] == nil {
		return "", "", errNotRefreshable
	}
	unconfirmed := s.confirm(ctx, session.User.Email)
	// A refusal has ended the session, and a logout meanwhile may have.
	if session, err = s.cfg.Accounts.Session(ctx, token); err != nil || unconfirmed != nil {
		return "", "", cmp.Or(err, unconfirmed)
	}
	if renewed, err = s.cfg.Accounts.Token(ctx, session); err != nil {
		return "", "", err
	}
	err = s.cfg.Audit.Change(ctx, session.Actor(), func(*store.Txn) (audit.Change, error) {
		return session.Change("user_session_refreshed", "refreshed"), nil
	})
	if err != nil {
		return "", "", err
	}
	return renewed, session.IDP, nil
}

// confirm checks a user with their provider, or waits for the process that is doing so.
func (s *Service) confirm(ctx context.Context, user string) error {
	first, err := optional(s.identities.Get(ctx, user))
	deadline := time.After(lockTime + exchangeTimeout)
	for id := first; ; id, err = optional(s.identities.Get(ctx, user)) {
		switch {
		case s.issuerOf(id) == nil:
			return cmp.Or(err, errNotRefreshable)
		case id.Refresh.Confirmed > first.Refresh.Confirmed:
			return nil
		}
		if done, err := s.check(ctx, id); done || err != nil {
			return err
		}
		select {
		case <-time.After(pollInterval):
		case <-deadline:
			return authz.Errorf(authz.ErrUpstream, "Another refresh for this user is taking too long; try again")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Logout ends the session of any user's token, which may have expired within [account.Grace]. It
// returns the provider's logout page, if there is one. after is where that page should lead.
//
// A refresh token that ends with the provider's session is revoked. An offline one is kept: the
// user's agents go on acting, so the rechecks must go on too.
func (s *Service) Logout(ctx context.Context, token, after string) (logoutURL string, err error) {
	session, err := s.cfg.Accounts.Session(ctx, token)
	if err != nil {
		return "", err
	}
	if after, err = s.checkRedirect("post_logout_redirect_uri", after); err != nil {
		return "", err
	}
	i := s.issuers[session.IDP]
	if err := s.cfg.Accounts.Logout(ctx, session); err != nil || i == nil {
		return "", err
	}
	return s.leaveIssuer(context.WithoutCancel(ctx), i, session, after)
}

func (s *Service) leaveIssuer(ctx context.Context, i *issuer, session account.Session, after string) (string, error) {
	var id *identity
	var bound bool
	err := s.cfg.Audit.Update(ctx, func(tx *store.Txn) (err error) {
		id, err = optional(s.identities.Read(ctx, tx, session.User.Email))
		if bound = s.issuerOf(id) == i && !id.Refresh.Offline; bound {
			next := *id
			next.Refresh = renewal{}
			s.identities.Put(tx, &next)
		}
		return err
	})
	if err != nil || id == nil || id.Issuer != i.Issuer {
		return "", err
	}
	if bound {
		defer s.discard(ctx, id)
	}
	r, err := i.reach(ctx)
	if err != nil {
		return "", nil // the session has ended here, and reach has logged the cause
	}
	if bound {
		token, err := s.cfg.Vault.Get(ctx, id.vaultKey(), id.Refresh.Version)
		if err == nil {
			err = r.revoke(ctx, string(token))
		}
		if err != nil {
			s.cfg.DB.Logger().Warn("an identity provider did not revoke a refresh token", "idp", i.name, "error", err)
		}
	}
	hint, err := s.box.Open(id.IDToken, id.User)
	return redirect.With(r.metadata.EndSession, map[string]string{"client_id": i.ClientID, "id_token_hint": string(hint), "post_logout_redirect_uri": after}), err
}
