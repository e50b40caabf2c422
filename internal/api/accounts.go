package api

import (
	"context"
	"net/http"
	"time"

	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
)

type userView struct {
	ID string `json:"id"`
	account.User
}

func viewUser(u account.User) userView { return userView{u.Email, u} }

type login struct {
	Token     string   `json:"token"`
	User      userView `json:"user"`
	ExpiresIn int64    `json:"expires_in"`
}

type userList struct {
	Users []userView `json:"users"`
	Total int        `json:"total"`
}

type passwordChange struct {
	Current string `json:"current_password"`
	New     string `json:"new_password"`
}

type keyRotation struct {
	GraceSeconds int64 `json:"grace_seconds,omitzero" minimum:"0" maximum:"2592000" doc:"How long earlier tokens stay valid"`
}

type rotatedKey struct {
	ID string `json:"kid"`
}

func (p Page) page() delegation.Page { return delegation.Page{Offset: p.Skip, Limit: p.Limit} }

func (s *server) accountRoutes() {
	route(s, op{"POST /api/v1/auth/login", public, 0, "Sign in with a password"},
		func(ctx context.Context, c *caller, in *body[account.Credentials]) (login, error) {
			token, user, err := s.Accounts.Login(ctx, in.Body, c.address())
			return login{token, viewUser(user), int64(account.SessionLifetime.Seconds())}, err
		})
	route(s, op{"POST /api/v1/organizations/", apiToken, http.StatusCreated, "Create an organization and its first admin"},
		func(ctx context.Context, c *caller, in *body[account.NewOrganization]) (*account.Organization, error) {
			return s.Accounts.CreateOrganization(ctx, c.Actor, in.Body)
		})
	route(s, op{"POST /api/v1/users/", people, http.StatusCreated, "Create a user (admin)"},
		func(ctx context.Context, c *caller, in *body[account.NewUser]) (userView, error) {
			u, err := s.Accounts.CreateUser(ctx, c.Actor, in.Body)
			return viewUser(u), err
		})
	route(s, op{"GET /api/v1/users/", people, 0, "List users (admin)"},
		func(ctx context.Context, c *caller, in *Page) (userList, error) {
			users, total, err := s.Accounts.Users(ctx, c.Actor, in.page())
			return userList{mapAll(users, viewUser), total}, err
		})
	route(s, op{"GET /api/v1/users/me", userToken, 0, "Get the signed-in user"},
		func(ctx context.Context, c *caller, _ *none) (userView, error) {
			u, err := s.Accounts.User(ctx, c.Actor, c.User)
			return viewUser(u), err
		})
	route(s, op{"PATCH /api/v1/users/{email}", people, 0, "Change another user's role, status or password (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			Email string `path:"email"`
			Body  account.UserPatch
		}) (userView, error) {
			u, err := s.Accounts.UpdateUser(ctx, c.Actor, in.Email, in.Body)
			return viewUser(u), err
		})
	route(s, op{"POST /api/v1/users/me/password", userToken, http.StatusNoContent, "Change your password, which ends your tokens"},
		func(ctx context.Context, c *caller, in *body[passwordChange]) (none, error) {
			return none{}, s.Accounts.ChangePassword(ctx, c.Actor, in.Body.Current, in.Body.New, c.address())
		})
	route(s, op{"POST /api/v1/signing-keys/rotate", apiToken, 0, "Replace the key that signs tokens"},
		func(ctx context.Context, c *caller, in *body[*keyRotation]) (rotatedKey, error) {
			id, err := s.Keys.Rotate(ctx, c.Actor, time.Duration(orZero(in.Body).GraceSeconds)*time.Second)
			return rotatedKey{id}, err
		})
}
