package main

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

type serverCommands struct {
	Add    serverAdd    `cmd:"" help:"Register a remote MCP server and pin its tools (admin)."`
	List   serverList   `cmd:"" default:"1" help:"List the servers."`
	Tools  serverTools  `cmd:"" help:"List a server's tools."`
	Sync   serverSync   `cmd:"" help:"Pin a server's tools anew, and show what changed (admin)."`
	Accept serverAccept `cmd:"" help:"Trust changed tools again, which restores their grants (admin)."`
	Attach serverAttach `cmd:"" help:"Attach a server, so that you can grant its tools."`
	Remove serverRemove `cmd:"" help:"Delete a server, with its credentials and attachments (admin)."`
}

// A server is an entry of the catalog, or what admins see of it.
type server struct {
	ID        string       `json:"id"`
	Slug      string       `json:"slug"`
	Status    string       `json:"status"`
	Transport string       `json:"transport"`
	URL       string       `json:"url"`
	Tools     []pinnedTool `json:"tools"`
	Attached  bool         `json:"attached"`
	Link      string       `json:"authorization_url"`
	Diff      diff         `json:"diff"`
}

func (s server) columns() []string {
	return []string{
		"SERVER", s.Slug, "STATUS", cmp.Or(s.Status, "active"), "TOOLS", strconv.Itoa(len(s.Tools)),
		"ATTACHED", strconv.FormatBool(s.Attached), "AT", cmp.Or(s.URL, s.Transport),
	}
}

func (s server) has(tool string) bool {
	return slices.ContainsFunc(s.Tools, func(t pinnedTool) bool { return t.Name == "mcp/"+s.Slug+"/"+tool })
}

type pinnedTool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Policy      string `json:"policy"`
	Hash        string `json:"hash,omitempty"`
	Changed     bool   `json:"changed,omitzero"`
}

func (t pinnedTool) columns() []string {
	if t.Changed {
		t.Policy += " (changed)"
	}
	return []string{"TOOL", t.Name, "POLICY", t.Policy, "DESCRIPTION", brief(t.Description, 80)}
}

func (a *app) catalog() (reply[[]server], error) {
	return request[[]server](a, http.MethodGet, "/v1/mcp-servers/catalog", nil, "servers")
}

// servers returns all servers to an admin, and the catalog to a member.
func (a *app) servers() (reply[[]server], error) {
	catalog, err := a.catalog()
	if err != nil {
		return catalog, err
	}
	all, err := request[[]server](a, http.MethodGet, "/v1/mcp-servers", nil, "servers")
	if errors.Is(err, authz.ErrForbidden) {
		return catalog, nil
	}
	for i, s := range all.view {
		all.view[i].Attached = slices.ContainsFunc(catalog.view, func(c server) bool { return c.ID == s.ID && c.Attached })
	}
	return all, err
}

type serverName struct {
	Slug string `arg:"" help:"The server's short name, such as crm."`
}

func (n serverName) find(a *app) (server, error) {
	r, err := a.servers()
	for _, s := range r.view {
		if s.Slug == strings.TrimSpace(n.Slug) {
			return s, nil
		}
	}
	return server{}, cmp.Or(err, errors.New("there is no server "+n.Slug+": see deeplinq server list"))
}

func consent(link string) string {
	return "sign in to the console, and in that browser open " + link
}

type serverAdd struct {
	serverName
	Endpoint string `arg:"" help:"Its MCP endpoint's URL."`
	Name     string `help:"A name for people."`
	Bearer   bool   `xor:"credential" help:"Read a shared bearer token from DEEPLINQ_SECRET, standard input or a prompt."`
	Header   string `xor:"credential" placeholder:"NAME" help:"Read this header's value in the same way."`
}

func (c serverAdd) Run(a *app) (err error) {
	registration := struct {
		Slug    string            `json:"slug"`
		Name    string            `json:"name,omitempty"`
		URL     string            `json:"url"`
		Bearer  string            `json:"bearer,omitempty"`
		Headers map[string]string `json:"headers,omitempty"`
	}{Slug: c.Slug, Name: c.Name, URL: c.Endpoint, Headers: map[string]string{}}
	switch {
	case strings.ContainsAny(c.Header, ":="):
		err = usagef("--header takes only the name. The value comes from %s, standard input or a prompt", secretVariable)
	case c.Bearer:
		registration.Bearer, err = a.secret(secretVariable, "Bearer token for "+c.Slug)
	case c.Header != "":
		registration.Headers[c.Header], err = a.secret(secretVariable, "Value of "+c.Header)
	}
	if err != nil {
		return err
	}
	r, err := request[server](a, http.MethodPost, "/v1/mcp-servers", registration)
	if err != nil {
		return err
	} else if r.view.Link != "" {
		return a.done(r.raw, "Added %s. To finish, %s", r.view.Slug, consent(r.view.Link))
	}
	return a.done(r.raw, "Added %[1]s. Its tools (%[2]d) are listed by: deeplinq server tools %[1]s", r.view.Slug, len(r.view.Tools))
}

type serverList struct{}

func (serverList) Run(a *app) error {
	r, err := a.servers()
	if err != nil {
		return err
	}
	return list(a, r, "There are no servers. An admin adds one with: deeplinq server add SLUG URL")
}

type serverTools struct{ serverName }

func (c serverTools) Run(a *app) error {
	s, err := c.find(a)
	if err != nil {
		return err
	}
	return listOf(a, s.Tools, "It has no tools. An admin can try: deeplinq server sync "+s.Slug)
}

func (a *app) attach(s server, bearer string) (reply[server], error) {
	return request[server](a, http.MethodPost, client.Route("/v1/mcp-servers/{}/attach", s.ID), map[string]string{"bearer": bearer})
}

type serverAttach struct {
	serverName
	Bearer bool `help:"Read your own token for it from DEEPLINQ_SECRET, standard input or a prompt."`
}

func (c serverAttach) Run(a *app) error {
	s, err := c.find(a)
	var bearer string
	if err == nil && c.Bearer {
		bearer, err = a.secret(secretVariable, "Your token for "+s.Slug)
	}
	if err != nil {
		return err
	}
	r, err := a.attach(s, bearer)
	if err != nil {
		return err
	} else if r.view.Link != "" {
		return a.done(r.raw, "To attach %s, %s", s.Slug, consent(r.view.Link))
	}
	return a.done(r.raw, "Attached %s.", s.Slug)
}

type serverRemove struct{ serverName }

func (c serverRemove) Run(a *app) error {
	s, err := c.find(a)
	if err == nil {
		err = a.send(http.MethodDelete, client.Route("/v1/mcp-servers/{}", s.ID), nil, nil)
	}
	if err != nil {
		return err
	}
	return a.done(struct{}{}, "Removed %s.", s.Slug)
}
