// Package account keeps organizations and their users, and signs users in.
//
// A program that embeds Deeplinq and has its own users needs none of this.
package account

import (
	"cmp"
	"context"
	"errors"
	"net/mail"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/store"
)

const (
	cacheSize     = 10_000
	maxNameLength = 255
	maxOrgID      = 64
)

// Config configures a [Service]. DB, Audit and Keys are required.
type Config struct {
	DB    *store.DB
	Audit *audit.Log
	Keys  *delegation.Keys
	// NoPasswordLogin refuses sign-in with a password, and the tokens that came from one.
	NoPasswordLogin bool
}

// A Service manages organizations and users. It is also their [delegation.Directory].
type Service struct {
	cfg      Config
	orgs     *store.Table[Organization]
	users    *store.Table[userRecord]
	ended    *store.Table[endedSession]
	members  *store.Cache[*userRecord]
	sessions *store.Cache[session]
	hashing  chan struct{}
}

// New returns the service.
func New(cfg Config) *Service {
	s := &Service{
		cfg: cfg, hashing: make(chan struct{}, concurrentHashes),
		orgs: store.NewTable(cfg.DB, store.Schema[Organization]{Kind: "organization", ID: func(o *Organization) string { return o.ID }}),
		users: store.NewTable(cfg.DB, store.Schema[userRecord]{
			Kind:  "user",
			ID:    func(u *userRecord) string { return u.Email },
			Index: func(u *userRecord) []string { return []string{u.Org} },
		}),
	}
	s.ended = store.NewTable(cfg.DB, endedSchema)
	s.members = store.NewCache(cacheSize, s.findUser)
	s.sessions = store.NewCache(cacheSize, s.loadSession)
	return s
}

// An Organization is a tenant. Nothing in one is visible from another.
type Organization struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}

// NewOrganization describes an organization and its first admin.
type NewOrganization struct {
	ID    string      `json:"id"`
	Name  string      `json:"name,omitempty"`
	Admin Credentials `json:"admin"`
}

// Credentials are what a user signs in with.
type Credentials struct {
	Email    string `json:"email"`
	Password string `json:"password"`
}

// CreateOrganization makes an organization with its first admin. Only the operator may.
func (s *Service) CreateOrganization(ctx context.Context, by authz.Actor, n NewOrganization) (*Organization, error) {
	if by.Role != authz.Operator {
		return nil, authz.Errorf(authz.ErrForbidden, "Only the operator can create an organization")
	}
	if err := ValidateOrgID(n.ID); err != nil {
		return nil, err
	}
	if len(n.Name) > maxNameLength {
		return nil, authz.Errorf(authz.ErrInvalid, "name must be at most %d bytes", maxNameLength)
	}
	admin, err := s.newUser(ctx, n.ID, NewUser{Credentials: n.Admin, Role: authz.Admin})
	if err != nil {
		return nil, err
	}
	org := &Organization{ID: n.ID, Name: cmp.Or(n.Name, n.ID), CreatedAt: admin.CreatedAt}
	by.Org = org.ID
	err = s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		s.orgs.Put(tx, org)
		s.users.Put(tx, admin)
		return audit.Change{Type: "organization_created", Summary: "With the admin " + admin.Email}, nil
	})
	if err != nil {
		return nil, taken(err)
	}
	return org, nil
}

// ValidateOrgID returns an [authz.ErrInvalid] error unless id can name an organization.
func ValidateOrgID(id string) error {
	if id == "" || len(id) > maxOrgID || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
		return authz.Errorf(authz.ErrInvalid, "An organization's id is 1 to %d lower-case letters, digits, dots, hyphens and underscores", maxOrgID)
	}
	return nil
}

// Empty reports whether no organization has been made yet.
func (s *Service) Empty(ctx context.Context) (bool, error) {
	_, total, err := s.orgs.List(ctx, store.Query{Limit: 1})
	return total == 0, err
}

// Operator returns the operator as an actor in an organization, by default the default one.
func (s *Service) Operator(ctx context.Context, org string) (authz.Actor, error) {
	by := authz.Actor{Org: cmp.Or(org, authz.DefaultOrg), Role: authz.Operator}
	if by.Org == authz.DefaultOrg {
		return by, nil
	}
	_, err := s.orgs.Get(ctx, org)
	if errors.Is(err, store.ErrNotFound) {
		err = authz.Errorf(authz.ErrNotFound, "Organization not found")
	}
	return by, err
}

func taken(err error) error {
	if conflict, ok := errors.AsType[*store.ConflictError](err); ok {
		return authz.Errorf(authz.ErrConflict, "The %s %s already exists", conflict.Kind, conflict.ID)
	}
	return err
}

func parseEmail(text string) (string, error) {
	email := authz.UserID(text)
	if address, err := mail.ParseAddress(email); err != nil || address.Address != email || len(email) > maxNameLength {
		return "", authz.Errorf(authz.ErrInvalid, "email must be a plain address, such as sarah@example.com")
	}
	return email, nil
}
