package account

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/store"
)

// A Status says whether a user can sign in and be acted for.
type Status string

// The statuses.
const (
	Active   Status = "active"
	Disabled Status = "disabled"
)

// A User is a person in one organization. The address is unique across the deployment.
type User struct {
	Email     string     `json:"email"`
	Org       string     `json:"organization_id"`
	Role      authz.Role `json:"role" enum:"admin,member"`
	Status    Status     `json:"status" enum:"active,disabled,suspended"`
	CreatedAt time.Time  `json:"created_at"`
}

type userRecord struct {
	User
	Password passwordHash `json:"password"`
	// Generation grows to end the tokens of the user's agents, and Sessions to end their own.
	Generation int64 `json:"generation"`
	Sessions   int64 `json:"sessions"`
}

func (u *User) actor() authz.Actor { return authz.Actor{Org: u.Org, User: u.Email, Role: u.Role} }

// NewUser describes a user to create.
type NewUser struct {
	Credentials
	// Role is member by default.
	Role authz.Role `json:"role,omitempty" enum:"admin,member"`
}

// CreateUser adds a user to the admin's organization.
func (s *Service) CreateUser(ctx context.Context, by authz.Actor, n NewUser) (User, error) {
	if err := by.RequireAdmin(); err != nil {
		return User{}, err
	}
	u, err := s.newUser(ctx, by.Org, n)
	if err != nil {
		return User{}, err
	}
	return u.User, taken(s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		s.users.Put(tx, u)
		return audit.Change{Type: "user_created", Summary: u.Email, Details: u.User}, nil
	}))
}

func (s *Service) newUser(ctx context.Context, org string, n NewUser) (*userRecord, error) {
	email, err := parseEmail(n.Email)
	u := &userRecord{User: User{Email: email, Org: org, Role: cmp.Or(n.Role, authz.Member), Status: Active, CreatedAt: s.cfg.DB.Now()}}
	if err := cmp.Or(err, u.validate()); err != nil {
		return nil, err
	}
	u.Password, err = s.hash(ctx, n.Password)
	return u, err
}

func (u *User) validate() error {
	if u.Role != authz.Admin && u.Role != authz.Member || u.Status != Active && u.Status != Disabled && u.Status != Suspended {
		return authz.Errorf(authz.ErrInvalid, "role must be admin or member, and status active or disabled")
	}
	return nil
}

// Users lists the admin's organization, oldest first.
func (s *Service) Users(ctx context.Context, by authz.Actor, page delegation.Page) (users []User, total int, err error) {
	q, err := page.Query(by.Org, false)
	if err := cmp.Or(by.RequireAdmin(), err); err != nil {
		return nil, 0, err
	}
	records, total, err := s.users.List(ctx, q)
	for _, u := range records {
		users = append(users, u.User)
	}
	return users, total, err
}

var errNoUser = authz.Errorf(authz.ErrNotFound, "User not found")

// User returns a user to themselves or to their admin.
func (s *Service) User(ctx context.Context, by authz.Actor, email string) (User, error) {
	u, err := s.findUser(ctx, authz.UserID(email))
	if u == nil || !by.Manages(u.Org, u.Email) {
		return User{}, cmp.Or(err, errNoUser)
	}
	return u.User, nil
}

// findUser returns nil if there is no such user.
func (s *Service) findUser(ctx context.Context, email string) (*userRecord, error) {
	u, err := s.users.Get(ctx, email)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return u, err
}

// Member implements [delegation.Directory].
func (s *Service) Member(ctx context.Context, org, user string) (delegation.Member, error) {
	u, err := s.members.Get(ctx, user)
	if u == nil || u.Org != org {
		return delegation.Member{}, err
	}
	return delegation.Member{Disabled: u.Status != Active, Admin: u.Role == authz.Admin, Generation: u.Generation}, nil
}

// A UserPatch changes the fields that are not empty.
type UserPatch struct {
	Role authz.Role `json:"role,omitempty" enum:"admin,member"`
	// Status disabled ends, for good, the user's tokens and those of their agents.
	Status Status `json:"status,omitempty" enum:"active,disabled"`
	// Password ends the user's own tokens.
	Password string `json:"password,omitempty"`
}

// UpdateUser is an admin's change to another user. Admins cannot change themselves this way, so
// they cannot lock their organization out, and a stolen token cannot set its own password.
func (s *Service) UpdateUser(ctx context.Context, by authz.Actor, email string, patch UserPatch) (User, error) {
	if err := by.RequireAdmin(); err != nil {
		return User{}, err
	}
	if email = authz.UserID(email); email == by.User {
		return User{}, authz.Errorf(authz.ErrForbidden, "Another admin must change your role or status; change your own password at /api/v1/users/me/password")
	}
	return s.update(ctx, by, email, patch)
}

// ResetPassword is the operator's way back into any account. It also enables the account.
func (s *Service) ResetPassword(ctx context.Context, c Credentials) error {
	u, err := s.findUser(ctx, authz.UserID(c.Email))
	if u == nil {
		return cmp.Or(err, errNoUser)
	}
	if err := checkPassword(c.Password); err != nil {
		return err
	}
	_, err = s.update(ctx, authz.Actor{Org: u.Org, Role: authz.Operator}, u.Email, UserPatch{Password: c.Password, Status: Active})
	return err
}

func (s *Service) update(ctx context.Context, by authz.Actor, email string, patch UserPatch) (updated User, err error) {
	var hash passwordHash
	if patch.Password != "" {
		if hash, err = s.hash(ctx, patch.Password); err != nil {
			return User{}, err
		}
	}
	err = s.cfg.Audit.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		u, err := s.users.Read(ctx, tx, email)
		if errors.Is(err, store.ErrNotFound) || err == nil && u.Org != by.Org {
			return audit.Change{}, errNoUser
		} else if err != nil {
			return audit.Change{}, err
		}
		u.Role = cmp.Or(patch.Role, u.Role)
		if patch.Status != "" && patch.Status != u.Status {
			u.Status, u.Generation, u.Sessions = patch.Status, u.Generation+1, u.Sessions+1
		}
		if patch.Password != "" {
			u.Password, u.Sessions = hash, u.Sessions+1
		}
		s.users.Put(tx, u)
		updated = u.User
		return audit.Change{Type: "user_updated", Summary: u.Email, Details: struct {
			User
			PasswordChanged bool `json:"password_changed"`
		}{u.User, patch.Password != ""}}, u.validate()
	})
	return updated, err
}
