package account

import (
	"cmp"
	"context"
	"errors"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// Suspended is the status of a user whom their identity provider has refused. It stops them and
// their agents as Disabled does, but their next sign-in through the provider lifts it.
const Suspended Status = "suspended"

// An Entry is how a user whom an identity provider vouches for comes to an account.
type Entry int

// The entries.
const (
	// Return is to the account that is already theirs.
	Return Entry = iota
	// Join makes an account, and fails if the address has one.
	Join
	// Link claims an existing account, which loses its password and its sessions.
	Link
)

// An Assertion is what an identity provider says of a user. Package sso verifies it first.
type Assertion struct {
	Entry           Entry
	Org, Email, IDP string
	// Role, if not empty, replaces the user's.
	Role authz.Role
	// Client is the caller's network address.
	Client string
}

// Admit begins a session on an identity provider's word, as part of tx.
func (s *Service) Admit(ctx context.Context, tx *store.Txn, a Assertion) (Session, error) {
	email, err := parseEmail(a.Email)
	if err != nil {
		return Session{}, authz.Errorf(authz.ErrForbidden, "The identity provider gave an email address that is not a plain one")
	}
	u, err := s.users.Read(ctx, tx, email)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Session{}, err
	}
	var before User
	switch {
	case a.Entry == Join && u != nil:
		return Session{}, authz.Errorf(authz.ErrConflict, "An account with the address %s already exists. An admin must allow it to be linked to this sign-in", email)
	case a.Entry == Join:
		if _, err := s.Operator(ctx, a.Org); errors.Is(err, authz.ErrNotFound) {
			return Session{}, authz.Errorf(authz.ErrForbidden, "The organization %s has not been created yet", a.Org)
		} else if err != nil {
			return Session{}, err
		}
		// A hash without a key costs as much to check as any other, and nothing matches it.
		u = &userRecord{User: User{Email: email, Org: a.Org, Role: authz.Member, CreatedAt: s.cfg.DB.Now()}, Password: newHash()}
	case u == nil || u.Org != a.Org:
		return Session{}, authz.Errorf(authz.ErrForbidden, "Your account is not in the organization that this identity provider serves")
	case u.Status == Disabled:
		return Session{}, authz.Errorf(authz.ErrForbidden, "An admin has disabled your account")
	default:
		before = u.User
	}
	if a.Entry == Link {
		u.Password, u.Sessions = newHash(), u.Sessions+1
	}
	u.Role, u.Status = cmp.Or(a.Role, u.Role), Active
	if u.User != before || a.Entry == Link {
		kind := map[Entry]string{Return: "user_updated", Join: "user_created", Link: "user_linked"}[a.Entry]
		if err := s.putFederated(tx, u, kind, "through "+a.IDP); err != nil {
			return Session{}, err
		}
	}
	return s.begin(tx, u, a.IDP, a.Client)
}

// A Verdict is what an identity provider has since said of a user. The zero value changes nothing.
type Verdict struct {
	// Role, if not empty, replaces the user's.
	Role authz.Role
	// SignOut ends the user's own tokens. Suspend also ends their agents', and stops their grants.
	SignOut, Suspend bool
	// Reason goes in the audit trail.
	Reason string
}

// Apply carries out a verdict as part of tx. It never turns a disabled user into a suspended one.
func (s *Service) Apply(ctx context.Context, tx *store.Txn, email string, v Verdict) error {
	u, err := s.users.Read(ctx, tx, email)
	if err != nil {
		return err
	}
	kind := "user_updated"
	switch {
	case v.Suspend && u.Status == Active:
		kind, u.Status, u.Generation, u.Sessions = "user_suspended", Suspended, u.Generation+1, u.Sessions+1
	case v.SignOut:
		kind, u.Sessions = "user_signed_out", u.Sessions+1
	case v.Role != "" && v.Role != u.Role:
		u.Role = v.Role
	default:
		return nil
	}
	return s.putFederated(tx, u, kind, v.Reason)
}

func (s *Service) putFederated(tx *store.Txn, u *userRecord, kind, reason string) error {
	s.users.Put(tx, u)
	return s.cfg.Audit.Describe(tx, u.actor(), audit.Change{Type: kind, Summary: u.Email + ", " + reason, Details: u.User})
}
