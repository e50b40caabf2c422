package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw/control"
	"github.com/deeplinq/deeplinq/vault/connect"
)

// ServiceID is the path parameter of a service's routes.
type ServiceID struct {
	Service string `path:"service_id"`
}

type connectRequest struct {
	Service string      `json:"service_id"`
	Token   pastedToken `json:"oauth_token"`
}

type pastedToken struct {
	AccessToken  string    `json:"access_token"`
	TokenType    string    `json:"token_type,omitempty"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Scope        string    `json:"scope,omitempty" doc:"Separated by spaces or commas"`
	ExpiresAt    time.Time `json:"expires_at,omitzero"`
}

type connectionView struct {
	ID          string    `json:"id"`
	Type        string    `json:"type" enum:"service,mcp"`
	Service     string    `json:"service_id" doc:"A service's id, or an MCP server's slug"`
	ServiceName string    `json:"service_name"`
	Server      string    `json:"server_id,omitempty"`
	Scopes      []string  `json:"scopes_granted"`
	ConnectedAt time.Time `json:"connected_at"`
}

type connected struct {
	Success    bool           `json:"success"`
	Connection connectionView `json:"connection"`
}

type connectionList struct {
	Connections []connectionView `json:"connections"`
}

type disconnected struct {
	Success bool   `json:"success"`
	Service string `json:"service_id"`
	Message string `json:"message"`
}

type availableService struct {
	Connected   bool               `json:"connected"`
	ServiceName string             `json:"service_name"`
	Scopes      []string           `json:"scopes_granted"`
	Permissions []authz.Permission `json:"available_permissions"`
	ConnectedAt time.Time          `json:"connected_at"`
}

type availablePermissions struct {
	Services         map[string]availableService `json:"services"`
	All              []authz.Permission          `json:"all_permissions"`
	TotalServices    int                         `json:"total_services"`
	TotalPermissions int                         `json:"total_permissions"`
}

// serverOf returns the id of the MCP server that a connection's service stands for, if it does.
func serverOf(service string) (id string, ok bool) {
	return strings.CutPrefix(service, "mcp:")
}

func viewConnection(a control.Available) connectionView {
	view := connectionView{ID: a.ID, Type: "service", Service: a.Name, ServiceName: a.Title, Scopes: a.Scopes, ConnectedAt: a.ConnectedAt}
	if id, ok := serverOf(a.Service); ok {
		view.Type, view.Server = "mcp", id
	}
	return view
}

func (s *server) listConnections(ctx context.Context, c *caller, _ *none) (connectionList, error) {
	connections, _, err := s.Catalog.Available(ctx, c.Actor)
	return connectionList{mapAll(connections, viewConnection)}, err
}

func (s *server) connectionRoutes() {
	route(s, op{"POST /api/v1/users/me/services/connect", userToken, 0, "Connect a service with a token that you have"},
		func(ctx context.Context, c *caller, in *body[connectRequest]) (connected, error) {
			made, err := s.Connections.Connect(ctx, c.Actor, in.Body.Service, connect.Token(in.Body.Token))
			if err != nil {
				return connected{}, err
			}
			described, err := s.Catalog.Describe(ctx, made)
			return connected{true, viewConnection(described)}, err
		})
	route(s, op{"GET /api/v1/users/me/available-permissions", userToken, 0, "List what you can delegate"},
		func(ctx context.Context, c *caller, _ *none) (availablePermissions, error) {
			connections, all, err := s.Catalog.Available(ctx, c.Actor)
			services := map[string]availableService{}
			for _, a := range connections {
				services[a.Name] = availableService{true, a.Title, a.Scopes, a.Permissions, a.ConnectedAt}
			}
			return availablePermissions{services, all, len(services), len(all)}, err
		})
	route(s, op{"DELETE /api/v1/users/me/services/{service_id}", userToken, 0, "Disconnect a service"},
		func(ctx context.Context, c *caller, in *ServiceID) (disconnected, error) {
			return disconnected{true, in.Service, "Service disconnected successfully"}, s.Connections.Disconnect(ctx, c.Actor, in.Service)
		})
	route(s, op{"GET /v1/connections", userToken, 0, "List your connections"}, s.listConnections)
	route(s, op{"DELETE /v1/connections/{id}", people, http.StatusNoContent, "Revoke a connection"},
		func(ctx context.Context, c *caller, in *byID) (none, error) {
			return none{}, s.Connections.Revoke(ctx, c.Actor, in.ID)
		})
}
