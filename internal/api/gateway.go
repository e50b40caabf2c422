package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/vault/secrets"
)

type newShare struct {
	Name  string `json:"name"`
	Share string `json:"share" doc:"In base64"`
}

type storedShare struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type shareQuery struct {
	SecretName
	Version string `query:"version"`
}

// NewGateway returns the handler of the gateway's own listener.
func NewGateway(cfg Config) http.Handler {
	mux, config := newMux(), apiConfig(cfg)
	config.Info.Title = "Deeplinq gateway"
	s := &server{Config: cfg, api: humago.New(mux, config)}
	s.probeRoutes("Deeplinq Gateway", "control_plane")
	s.gatewayDiscoveryRoutes(mux)
	if s.Shares != nil {
		s.shareRoutes()
	}
	s.describeOnly(http.MethodPost, "/mcp", "Send an MCP request, or a batch of them")
	for _, method := range authz.ProxyMethods() {
		s.describeOnly(method, mcpgw.ProxyPath+"/{path}", "Pass a request to the target that "+mcpgw.HeaderTarget+" names",
			&huma.Param{Name: "path", In: "path", Required: true, Description: "May have several segments"},
			&huma.Param{Name: mcpgw.HeaderTarget, In: "header", Required: true}, &huma.Param{Name: mcpgw.HeaderSecret, In: "header"})
	}
	proxy := s.Gateway.Proxy()
	// These two take the path as it came, and skip the mux for speed.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch p := r.URL.EscapedPath(); {
		case p == "/mcp" || p == "/mcp/":
			s.Gateway.ServeHTTP(w, r)
		case p == mcpgw.ProxyPath || strings.HasPrefix(p, mcpgw.ProxyPath+"/"):
			proxy.ServeHTTP(w, r)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

// describeOnly adds an agents' route that the pipeline serves itself to the OpenAPI document.
func (s *server) describeOnly(method, path, summary string, parameters ...*huma.Param) {
	for _, p := range parameters {
		p.Schema = &huma.Schema{Type: huma.TypeString}
	}
	s.api.OpenAPI().AddOperation(&huma.Operation{
		OperationID: huma.GenerateOperationID(method, path, none{}), Method: method, Path: path, Summary: summary, Parameters: parameters,
		Security: agentToken.security(), Responses: map[string]*huma.Response{"default": {Description: "The reply"}},
	})
}

func (s *server) shareRoutes() {
	route(s, op{"POST /internal/shares", internalToken, http.StatusCreated, "Store a share"},
		func(ctx context.Context, c *caller, in *body[newShare]) (storedShare, error) {
			share, _ := ident.DecodeBase64(in.Body.Share) // Store refuses the nothing that is left of bad base64
			version, err := s.Shares.Store(ctx, c.Actor, in.Body.Name, share)
			return storedShare{in.Body.Name, version}, err
		})
	route(s, op{"GET /internal/shares/{name}", internalToken, 0, "Get the gateway's share of a secret: one version, or the newest"},
		func(ctx context.Context, c *caller, in *shareQuery) (secrets.Share, error) {
			return s.Shares.Reveal(ctx, c.Actor, in.Name, in.Version)
		})
	route(s, op{"DELETE /internal/shares/{name}", internalToken, http.StatusNoContent, "Delete the gateway's share of a secret: one version, or all"},
		func(ctx context.Context, c *caller, in *shareQuery) (none, error) {
			return none{}, s.Shares.Remove(ctx, c.Actor, in.Name, in.Version)
		})
}
