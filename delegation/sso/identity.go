package sso

import (
	"cmp"
	"context"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

// An identity ties one account to one subject at one issuer.
type identity struct {
	User    string `json:"user"`
	Org     string `json:"org"`
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`
	// IDToken is sealed. It is the hint that the issuer's logout asks for.
	IDToken []byte  `json:"id_token"`
	Refresh renewal `json:"refresh,omitzero"`
}

// A renewal is the state of a refresh token. It is zero if there is none.
type renewal struct {
	// Version locates the token in the vault, and ClientID is the client that it was issued to.
	Version  string `json:"version"`
	ClientID string `json:"client_id"`
	// Offline is false for a token that ends with the user's session at the issuer.
	Offline bool      `json:"offline"`
	DueAt   time.Time `json:"due_at"`
	// Confirmed counts the refreshes that succeeded.
	Confirmed   int64     `json:"confirmed"`
	LockedUntil time.Time `json:"locked_until,omitzero"`
	// InDoubt is set while the issuer may have rotated the token in an answer that was lost.
	InDoubt bool `json:"in_doubt,omitzero"`
	// SparedUntil is the time before which a refusal suspends nobody, after such a doubt.
	SparedUntil time.Time `json:"spared_until,omitzero"`
}

const refreshable = "refreshable"

var identitySchema = store.Schema[identity]{
	Kind: "sso-identity", Quiet: true,
	ID:     func(id *identity) string { return id.User },
	Unique: func(id *identity) []string { return []string{store.Key(id.Issuer, id.Subject)} },
	Index: func(id *identity) []string {
		keys := []string{store.Key(id.Issuer, id.Subject)}
		if id.Refresh.Version != "" {
			keys = append(keys, refreshable)
		}
		return keys
	},
}

func (id *identity) vaultKey() vault.Key {
	return vault.Key{Org: id.Org, Kind: "sso-refresh-token", Name: hashOf(store.Key(id.Issuer, id.Subject))}
}

// issuerOf returns the provider that can spend the identity's refresh token, or nil. After a
// change of issuer or client there is none: the token must not go to a stranger, whose refusal
// would say nothing about the user either.
func (s *Service) issuerOf(id *identity) *issuer {
	if id == nil {
		return nil
	}
	for _, i := range s.issuers {
		if i.Issuer == id.Issuer && i.ClientID == id.Refresh.ClientID && i.Organization == id.Org {
			return i
		}
	}
	return nil
}

// discard deletes the refresh token of an identity that is no longer stored like this.
func (s *Service) discard(ctx context.Context, id *identity) {
	if id == nil || id.Refresh.Version == "" {
		return
	}
	if err := s.cfg.Vault.Delete(context.WithoutCancel(ctx), id.vaultKey(), id.Refresh.Version); err != nil {
		s.cfg.DB.Logger().Error("deleting an old refresh token failed", "user", id.User, "error", err)
	}
}

// signIn applies the operator's rules to an arrival, and stores its identity with its session.
func (s *Service) signIn(ctx context.Context, a *arrival, client string) (login Login, err error) {
	r, p := a.from, &a.profile
	if err := r.checkAddress(p); err != nil {
		return login, err
	}
	if r.excluded(p) {
		return login, authz.Errorf(authz.ErrForbidden, "You are not in the group that may sign in here")
	}
	fresh := identity{Org: r.Organization, Issuer: r.Issuer, Subject: p.subject}
	if a.token.RefreshToken != "" {
		fresh.Refresh = renewal{ClientID: r.ClientID, Offline: r.offline(a.token), DueAt: s.nextCheck(a.token)}
		if fresh.Refresh.Version, err = s.cfg.Vault.Put(ctx, fresh.vaultKey(), []byte(a.token.RefreshToken)); err != nil {
			return login, err
		}
	}
	var session account.Session
	var unused *identity
	var refusal error
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		session, login.Refreshable, unused, refusal = s.admit(ctx, tx, a, fresh, client)
		return refusal
	})
	if refusal != nil {
		s.discard(ctx, &fresh)
	}
	if err != nil {
		return login, err // a commit whose answer was lost may point to the token, so it stays
	}
	s.discard(ctx, unused)
	login.User, login.Name = session.User, p.name
	login.Token, err = s.cfg.Accounts.Token(ctx, session)
	return login, err
}

// admit stores next as the arrival's identity. It also returns the identity whose refresh token
// that leaves unused.
func (s *Service) admit(ctx context.Context, tx *store.Txn, a *arrival, next identity, client string) (session account.Session, canRefresh bool, unused *identity, err error) {
	entry, old, err := s.enter(ctx, tx, a)
	if err != nil {
		return session, false, nil, err
	}
	if next.User, unused = a.profile.email, old; entry == account.Return {
		next.User = old.User
		// Users can edit the authorization URL, so asking for less must not shake off the recheck.
		if kept := old.Refresh; !next.Refresh.Offline && (kept.Offline || next.Refresh.Version == "") && kept.ClientID == a.from.ClientID && kept.SparedUntil.IsZero() {
			unused, next.Refresh = new(next), kept
		}
	}
	if a.from.RequireRecheck && !next.Refresh.Offline {
		return session, false, nil, authz.Errorf(authz.ErrForbidden, "The identity provider gave no offline access, which require_recheck needs")
	}
	session, err = s.cfg.Accounts.Admit(ctx, tx, account.Assertion{
		Entry: entry, Org: next.Org, Email: next.User, IDP: a.from.name, Role: a.from.role(&a.profile), Client: client,
	})
	if err != nil {
		return session, false, nil, err
	}
	next.IDToken = s.box.Seal([]byte(idToken(a.token)), next.User)
	if s.identities.Put(tx, &next); entry != account.Return {
		err = s.cfg.Audit.Describe(tx, session.Actor(), audit.Change{Type: "sso_identity_added", Summary: next.User, Details: a.details()})
	}
	return session, next.Refresh.Version != "", unused, err
}

// enter decides how an arrival comes to an account, and returns the identity that the account has.
func (s *Service) enter(ctx context.Context, tx *store.Txn, a *arrival) (entry account.Entry, old *identity, err error) {
	r, p := a.from, &a.profile
	known, _, err := s.identities.List(ctx, store.Query{Index: store.Key(r.Issuer, p.subject)})
	if err != nil {
		return entry, nil, err
	}
	user := p.email
	if len(known) > 0 {
		user = known[0].User
	}
	if old, err = optional(s.identities.Read(ctx, tx, user)); err != nil {
		return entry, nil, err
	}
	if old != nil && old.Issuer == r.Issuer && old.Subject == p.subject {
		return account.Return, old, nil
	}
	allowed, err := optional(s.permissions.Read(ctx, tx, p.email))
	if allowed != nil && allowed.Provider == r.name && s.cfg.DB.Now().Before(allowed.ExpiresAt) && user == p.email {
		s.permissions.Delete(tx, allowed)
		return account.Link, old, nil
	}
	if err != nil || !r.mayJoin(p) {
		return entry, nil, cmp.Or(err, authz.Errorf(authz.ErrForbidden,
			"%.255s may not join through %s. The operator's join setting must admit you, or an admin must allow an account to be linked", p.email, r.name))
	}
	return account.Join, nil, nil
}
