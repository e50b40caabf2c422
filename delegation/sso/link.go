package sso

import (
	"cmp"
	"context"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/store"
)

const permissionLifetime = 7 * 24 * time.Hour

// A LinkPermission lets the next person whom a provider signs in with a user's address have that
// user's account.
type LinkPermission struct {
	User      string    `json:"email"`
	Provider  string    `json:"idp"`
	ExpiresAt time.Time `json:"expires_at"`
}

var permissionSchema = store.Schema[LinkPermission]{
	Kind: "sso-link-permission", Quiet: true,
	ID:        func(p *LinkPermission) string { return p.User },
	ExpiresAt: func(p *LinkPermission) time.Time { return p.ExpiresAt },
}

// AllowLink is an admin's permission for an existing user to link to a provider, once, within
// seven days. Linking removes the account's password, and any identity that it had before.
func (s *Service) AllowLink(ctx context.Context, by authz.Actor, email, provider string) (*LinkPermission, error) {
	u, err := s.managed(ctx, by, email)
	if err != nil {
		return nil, err
	}
	if i := s.issuers[provider]; i == nil || i.Organization != u.Org {
		return nil, authz.Errorf(authz.ErrInvalid, "Your organization has no identity provider named %.64q", provider)
	}
	p := &LinkPermission{u.Email, provider, s.cfg.DB.Now().Add(permissionLifetime)}
	return p, s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		s.permissions.Overwrite(tx, p)
		return audit.Change{Type: "sso_link_allowed", Summary: u.Email, Details: p}, nil
	})
}

// WithdrawLink takes back a permission that has not been used.
func (s *Service) WithdrawLink(ctx context.Context, by authz.Actor, email string) error {
	u, err := s.managed(ctx, by, email)
	if err != nil {
		return err
	}
	return s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		p, err := optional(s.permissions.Read(ctx, tx, u.Email))
		if p == nil {
			return audit.Change{}, cmp.Or(err, authz.Errorf(authz.ErrNotFound, "This user has no unused permission to link"))
		}
		s.permissions.Delete(tx, p)
		return audit.Change{Type: "sso_link_withdrawn", Summary: u.Email, Details: p}, nil
	})
}

func (s *Service) managed(ctx context.Context, by authz.Actor, email string) (account.User, error) {
	if err := by.RequireAdmin(); err != nil {
		return account.User{}, err
	}
	return s.cfg.Accounts.User(ctx, by, email)
}
