package console

import (
	"net/url"
	"strings"
	"unicode"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/httpx"
)

func (c *console) adminRoutes() {
	c.page("GET /users", usersPage)
	c.form("POST /users", createUser, usersPage)
	c.page("GET /users/{email}", userPage)
	c.form("POST /users/{email}", updateUser, userPage)
	c.form("POST /users/{email}/link", allowLink, userPage)
	c.form("POST /users/{email}/password", changePassword, userPage)
	c.page("GET /policies", policiesPage)
	c.form("POST /policies", createPolicy, policiesPage)
	c.form("POST /policies/{id}/delete", deletePolicy, policiesPage)
}

func userPath(email string) string { return "/users/" + url.PathEscape(email) }

func usersPage(v *visit) error {
	users, total, err := v.Accounts.Users(v.ctx, v.Actor, v.page())
	if err != nil {
		return err
	}
	return v.render("users", "Users", list[account.User]{users, total})
}

func createUser(v *visit) error {
	credentials := account.Credentials{Email: v.Field("email"), Password: v.r.PostForm.Get("password")}
	u, err := v.Accounts.CreateUser(v.ctx, v.Actor, account.NewUser{Credentials: credentials, Role: authz.Role(v.Field("role"))})
	if err != nil {
		return err
	}
	return v.done("/users", "Added "+u.Email+".")
}

func userPage(v *visit) error {
	u, err := v.Accounts.User(v.ctx, v.Actor, v.r.PathValue("email"))
	if err != nil {
		return err
	}
	return v.render("user", "User", u)
}

func updateUser(v *visit) error {
	patch := account.UserPatch{Role: authz.Role(v.Field("role")), Status: account.Status(v.Field("status")), Password: v.r.PostForm.Get("password")}
	u, err := v.Accounts.UpdateUser(v.ctx, v.Actor, v.r.PathValue("email"), patch)
	if err != nil {
		return err
	}
	return v.done(userPath(u.Email), "Saved.")
}

func allowLink(v *visit) error {
	p, err := v.SSO.AllowLink(v.ctx, v.Actor, v.r.PathValue("email"), v.Field("provider"))
	if err != nil {
		return err
	}
	return v.done(userPath(p.User), "Their next sign-in through "+p.Provider+" links the account.")
}

func changePassword(v *visit) error {
	if err := v.Accounts.ChangePassword(v.ctx, v.Actor, v.r.PostForm.Get("current"), v.r.PostForm.Get("password"), httpx.Address(v.r)); err != nil {
		return err
	}
	return v.done("/sign-in", "Password changed. Sign in with the new one.")
}

func policiesPage(v *visit) error {
	policies, total, err := v.Grants.Policies(v.ctx, v.Actor, v.page())
	if err != nil {
		return err
	}
	agents, _, err := v.Grants.Agents(v.ctx, v.Actor, delegation.Page{Limit: treePageSize})
	if err != nil {
		return err
	}
	return v.render("policies", "Policies", struct {
		list[*delegation.Policy]
		Agents []*delegation.Agent
	}{list[*delegation.Policy]{policies, total}, agents})
}

// items returns a field that holds a list, or nil if it is empty.
func (v *visit) items(name string) []string {
	if v.Field(name) == "" {
		return nil
	}
	return strings.FieldsFunc(v.Field(name), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func createPolicy(v *visit) error {
	if _, err := v.Grants.CreatePolicy(v.ctx, v.Actor, delegation.PolicyFields{
		Name: v.Field("name"), Agent: v.Field("agent"), Effect: authz.Effect(v.Field("effect")),
		Resources: v.items("resources"), Actions: v.items("actions"), Secrets: v.items("secrets"),
	}); err != nil {
		return err
	}
	return v.done("/policies", "Policy added. It applies from the next call.")
}

func deletePolicy(v *visit) error {
	if _, err := v.Grants.DeletePolicy(v.ctx, v.Actor, v.r.PathValue("id")); err != nil {
		return err
	}
	return v.done("/policies", "Policy deleted.")
}
