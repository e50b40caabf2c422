// Package oauth is the OAuth 2.1 authorization server through which people sign MCP clients in.
//
// A user's consent is a delegation to a keyless agent that stands for that user and that client, so
// the client has the audit trail and the revocation of any agent. Every client is public, and proves
// itself with PKCE. The package holds the rules, and leaves HTTP and the consent page to its callers.
package oauth

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/internal/redirect"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/vault"
)

// The paths of the endpoints, under the control plane's public URL.
const (
	MetadataPath  = "/.well-known/oauth-authorization-server"
	AuthorizePath = "/console/authorize"
	RegisterPath  = "/oauth/register"
	TokenPath     = "/oauth/token"
	RevokePath    = "/oauth/revoke"
	// ResourcePath is under the gateway's public URL too.
	ResourcePath = "/.well-known/oauth-protected-resource"
)

const mcpPath = "/mcp"

// Config configures a [Server]. Every field but GatewayURL is required.
type Config struct {
	DB     *store.DB
	Audit  *audit.Log
	Root   vault.Secret
	Grants *delegation.Service
	// Egress fetches clients' metadata documents, and decides what they can reach.
	Egress *http.Client
	// PublicURL is the control plane's, and the issuer. GatewayURL is the gateway's, without /mcp.
	PublicURL, GatewayURL string
}

// A Server registers clients, records consents and issues tokens.
type Server struct {
	cfg     Config
	clients delegation.Clients
	tickets *store.Table[ticket]
	// registrations seals what a client registers into its id.
	registrations vault.Box
}

// New returns the server.
func New(cfg Config) *Server {
	return &Server{cfg: cfg, clients: cfg.Grants.Clients(), tickets: store.NewTable(cfg.DB, ticketSchema), registrations: cfg.Root.Box("oauth-client")}
}

// An Error is a refusal that a client may see, in the shape of RFC 6749.
type Error struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
	// Return, if not empty, takes the refusal of an authorization request back to the client. Anyone
	// can register a client, so offer it as a link and do not redirect to it.
	Return string `json:"-"`
}

func (e *Error) Error() string { return e.Description }

func refuse(code, format string, args ...any) *Error {
	return &Error{Code: code, Description: fmt.Sprintf(format, args...)}
}

// Metadata describes the server, as in RFC 8414.
type Metadata struct {
	Issuer            string   `json:"issuer"`
	Authorization     string   `json:"authorization_endpoint"`
	Token             string   `json:"token_endpoint"`
	Registration      string   `json:"registration_endpoint"`
	Revocation        string   `json:"revocation_endpoint"`
	ResponseTypes     []string `json:"response_types_supported"`
	ResponseModes     []string `json:"response_modes_supported"`
	GrantTypes        []string `json:"grant_types_supported"`
	ChallengeMethods  []string `json:"code_challenge_methods_supported"`
	TokenAuth         []string `json:"token_endpoint_auth_methods_supported"`
	RevocationAuth    []string `json:"revocation_endpoint_auth_methods_supported"`
	SendsIssuer       bool     `json:"authorization_response_iss_parameter_supported"`
	MetadataDocuments bool     `json:"client_id_metadata_document_supported"`
}

// Metadata returns the server's.
func (s *Server) Metadata() Metadata {
	base := s.cfg.PublicURL
	return Metadata{
		Issuer: base, Authorization: base + AuthorizePath, Token: base + TokenPath, Registration: base + RegisterPath, Revocation: base + RevokePath,
		ResponseTypes: []string{"code"}, ResponseModes: []string{"query"}, GrantTypes: []string{grantCode, grantRefresh},
		ChallengeMethods: []string{"S256"}, TokenAuth: []string{"none"}, RevocationAuth: []string{"none"}, SendsIssuer: true, MetadataDocuments: true,
	}
}

// A Resource describes an MCP endpoint, as in RFC 9728.
type Resource struct {
	URL     string   `json:"resource"`
	Name    string   `json:"resource_name"`
	Servers []string `json:"authorization_servers"`
	Methods []string `json:"bearer_methods_supported"`
}

// MetadataURL returns where the description is served, for the 401 challenge.
func (r Resource) MetadataURL() string {
	return strings.TrimSuffix(r.URL, mcpPath) + ResourcePath + mcpPath
}

// Gateway describes the gateway's MCP endpoint. It is false if the gateway has no public URL.
func (s *Server) Gateway() (Resource, bool) {
	return s.describe(s.cfg.GatewayURL, "Deeplinq gateway"), s.cfg.GatewayURL != ""
}

// ControlPlane describes the control plane's read-only MCP endpoint.
func (s *Server) ControlPlane() Resource {
	return s.describe(s.cfg.PublicURL, "Deeplinq control plane")
}

func (s *Server) describe(base, name string) Resource {
	return Resource{base + mcpPath, name, []string{s.cfg.PublicURL}, []string{"header"}}
}

// resource returns the endpoint that a resource parameter spells. Clients from before that
// parameter send none, and get the gateway.
func (s *Server) resource(given string) (resource string, gateway bool, err *Error) {
	if r, ok := s.Gateway(); ok && (given == "" || sameResource(given, r.URL)) {
		return r.URL, true, nil
	}
	if r := s.ControlPlane(); sameResource(given, r.URL) {
		return r.URL, false, nil
	}
	return "", false, refuse("invalid_target", "The resource is not one of this server's MCP endpoints: use the URL that its metadata gives")
}

func sameResource(given, own string) bool {
	a, b := redirect.WebURL(given), redirect.WebURL(own)
	return a != nil && b != nil && a.RawQuery == "" && redirect.Origin(a) == redirect.Origin(b) && strings.TrimSuffix(a.EscapedPath(), "/") == b.EscapedPath()
}

// checkSingle refuses a repeated parameter, which two readers could take in two ways.
func checkSingle(params url.Values) *Error {
	for name, values := range params {
		if len(values) > 1 {
			return refuse("invalid_request", "The parameter %.64s is given more than once", url.QueryEscape(name))
		}
	}
	return nil
}
