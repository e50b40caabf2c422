// Package api is the control plane over HTTP. Each route decodes, calls one method and encodes;
// no rule lives here. The OpenAPI document is generated from the routes' Go types.
package api

import (
	"io"
	"net/http"
	"path"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/delegation/ephemeral"
	"github.com/deeplinq/deeplinq/delegation/oauth"
	"github.com/deeplinq/deeplinq/delegation/sso"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/mcpgw/control"
	"github.com/deeplinq/deeplinq/mcpgw/registry"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault/connect"
	"github.com/deeplinq/deeplinq/vault/secrets"
)

// Config holds the parts of an engine, and the settings of its HTTP side.
type Config struct {
	DB          *store.DB
	Audit       *audit.Log
	Keys        *delegation.Keys
	Accounts    *account.Service
	SSO         *sso.Service
	Grants      *delegation.Service
	Connections *connect.Service
	Registry    *registry.Registry
	Catalog     *control.Catalog
	Approvals   *approval.Service
	Attestation *attest.Service
	Control     *control.Plane
	Gateway     *mcpgw.Gateway
	Secrets     *secrets.Service
	Credentials *ephemeral.Service
	// OAuth is nil for an engine with no public URL.
	OAuth *oauth.Server
	// Shares is nil unless secrets are split.
	Shares *secrets.Shares

	Version, PublicURL      string
	APIToken, InternalToken string
	Origins                 []string
	// SignedIn, if set, returns the console's user. Only a service's OAuth callback asks.
	SignedIn func(*http.Request) *authz.Actor
}

type server struct {
	Config
	api huma.API
}

// New returns the control plane's handler.
func New(cfg Config) http.Handler {
	mux := newMux()
	s := &server{Config: cfg, api: humago.New(mux, apiConfig(cfg))}
	s.statusRoutes()
	s.accountRoutes()
	s.ssoRoutes()
	s.agentRoutes()
	s.delegationRoutes()
	s.taskRoutes()
	s.policyRoutes()
	s.attestationRoutes()
	s.bootstrapRoutes()
	s.connectionRoutes()
	s.oauthRoutes()
	s.registryRoutes()
	s.approvalRoutes()
	s.auditRoutes()
	s.secretRoutes()
	s.authServerRoutes(mux)
	mux.HandleFunc("/mcp", s.readOnlyMCP())
	return mux
}

func apiConfig(cfg Config) huma.Config {
	format := huma.Format{
		Marshal: func(w io.Writer, v any) error {
			return json.MarshalWrite(w, v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
		},
		Unmarshal: httpx.Decode,
	}
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info:    &huma.Info{Title: "Deeplinq control plane", Version: cfg.Version},
			Components: &huma.Components{
				Schemas:         huma.NewMapRegistry("#/components/schemas/", schemaName),
				SecuritySchemes: securitySchemes(),
			},
		},
		Formats:       map[string]huma.Format{"application/json": format, "json": format},
		DefaultFormat: "application/json",
		Transformers:  []huma.Transformer{rewordValidation},
	}
}

// schemaName puts the package in front of a type from elsewhere, since several have a Request.
func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, pkg := huma.DefaultSchemaNamer(t, hint), path.Base(t.PkgPath())
	if t.PkgPath() == "" || pkg == "api" || strings.HasPrefix(strings.ToLower(name), pkg) {
		return name
	}
	return strings.ToUpper(pkg[:1]) + pkg[1:] + name
}

// A mux matches whole paths, with or without a trailing slash, never redirects, and answers what
// it cannot route in the documented shape.
type mux struct{ routes *http.ServeMux }

func newMux() mux {
	m := mux{http.NewServeMux()}
	m.routes.HandleFunc("/", m.unrouted)
	return m
}

func (m mux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	m.routes.HandleFunc(strings.TrimSuffix(pattern, "/"), handler)
}

func (m mux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if p := r.URL.EscapedPath(); len(p) > 1 && strings.HasSuffix(p, "/") {
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = strings.TrimSuffix(r.URL.Path, "/"), strings.TrimSuffix(r.URL.RawPath, "/")
	}
	if p := r.URL.EscapedPath(); p != path.Clean(p) {
		httpx.Error(w, http.StatusNotFound, "Not Found")
		return
	}
	m.routes.ServeHTTP(w, r)
}

func (m mux) unrouted(w http.ResponseWriter, r *http.Request) {
	probe := r.Clone(r.Context())
	for _, probe.Method = range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := m.routes.Handler(probe); pattern != "/" {
			w.Header().Add("Allow", probe.Method)
		}
	}
	if w.Header().Get("Allow") != "" {
		httpx.Error(w, http.StatusMethodNotAllowed, "Method Not Allowed")
		return
	}
	httpx.Error(w, http.StatusNotFound, "Not Found")
}
