package api

import (
	"context"
	"net/http"

	"github.com/deeplinq/deeplinq/mcpgw/registry"
)

// ServerID is the path parameter of an MCP server's routes.
type ServerID struct {
	ID string `path:"server_id"`
}

type serverList struct {
	Servers []*registry.Server `json:"servers"`
}

type serverCatalog struct {
	Servers []registry.CatalogEntry `json:"servers"`
}

type attachRequest struct {
	Bearer string `json:"bearer,omitempty" doc:"Your own credential for the server"`
}

func (s *server) listCatalog(ctx context.Context, c *caller, _ *none) (serverCatalog, error) {
	entries, err := s.Registry.Catalog(ctx, c.Actor)
	return serverCatalog{entries}, err
}

func (s *server) registryRoutes() {
	route(s, op{"POST /v1/mcp-servers", people, http.StatusCreated, "Register an external MCP server (admin)"},
		func(ctx context.Context, c *caller, in *body[registry.Registration]) (*registry.Server, error) {
			server, err := s.Registry.Register(ctx, c.Actor, in.Body)
			if err == nil {
				s.setFlowCookie(c, server.State, server.Cookie)
			}
			return server, err
		})
	route(s, op{"GET /v1/mcp-servers", people, 0, "List the registered servers (admin)"},
		func(ctx context.Context, c *caller, _ *none) (serverList, error) {
			servers, err := s.Registry.List(ctx, c.Actor)
			return serverList{servers}, err
		})
	route(s, op{"GET /v1/mcp-servers/catalog", userToken, 0, "List the servers and tools that you can attach"}, s.listCatalog)
	route(s, op{"GET /v1/mcp-servers/{server_id}", people, 0, "Get a server (admin)"},
		func(ctx context.Context, c *caller, in *ServerID) (*registry.Server, error) {
			return s.Registry.Get(ctx, c.Actor, in.ID)
		})
	route(s, op{"PATCH /v1/mcp-servers/{server_id}", people, 0, "Change a server's status, credential, tool policies or scanners (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			ServerID
			Body registry.Patch
		}) (*registry.Server, error) {
			return s.Registry.Update(ctx, c.Actor, in.ID, in.Body)
		})
	route(s, op{"DELETE /v1/mcp-servers/{server_id}", people, http.StatusNoContent, "Delete a server (admin)"},
		func(ctx context.Context, c *caller, in *ServerID) (none, error) {
			return none{}, s.Registry.Delete(ctx, c.Actor, in.ID)
		})
	route(s, op{"POST /v1/mcp-servers/{server_id}/sync-tools", people, 0, "Take a new snapshot of a server's tools, or preview it (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			ServerID
			DryRun bool `query:"dry_run"`
		}) (*registry.SyncResult, error) {
			if in.DryRun {
				return s.Registry.Preview(ctx, c.Actor, in.ID)
			}
			return s.Registry.Sync(ctx, c.Actor, in.ID)
		})
	route(s, op{"POST /v1/mcp-servers/{server_id}/accept-tools", people, 0, "Accept changed definitions and restore their grants (admin)"},
		func(ctx context.Context, c *caller, in *struct {
			ServerID
			Body registry.Acceptance
		}) (*registry.Server, error) {
			return s.Registry.Accept(ctx, c.Actor, in.ID, in.Body)
		})
	route(s, op{"POST /v1/mcp-servers/{server_id}/attach", userToken, 0, "Attach a server, so that you can grant its tools"},
		func(ctx context.Context, c *caller, in *struct {
			ServerID
			Body *attachRequest
		}) (*registry.Attachment, error) {
			attachment, err := s.Registry.Attach(ctx, c.Actor, in.ID, orZero(in.Body).Bearer)
			if err == nil {
				s.setFlowCookie(c, attachment.State, attachment.Cookie)
			}
			return attachment, err
		})
}
