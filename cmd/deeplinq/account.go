package main

import (
	"errors"
	"net/http"
	"os"

	"github.com/deeplinq/deeplinq/client"
)

const defaultAdmin = "admin@deeplinq.local"

type account struct {
	Email string `json:"email"`
	Role  string `json:"role"`
	Org   string `json:"organization_id"`
}

type loginCommand struct {
	Email string `arg:"" default:"${admin}" help:"Your address. The default is ${admin}, a new server's admin."`
	Token bool   `help:"Read a token from single sign-on in place of a password."`
}

func (loginCommand) Help() string {
	return "The password comes from DEEPLINQ_PASSWORD, standard input or a prompt. With --token, the variable is DEEPLINQ_SECRET."
}

func (c loginCommand) token(a *app) (string, error) {
	if c.Token {
		return a.secret(secretVariable, "Token")
	}
	password, err := a.secret("DEEPLINQ_PASSWORD", "Password for "+c.Email+" at "+a.URL)
	if err != nil {
		return "", err
	}
	return client.Login(a.ctx, a.userConfig(""), c.Email, password)
}

func (c loginCommand) Run(a *app) error {
	token, err := c.token(a)
	if err != nil {
		return err
	}
	user, err := client.NewUser(a.userConfig(token))
	if err != nil {
		return err
	}
	var me account
	if err := user.Do(a.ctx, http.MethodGet, "/api/v1/users/me", nil, &me); err != nil {
		return err
	}
	if err := errors.Join(save(a.tokenFile(), token), save(a.lastServerFile(), a.URL)); err != nil {
		return err
	}
	return a.done(me, "Signed in to %s as %s (%s).", a.URL, me.Email, me.Role)
}

type logoutCommand struct{}

// Run keeps the token if the server could not end it, so that it can be tried again.
func (logoutCommand) Run(a *app) error {
	if err := a.send(http.MethodPost, "/api/v1/auth/sso/logout", nil, nil); err != nil && exitCode(err) != exitSignedOut {
		return err
	}
	if err := os.RemoveAll(a.tokenFile()); err != nil {
		return err
	}
	return a.done(struct{}{}, "Signed out of %s. Your agents keep their keys and grants.", a.URL)
}

type whoamiCommand struct{}

func (whoamiCommand) Run(a *app) error {
	me, err := request[account](a, http.MethodGet, "/api/v1/users/me", nil)
	if err != nil {
		return err
	}
	return a.fields(me.raw, "User", me.view.Email, "Role", me.view.Role, "Organization", me.view.Org, "Server", a.URL, "Files", a.serverDir())
}
