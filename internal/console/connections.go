package console

import (
	"net/url"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw/control"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// serverPrefix, followed by an MCP server's id, is the service of a connection to it.
const serverPrefix = "mcp:"

// ReconnectPath returns the page at which a user renews a connection.
func ReconnectPath(service string) string { return Path + connectionPath(service) }

func connectionPath(service string) string { return "/connections/" + url.PathEscape(service) }

// An offering is something to connect, with the user's connection if they have one.
type offering struct {
	control.Listing
	Mine *control.Available
}

func (c *console) connectionRoutes() {
	c.page("GET /connections", connectionsPage)
	c.page("GET /connections/{service}", connectionPage)
	c.form("POST /connections/{service}/authorize", authorize, connectionPage)
	c.form("POST /connections/{service}/token", pasteToken, connectionPage)
	c.form("POST /connections/{service}/disconnect", disconnect, connectionPage)
}

// browse returns the catalog, with MCP servers under the names that an admin gave them.
func (v *visit) browse() ([]control.Listing, error) {
	listings, err := v.Catalog.Browse(v.ctx, v.Actor)
	if err != nil {
		return nil, err
	}
	servers, err := v.Registry.Catalog(v.ctx, v.Actor)
	for _, s := range servers {
		if i := slices.IndexFunc(listings, func(l control.Listing) bool { return l.Connection == serverPrefix+s.ID }); i >= 0 {
			listings[i].Title = s.Name
		}
	}
	return listings, err
}

// offerings includes connections to what is no longer offered, so that they can be removed.
func (v *visit) offerings() (all []offering, err error) {
	listings, err := v.browse()
	if err != nil {
		return nil, err
	}
	for _, l := range listings {
		if l.Connection != "" {
			all = append(all, offering{Listing: l})
		}
	}
	mine, _, err := v.Catalog.Available(v.ctx, v.Actor)
	for _, a := range mine {
		if i := slices.IndexFunc(all, func(o offering) bool { return o.Connection == a.Service }); i >= 0 {
			all[i].Mine = &a
		} else {
			all = append(all, offering{control.Listing{Connection: a.Service, Title: a.Title, External: strings.HasPrefix(a.Service, serverPrefix)}, &a})
		}
	}
	return all, err
}

func connectionsPage(v *visit) error {
	all, err := v.offerings()
	if err != nil {
		return err
	}
	var page struct{ Mine, Others []offering }
	for _, o := range all {
		if o.Mine != nil {
			page.Mine = append(page.Mine, o)
		} else {
			page.Others = append(page.Others, o)
		}
	}
	return v.render("connections", "Connections", page)
}

func connectionPage(v *visit) error {
	all, err := v.offerings()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(o offering) bool { return o.Connection == v.r.PathValue("service") })
	if i < 0 {
		return authz.Errorf(authz.ErrNotFound, "There is no such service or active MCP server.")
	}
	return v.render("connection", "Connection", all[i])
}

// afterConnecting is the page that the form names, or else the connection's own.
func (v *visit) afterConnecting() string {
	if v.Field("next") != "" {
		return v.Next()
	}
	return connectionPath(v.r.PathValue("service"))
}

func authorize(v *visit) error {
	service := v.r.PathValue("service")
	if id, ok := strings.CutPrefix(service, serverPrefix); ok {
		return v.attach(id, "", v.afterConnecting())
	}
	started, err := v.Connections.Begin(v.ctx, v.Actor, connect.Flow{Service: service})
	if err != nil {
		return err
	}
	v.keepFlow(started.State, started.Cookie, v.afterConnecting())
	return v.depart(started.URL)
}

func pasteToken(v *visit) error {
	service := v.r.PathValue("service")
	if id, ok := strings.CutPrefix(service, serverPrefix); ok {
		return v.attach(id, v.Field("token"), v.afterConnecting())
	}
	token := connect.Token{AccessToken: v.Field("token"), Scope: strings.Join(v.r.PostForm["scope"], " ")}
	if _, err := v.Connections.Connect(v.ctx, v.Actor, service, token); err != nil {
		return err
	}
	return v.done(v.afterConnecting(), "Connected.")
}

func (v *visit) attach(server, bearer, next string) error {
	a, err := v.Registry.Attach(v.ctx, v.Actor, server, bearer)
	if err != nil {
		return err
	}
	return v.doneOnceAuthorized(a.Authorization, next, "Attached.")
}

// doneOnceAuthorized is done, by way of the MCP server's consent page if it has asked for that.
func (v *visit) doneOnceAuthorized(a registry.Authorization, next, notice string) error {
	if a.AuthorizationURL == "" {
		return v.done(next, notice)
	}
	v.keepFlow(a.State, a.Cookie, next)
	return v.depart(a.AuthorizationURL)
}

func disconnect(v *visit) error {
	if err := v.Connections.Disconnect(v.ctx, v.Actor, v.r.PathValue("service")); err != nil {
		return err
	}
	return v.done("/connections", "Disconnected. Your agents can no longer use it.")
}
