package main

import (
	"net/http"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/client"
)

// secretVariable may hold the one secret that a command asks for, other than a password.
const secretVariable = "DEEPLINQ_SECRET"

type serviceCommands struct {
	Connect    serviceConnect    `cmd:"" help:"Connect a service with a token from DEEPLINQ_SECRET, standard input or a prompt."`
	List       serviceList       `cmd:"" default:"1" help:"List your connections."`
	Disconnect serviceDisconnect `cmd:"" help:"Forget your token for a service."`
}

type connection struct {
	Service   string    `json:"service_id"`
	Type      string    `json:"type"`
	Scopes    []string  `json:"scopes_granted"`
	Connected time.Time `json:"connected_at"`
}

func (c connection) columns() []string {
	return []string{"NAME", c.Service, "TYPE", c.Type, "CONNECTED", when(c.Connected), "SCOPES", strings.Join(c.Scopes, " ")}
}

type serviceConnect struct {
	Service string   `arg:"" help:"The service, such as notion, slack or github."`
	Scope   []string `required:"" help:"The token's scopes, such as read_content. They bound what you can delegate."`
}

func (c serviceConnect) Run(a *app) error {
	token, err := a.secret(secretVariable, "Token for "+c.Service)
	if err != nil {
		return err
	}
	r, err := request[connection](a, http.MethodPost, "/api/v1/users/me/services/connect", struct {
		Service string            `json:"service_id"`
		Token   map[string]string `json:"oauth_token"`
	}{c.Service, map[string]string{"access_token": token, "scope": strings.Join(c.Scope, " ")}}, "connection")
	if err != nil {
		return err
	}
	return a.done(r.raw, "Connected %[1]s. To grant all of it: deeplinq grant add AGENT '%[1]s:*'", r.view.Service)
}

type serviceList struct{}

func (serviceList) Run(a *app) error {
	r, err := request[[]connection](a, http.MethodGet, "/v1/connections", nil, "connections")
	if err != nil {
		return err
	}
	return list(a, r, "You have no connections. Make one with: deeplinq service connect SERVICE --scope SCOPE")
}

type serviceDisconnect struct {
	Service string `arg:"" help:"The service."`
}

func (c serviceDisconnect) Run(a *app) error {
	if err := a.send(http.MethodDelete, client.Route("/api/v1/users/me/services/{}", c.Service), nil, nil); err != nil {
		return err
	}
	return a.done(struct{}{}, "Disconnected %s.", c.Service)
}
